"""One command during one pass: what a stage is given to work with."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.freeze import Freeze
from orchestrator.api.disruption.gate import running
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import HistoryEntry, NodeResult, Reason, Status
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.command.store import StoredCommand
from orchestrator.controllers.disruption.errors import lock_conflict
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.providers.machine_lookup import identify
from orchestrator.controllers.disruption.slices import Item, for_each
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import Node, Patch

_FEWEST_TRIES = 5
# For a provider to take back what a command has left. After that it is named, and the command frees its nodes.
UNDO_PATIENCE = timedelta(hours=1)


class Run(StoredCommand):
    # As far as this pass has looked.
    freeze: Freeze | None = None
    # The present stage's deadline had passed before it began to look.
    is_overdue = False
    # This pass has stamped a candidate, for `budgeting`.
    has_stamped = False
    # From before this pass first read the pods that it moves.
    bookmark = 0
    _has_confirmed_freeze = False

    def now(self) -> datetime:
        return self.context.now()

    @property
    def purpose(self) -> str:
        """For Events."""
        return f"{self.status.method}/{'replace' if self.status.with_role('replacement') else self.status.action}"

    def lookups(self) -> Lookups:
        """With nothing read yet."""
        return Lookups(self.cluster, self.status)

    @cached_property
    def preflight(self) -> Preflight:
        """The checks before the commit. They all read live."""
        return Preflight.for_commit(self.context, self.cluster, self.status)

    def note_freeze(self, found: Freeze | None) -> None:
        # A release takes nothing away, and an incident may need those nodes back.
        self.freeze = found if self.status.does.empties else None
        if self.freeze:
            self.status.frozen_at = self.status.frozen_at or self.now()
        elif self.status.frozen_at:
            _restart_clocks(self.status, self.now())

    def is_frozen(self) -> bool:
        """Before what a freeze forbids. That there is none is confirmed by one live read in a pass."""
        if self.freeze is None and not self._has_confirmed_freeze:
            self.note_freeze(freeze.live(self.cluster))
            self._has_confirmed_freeze = True
        return self.freeze is not None

    def lock(self, nodes: list[NodeResult]) -> None:
        """Raises TerminalError, having locked none of them, if any is taken."""
        if conflict := self.commands.lock(self.context, nodes):
            raise lock_conflict(self.id, *conflict)

    def identify(self, machine: Machine[CachedNode], result: NodeResult) -> None:
        """A machine gains a provider ID and a Node as it starts, and these must be ours before we mark it."""
        identified = identify(machine, result.model_copy())
        if identified != result:
            self.lock([identified])
            identify(machine, result)

    def reserve(self, quotas: Sequence[Quota]) -> list[Blocker]:
        """Reserves every share, or else none and says why. A check that is overridden sets no limit."""
        enforced = [replace(each, limit=None) if self.status.overrides(each.blocker.check) else each for each in quotas]
        blockers = self.commands.reserve(self.context, enforced)
        if not blockers:
            for quota in quotas:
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
        """Once for each check, since a message with live figures in it would be noted again and again."""
        status = self.status
        if all(each.message != message and (not check or each.check != check) for each in status.history):
            entry = HistoryEntry(
                at=self.now(), phase=status.phase, reason=Reason.OVERRIDDEN, message=message, check=check
            )
            status.history.append(entry)

    def note_overridden(self, blockers: Sequence[Blocker]) -> None:
        for blocker in (each for each in blockers if each.overridden):
            self.note_override(f"overrode {blocker.check}: {blocker.message}", blocker.check)

    def has_failed_with(self, error: KubeError, times: int) -> bool:
        """Whether at least so many passes in a row have failed before this one, the last with this very error."""
        return self.context.failures >= times and str(error) == self.last_error

    def is_out_of_patience(self, since: datetime | None = None) -> bool:
        """Whether UNDO_PATIENCE is over, and not just because no worker ran. By default it runs with the step."""
        is_late = self.now() > (since or self.status.history[-1].at) + UNDO_PATIENCE
        return is_late and self.context.waits + self.context.failures >= _FEWEST_TRIES

    def each(self, items: Iterable[Item], act: Callable[[Item], object]) -> None:
        for_each(self.cluster, items, act)

    def guard(self, machine: Machine[CachedNode], result: NodeResult) -> None:
        for kind, obj in machine.parts:
            is_plain = kind is NODE and not result.node_pool
            self.cluster.edit(kind, obj, partial(markers.guard, command=self.id, is_plain=is_plain))

    def unmark(self, machine: Machine[CachedNode]) -> None:
        for kind, obj in machine.parts:
            self.cluster.edit(kind, obj, partial(markers.unmark, command=self.id))

    def mark(self, node: Node | None, change: Callable[..., Patch | None], **options: object) -> Node | None:
        """Applies one of the functions of `markers`, in this command's name."""
        return self.cluster.edit(NODE, node, partial(change, command=self.id, **options)) if node else None


def _restart_clocks(status: Status, now: datetime) -> None:
    """What was being waited for when a freeze began gets its whole time again when it ends."""
    status.frozen_at, status.unfrozen_at = None, now
    for gate in running(status.gates):
        gate.deadline = None
    for workload in status.workloads or []:
        workload.short_at = None
    if status.drain:
        status.drain.held_at = None
    if status.proof:
        status.proof.refused_at = None
