"""One command during one pass: where its state comes from, and the order in which it is saved."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

import structlog

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.freeze import Freeze
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Activity, Claim, HistoryEntry, NodeResult, Phase, Reason, Status
from orchestrator.controllers.disruption import metrics
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.lifecycle import deadline, note_freeze, step_for
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.record import DISRUPTION, RECORDS, Finalized
from orchestrator.controllers.disruption.storage.store import CommandStore, Damaged, Quota, Stored
from orchestrator.engine.outcomes import Next, Wait
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_deleting, uid_of, version_of
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import Cluster

_FEWEST_TRIES = 5
_UNPROVED_LISTED = 10

Item = TypeVar("Item")
log = structlog.get_logger()


class PassLimitReached(Exception):
    """This pass has written as much as one may. The next one carries on."""


def lock_conflict(command_id: str, node: NodeResult, holder: Claim) -> TerminalError:
    if holder.command == command_id:
        return TerminalError(Reason.CONFLICT, f"{node.name} is both a candidate and a replacement")
    return TerminalError(Reason.CONFLICT, f"{node.name} is already a {holder.role} in command {holder.command}")


def for_each(cluster: Cluster, items: Iterable[Item], act: Callable[[Item], object]) -> None:
    """One item's failure does not keep the others waiting, unless the whole API server is in trouble."""
    first_error = None
    for item in items:
        if cluster.writes >= limits.SERIAL_WRITES:
            raise PassLimitReached
        try:
            act(item)
        except KubeError as error:
            if error.is_general:
                raise
            first_error = first_error or error
    if first_error:
        raise first_error


class Scope:
    """The record is written first, guarded by its resourceVersion, and Redis follows."""

    def __init__(
        self,
        context: ReconcileContext,
        cluster: Cluster,
        copy: Stored | None,
        status: Status,
        record: Finalized | None = None,
        recorded: JsonObject | None = None,
    ) -> None:
        """`recorded` is the progress that the record has."""
        self.context = context
        self.cluster = cluster
        self.id = context.name
        self.status = status.model_copy(deep=True, update={"last_error": None})
        self.record = record
        self.commands = CommandStore(context.work_queue)
        self.last_error = copy.status.last_error if copy else None
        # As far as this pass has looked.
        self.freeze: Freeze | None = None
        # What would unblock the command, if this pass finds that it has to wait.
        self.remedy: str | None = None
        self._has_confirmed_freeze = False
        self._copy = copy
        self._recorded = recorded
        self._record_uid = uid_of(record) if record else copy.record_uid if copy else ""

    @classmethod
    def load(cls, context: ReconcileContext, cluster: Cluster) -> "Scope | None":
        """Returns None if neither Redis nor the cluster knows the id."""
        try:
            copy = CommandStore(context.work_queue).read(context.name)
        except Damaged:
            if not is_command_id(context.name) or cluster.live(DISRUPTION, context.name) is None:
                raise
            copy = None
        if copy and (copy.record_uid or copy.status.phase.is_final) and is_command_id(context.name):
            seen = cluster.get(RECORDS, context.name)
            if seen is None and copy.status.phase.is_final:
                return cls(context, cluster, copy, copy.status)
            if seen and version_of(seen) == copy.record_version and copy.status.admitted_at:
                return cls(context, cluster, copy, copy.status, seen, records.progress_of(copy.status))

        record = cluster.live(DISRUPTION, context.name) if is_command_id(context.name) else None
        if copy and record and copy.record_uid not in ("", uid_of(record)) and not copy.status.phase.is_final:
            record = None  # a namesake, which must wait until this command has been wound up
        if record is None:
            return cls(context, cluster, copy, copy.status) if copy else None
        if copy and "status" not in record and records.submitted_at(record) == copy.status.submitted_at:
            # Were this record taken for a new submission, one created late would revive a cancelled command.
            return cls(context, cluster, copy, copy.status, record)
        return cls(context, cluster, copy, records.status_of(record), record, records.progress_in(record))

    def check_not_cancelled(self, fresh: bool = False) -> None:
        if why := self.cancellation(fresh):
            raise Cancelled(why)

    def cancellation(self, fresh: bool = False) -> str | None:
        copy = self.commands.read(self.id) if fresh else self._copy
        if copy and copy.cancel:
            return f"cancelled on request of {copy.cancel}"
        if is_deleting(self.record) if self.record else self._record_uid:
            return "cancelled because its Disruption object was deleted"
        return None

    def note_freeze(self, found: Freeze | None) -> None:
        # A release takes nothing away, and an incident may need those nodes back.
        self.freeze = None if self.status.action == "release" else found
        note_freeze(self.status, self.freeze is not None, self.context.now())

    def is_frozen(self) -> bool:
        """Before what a freeze forbids. That there is none is confirmed by one live read in a pass."""
        if self.freeze is None and not self._has_confirmed_freeze:
            self.note_freeze(freeze.live(self.cluster))
            self._has_confirmed_freeze = True
        return self.freeze is not None

    def await_unfreeze(self) -> Wait:
        return self.keep_waiting(str(self.freeze))

    def lock(self, nodes: list[NodeResult]) -> None:
        """Raises TerminalError, having locked none of them, if any is taken."""
        if conflict := self.commands.lock(self.context, nodes):
            raise lock_conflict(self.id, *conflict)

    def reserve(self, quotas: Sequence[Quota]) -> list[Blocker]:
        """Reserves every share, or else none and says why. A check that is overridden sets no limit."""
        enforced = [replace(each, limit=None) if self.status.overrides(each.blocker.check) else each for each in quotas]
        blockers = self.commands.reserve(self.context, enforced)
        for quota in [] if blockers else quotas:
            held = self.status.reservations or {}
            self.status.reservations = {**held, quota.scope: held.get(quota.scope, {}) | quota.wanted}
        return blockers

    def keep_shares(self, prefix: str, wanted: Mapping[str, Quota]) -> None:
        """Of its shares in the scopes that begin so, gives back all but those that are `wanted`, by scope."""
        held = self.status.reservations or {}
        kept = {scope for scope, quota in wanted.items() if quota.wanted.keys() <= held.get(scope, {}).keys()}
        self.commands.keep_shares(self.context, prefix, kept)
        self.status.reservations = {
            scope: share for scope, share in held.items() if scope in kept or not scope.startswith(prefix)
        } or None

    def note_override(self, message: str, check: str | None = None) -> None:
        entry = HistoryEntry(
            at=self.context.now(), phase=self.status.phase, reason=Reason.OVERRIDDEN, message=message, check=check
        )
        if all(each.message != message for each in self.status.history):
            self.status.history.append(entry)

    def note_overridden(self, blockers: Sequence[Blocker]) -> None:
        """The first that each override goes past; a message with live figures in it would be noted again and again."""
        for blocker in blockers:
            if blocker.overridden and all(entry.check != blocker.check for entry in self.status.history):
                self.note_override(f"overrode {blocker.check}: {blocker.message}", blocker.check)

    def note_unproved(self, line: str) -> None:
        self.status.unproved = list(dict.fromkeys([*(self.status.unproved or []), line]))[-_UNPROVED_LISTED:]

    def keep_waiting(self, message: str, look_by: datetime | None = None) -> Wait:
        self.status.message, self.status.remedy = message, freeze.REMEDY if self.freeze else self.remedy
        self.save()
        return Wait(until=look_by or deadline(self.status))

    def save(self) -> None:
        self._save(self.status)

    def begin(self, activity: Activity, message: str) -> Next:
        return self.enter(*activity.shown_as, message, activity)

    def enter(
        self, phase: Phase, reason: str, message: str, activity: Activity | None = None, remedy: str | None = None
    ) -> Next:
        """Takes effect only if the record accepts it, so a commit and a rollback cannot both happen."""
        status = self.status.model_copy(deep=True)
        status.enter(phase, reason, message, self.context.now(), activity)
        status.remedy = remedy
        self._save(status)
        log.info(phase, reason=str(reason), message=message)
        if phase.is_final and self.record:
            warning = phase in (Phase.FAILED, Phase.REFUSED)
            self.cluster.announce(DISRUPTION, self.record, f"Disruption{phase}", message, warning)
        return Next(step_for(status))

    def has_failed_with(self, error: KubeError, times: int) -> bool:
        """Whether at least so many passes in a row have failed before this one, the last with this very error."""
        return self.context.position.failures >= times and str(error) == self.last_error

    def has_tried_for(self, patience: timedelta) -> bool:
        """Whether its present activity has lasted so long, and not just because no worker ran."""
        position = self.context.position
        is_late = self.context.now() > self.status.history[-1].at + patience
        return is_late and position.waits + position.failures >= _FEWEST_TRIES

    def clear_error(self) -> None:
        if self.last_error:
            self.commands.note_error(self.context, "")

    def each(self, items: Iterable[Item], act: Callable[[Item], object]) -> None:
        for_each(self.cluster, items, act)

    def guard(self, machine: Machine[CachedNode], result: NodeResult) -> None:
        for kind, obj in machine.parts:
            is_plain = kind is NODE and not result.node_pool
            self.cluster.edit(kind, obj, partial(markers.guard, command=self.id, is_plain=is_plain))

    def unmark(self, machine: Machine[CachedNode]) -> None:
        for kind, obj in machine.parts:
            self.cluster.edit(kind, obj, lambda current: markers.unmark(current, self.id))

    def _save(self, status: Status) -> None:
        progress = records.progress_of(status)
        if self.record and status.phase is not Phase.PENDING and progress != self._recorded:
            conditions = records.conditions_for(status, self.record)
            self.record = self.cluster.set_status(DISRUPTION, self.record, progress | conditions)
            self._recorded = progress
        self.status = status
        if self.record:
            self._record_uid = uid_of(self.record)
        before = self._copy
        stored = status.model_copy(deep=True, update={"last_error": before and before.status.last_error})
        version = version_of(self.record) if self.record else ""
        after = Stored(stored, self._record_uid, version, cancel=before.cancel if before else "")
        if after != before:
            same_command = before and before.status.submitted_at == status.submitted_at
            counts = metrics.increments(before.status, status) if before and same_command else []
            self.commands.save(self.context, after, counts)
            self._copy = after
