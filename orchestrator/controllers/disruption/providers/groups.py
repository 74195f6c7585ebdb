"""Providers whose machines come from raising the size of a group, which then names them itself.

One command at a time holds a group's lock, from before it notes the group's members until it has picked its new one.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, Shape
from orchestrator.controllers.disruption.errors import ReplacementLost
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.providers.base import StillWaiting
from orchestrator.controllers.disruption.providers.external import ExternalProvider, scaling_of
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage.store import group_lock_of


@dataclass(frozen=True)
class Member:
    id: str
    provider_id: str | None = None
    is_leaving: bool = False
    # Why it will never serve.
    failure: str | None = None


class GroupProvider(ExternalProvider):
    # How long a read may go on showing what was before a change.
    read_lag = timedelta()

    @abstractmethod
    def members(self, scope: Scope, group: str) -> list[Member]: ...

    @abstractmethod
    def grow(self, scope: Scope, replacement: NodeResult) -> None:
        """Makes the group one larger for this replacement, however often it is called."""

    @abstractmethod
    def remove(self, scope: Scope, result: NodeResult, launch: NodeResult | None, shrink: bool) -> None:
        """Ends the member, and raises StillWaiting until it has ended. `launch` is what the group was grown for."""

    @abstractmethod
    def withdraw(self, scope: Scope, replacement: NodeResult) -> None:
        """Takes back a growth that no machine has come of, and ends no other machine."""

    def why_no_member(self, scope: Scope, group: str) -> str:
        return f"waiting for {group} to add a machine"

    def launch(self, scope: Scope, replacement: NodeResult, shape: Callable[[], Shape]) -> Instance | None:
        # A group whose member was ended without shrinking it refills by itself.
        if not scope.status.terminate_first and not replacement.machine_id:
            self.lock_group(scope, replacement)
            self._note_members(scope, replacement)
            self.grow(scope, replacement)
        if not self._bind(scope, replacement):
            raise StillWaiting(self.why_no_member(scope, replacement.group or ""))
        self.unlock_group(scope, replacement)
        return None

    def locate(self, scope: Scope, replacement: NodeResult) -> None:
        if not self._bind(scope, replacement):
            return
        self.unlock_group(scope, replacement)
        members = self.members(scope, replacement.group or "")
        member = next((each for each in members if each.id == replacement.machine_id), None)
        if member and member.failure:
            raise ReplacementLost(member.failure)
        if member and not member.is_leaving:
            replacement.provider_id = replacement.provider_id or member.provider_id
        elif member or not replacement.launched_at or scope.context.now() >= replacement.launched_at + self.read_lag:
            # The group is still one larger, and whatever it adds in this one's place is ours to keep or remove.
            scaling = scaling_of(replacement)
            scaling.members = [*(scaling.members or []), replacement.machine_id or ""]
            replacement.machine_id = replacement.provider_id = replacement.node = replacement.node_uid = None
            raise ReplacementLost(f"was removed from {replacement.group}")

    def terminate(self, scope: Scope, candidate: NodeResult, machine: Machine) -> None:
        launch = self.launch_for(scope, candidate)
        if scope.status.terminate_first and launch:
            self._note_members(scope, launch)
        self.remove(scope, candidate, launch, shrink=not scope.status.terminate_first)

    def discard(self, scope: Scope, replacement: NodeResult, machine: Machine) -> None:
        scaling = scaling_of(replacement)
        if replacement.machine_id:
            self.remove(scope, replacement, replacement, shrink=True)
        elif self._bind(scope, replacement):
            raise StillWaiting("has only just started, and must be seen to be empty")
        elif scaling.members is not None or scaling.size is not None:
            self.lock_group(scope, replacement)
            self.withdraw(scope, replacement)
        self.unlock_group(scope, replacement)

    def keep(self, scope: Scope, replacement: NodeResult) -> None:
        self.unlock_group(scope, replacement)

    def note_ended_by_others(self, scope: Scope, result: NodeResult, launch: NodeResult | None) -> None:
        """With no machine of ours to give up, lowering the size would end some other one."""
        if (
            launch
            and result.role == "candidate"
            and not scope.status.terminate_first
            and not scaling_of(result).is_ending
        ):
            warning = f"{result.name} was ended by something else, so {result.group} may be one larger than it was"
            scope.status.warnings = list(dict.fromkeys([*(scope.status.warnings or []), warning]))

    def launch_for(self, scope: Scope, candidate: NodeResult) -> NodeResult | None:
        replacements = scope.status.with_role("replacement")
        return next(
            (each for each in replacements if each.replaces == candidate.name and each.provider == self.name), None
        )

    def lock_group(self, scope: Scope, result: NodeResult) -> None:
        """The record says so before the group is changed, so the lock is rebuilt if Redis is lost."""
        scaling = scaling_of(result)
        if scaling.has_lock:
            return
        fellows = (each for each in scope.status.nodes if group_lock_of(each) == group_lock_of(result))
        is_ours = any(each.scaling and each.scaling.has_lock for each in fellows)
        if holder := scope.id if is_ours else scope.commands.lock_group(scope.context, result):
            raise StillWaiting(f"waiting for command {holder} to finish changing the size of {result.group}")
        scaling.has_lock = True
        scope.save()

    def unlock_group(self, scope: Scope, result: NodeResult) -> None:
        if (scaling := scaling_of(result)).has_lock:
            scaling.has_lock = None
            scope.save()
            scope.commands.unlock_group(scope.context, result)

    def _note_members(self, scope: Scope, replacement: NodeResult) -> None:
        if (scaling := scaling_of(replacement)).members is None:
            fellows = (each for each in scope.status.nodes if group_lock_of(each) == group_lock_of(replacement))
            # What has come since the first was noted is then the refill for an earlier candidate.
            is_noted = scope.status.terminate_first and any(
                each.scaling and each.scaling.members is not None for each in fellows
            )
            present = set() if is_noted else {each.id for each in self.members(scope, replacement.group or "")}
            scaling.members = sorted(present - known_members(scope))
            scope.save()

    def _bind(self, scope: Scope, replacement: NodeResult) -> bool:
        """Takes a member that has come since the launch began, and that is no other command's."""
        scaling = scaling_of(replacement)
        # Once its growth is being taken back, no new member is ours.
        if replacement.machine_id or scaling.members is None or scaling.protected is not None:
            return bool(replacement.machine_id)
        known = known_members(scope)
        for member in self.members(scope, replacement.group or ""):
            if member.id in known or member.is_leaving:
                continue
            found = replacement.model_copy(update={"machine_id": member.id, "provider_id": member.provider_id})
            if not scope.commands.is_counted(found) and scope.commands.lock(scope.context, [found]) is None:
                replacement.machine_id, replacement.provider_id = member.id, member.provider_id
                # A rollback has yet to see that this one is empty.
                replacement.deleted_at = None
                scope.save()
                return True
        return False


def known_members(scope: Scope) -> set[str]:
    """Each is stored once, however many replacements the command has in its group."""
    nodes = scope.status.nodes
    noted = {member for each in nodes if each.scaling for member in each.scaling.members or []}
    return noted | {each.machine_id for each in nodes if each.machine_id}
