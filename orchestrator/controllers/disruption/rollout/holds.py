"""What keeps a rollout from its next node: a freeze, a pause, its window, its gates, and the soak."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from orchestrator.api.disruption.freeze import Freeze
from orchestrator.api.disruption.gate import SOAK, GateResult, GateState, Point, approval_hint, at_point, running
from orchestrator.api.disruption.rollout import Hold, RolloutSpec, RolloutStatus, Stage
from orchestrator.controllers.disruption.errors import GateFailed, TerminalError
from orchestrator.controllers.disruption.gates import expected_gates
from orchestrator.controllers.disruption.gates import record as gates
from orchestrator.controllers.disruption.gates.question import Subject
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.gates.runner import GateRunner
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.rollout import pacing
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage.record import requester_of
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT, is_checked_to_the_end, key_of
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.meta import cached_labels, name_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Cluster

# So that a soak is not one write after another.
_NOTED_EVERY = timedelta(seconds=30)
_LONGEST_GAP = 2 * _NOTED_EVERY


class Held(NamedTuple):
    hold: Hold
    message: str
    look_by: datetime | None = None
    remedy: str | None = None


def restart_clocks(status: RolloutStatus, now: datetime) -> None:
    """After a freeze."""
    for gate in running(status.gates):
        gate.deadline = None
    for node in status.working:
        node.retired_at = node.retired_at and now


@dataclass
class Holds:
    cluster: Cluster
    record: Unstructured
    spec: RolloutSpec
    status: RolloutStatus
    save: Callable[[], None]

    def find(self, frozen: Freeze | None, has_spec: bool) -> Held | None:
        """Also runs the gates that are due. One that fails is left in the status."""
        if frozen:
            return Held(Hold.FROZEN, str(frozen), remedy=freeze.REMEDY)
        resting, gated = self._resting(), None
        with suppress(GateFailed):
            gated = self._gated(may_begin=not resting) if has_spec else None
        return gated or resting

    def _resting(self) -> Held | None:
        window, now = self.spec.window, self.cluster.now()
        if self.spec.paused:
            return Held(Hold.PAUSED, "paused", remedy=f"orchestrator rollout resume {name_of(self.record)}")
        if window and not window.is_open(now):
            opening = window.opens_at(now)
            return Held(Hold.WINDOW_CLOSED, f"its window opens at {opening:%Y-%m-%d %H:%M} UTC", opening)
        return None

    def _gated(self, may_begin: bool) -> Held | None:
        status = self.status
        if not status.stopping:
            first = at_point(status.gates, Point.BEFORE_ROLLOUT)
            if (may_begin or running(first)) and (held := self._run(first)):
                return held
            is_soak_due = pacing.is_at_canaries(self.spec, status) and pacing.are_canaries_done(self.spec, status)
            is_soaking = status.soak_started_at and not status.soaked_at
            if not is_soaking and (held := self._lapsed(is_soak_due)):
                return held
            if (is_soak_due or is_soaking) and (held := self._soak()):
                return held
        is_due = pacing.are_last_gates_due(status, is_checked_to_the_end(self.record))
        return self._run(at_point(status.gates, Point.AFTER_ROLLOUT)) if is_due else None

    def _lapsed(self, is_soak_due: bool) -> Held | None:
        status, expected = self.status, expected_gates.of_commands(self.status.expected_gates)
        left = {node.name for node in status.nodes if node.stage is Stage.QUEUED or is_soak_due}
        if not expected or not left:
            return None

        def labels_at(point: str) -> list[Mapping[str, str]]:
            # The nodes that are still to come will be like those that have come.
            is_for_new = point == Point.ON_NEW_NODE or is_soak_due
            new = {name for node in status.nodes for name in node.new_nodes or [] if is_for_new}
            return self._labels_of(left | new)

        if why := expected_gates.lapse(expected, self.cluster.live_items(GATE), labels_at):
            message = f"{why}; put it back, or cancel this rollout and start another without it"
            return Held(Hold.GATES, message, remedy=f"orchestrator rollout cancel {name_of(self.record)}")
        return None

    def _labels_of(self, names: Collection[str]) -> list[Mapping[str, str]]:
        return [cached_labels(node) for node in self.cluster.find(NODES, ALL, ALL) if name_of(node) in names]

    def _run(self, entries: list[GateResult]) -> Held | None:
        if waiting := self._runner().run(entries):
            return Held(Hold.GATES, waiting.message, waiting.look_by, approval_hint(name_of(self.record), entries))
        return None

    def _soak(self) -> Held | None:
        status, now = self.status, self.cluster.now()
        if status.soak_started_at is None:
            status.gates = [*(status.gates or []), *(self._watched() if self.spec.soak else [])] or None
        entries, began = at_point(status.gates, SOAK), status.soak_started_at or now
        status.soak_started_at, status.watched_at = began, status.watched_at or now
        if waiting := self._runner().watch(entries):
            return Held(Hold.SOAK, f"soaking; {waiting.message}", waiting.look_by)
        if entries and (gap := now - status.watched_at) > _NOTED_EVERY:
            status.soak_started_at, status.watched_at = began + gap * (gap > _LONGEST_GAP), now
        if now < (end := status.soak_started_at + (self.spec.soak or timedelta())):
            names = ", ".join(each.name for each in entries) or "no gate"
            return Held(Hold.SOAK, f"soaking until {end:%Y-%m-%d %H:%M:%S} UTC, and watching {names}", end)
        for each in entries:
            each.state, each.finished_at = GateState.PASSED, now
        status.soaked_at = now
        return None

    def _watched(self) -> list[GateResult]:
        """The gates of the rollout and of its commands that only read. Those for the very end are not due yet."""
        ours = {name for node in self.status.nodes for name in (node.name, *(node.new_nodes or []))}
        labels = self._labels_of(ours)
        try:
            found = gates.applying(
                self.cluster.live_items(GATE), self.spec.command_for(name_of(self.record), "any"), labels
            )
        except TerminalError as error:
            # One of them is gone or broken, so what should be watched is not known.
            return [GateResult(name="-", at=SOAK, kind="-", state=GateState.FAILED, message=str(error))]
        return [
            GateResult(name=name, at=SOAK, kind=spec.kind)
            for name, spec in found.items()
            if spec.is_watched and spec.at is not Point.AFTER_ROLLOUT
        ]

    def _runner(self) -> GateRunner:
        status = self.status
        is_soaking = status.soak_started_at and not status.soaked_at
        nodes = [node for node in status.nodes if node.is_canary or not is_soaking]
        subject = Subject(
            kind=NODE_ROLLOUT,
            record=self.record,
            key=key_of(name_of(self.record)),
            command=None,
            rollout=name_of(self.record),
            requested_by=requester_of(self.record).name,
            nodes=[node.name for node in nodes],
            new_nodes=[name for node in nodes for name in node.new_nodes or []],
            save=self.save,
        )
        return GateRunner(self.cluster, subject)
