"""Puts loads, timings and the schedule together. A dry run and a running rollout both ask this."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import ExpectedOutage, Forecast
from orchestrator.api.disruption.status import Status
from orchestrator.controllers.disruption.forecast.loads import Load, Loads
from orchestrator.controllers.disruption.forecast.schedule import Job, Lanes, Schedule
from orchestrator.controllers.disruption.forecast.timings import HANDOVER, Timings


class Outlook:
    def __init__(self, command: CommandFields, loads: Loads, earlier: Sequence[Status]) -> None:
        """`command` is that of any one of the nodes."""
        self._command, self._loads = command, loads
        self.timings = Timings(command, loads, earlier)
        self._seconds = {title: self.timings.batch(title) for title in loads.workloads}
        self._handover = HANDOVER if command.rollout else 0
        self.lanes = {
            title: Lanes(pace.limit, pace.batch, self._handover + (0 if pace.is_parked else self._seconds[title] or 0))
            for title, pace in loads.workloads.items()
        }

    def job(self, node: str, group: str | None = None, age: float | None = None) -> Job:
        """A node that could not be read is taken to be like the first that could."""
        load = self._loads.nodes.get(node) or next(iter(self._loads.nodes.values()), Load())
        is_last = load.is_asked and node in self._loads.nodes and bool(self._command.rollout) and age is None
        return Job(
            node, self._handover + self.timings.lead(load), self.timings.tail(load), load.pods, group, is_last, age
        )

    def forecast(self, schedule: Schedule) -> Forecast:
        return Forecast(
            seconds=round(schedule.seconds, 1),
            extra_machine_hours=round(schedule.node_seconds / 3600, 3) if self._command.grows else 0,
            outages=self._outages(),
            measured=self.timings.measured,
            unmeasured=self.timings.unmeasured,
        )

    def _outages(self) -> list[ExpectedOutage]:
        # Without placement, the successors may have to wait for the next machine.
        is_unplaced = self._command.refills and not self._command.proves_placement
        found = Counter[str]()
        for load in self._loads.nodes.values():
            for title in load.pods:
                if (pace := self._loads.workloads[title]).is_lone:
                    waited = self.timings.tail(load) if pace.is_parked or is_unplaced else 0
                    found[title] += round(max(0, (self._seconds[title] or 0) - pace.trial) + waited)
        return [
            ExpectedOutage(workload=title, seconds=None if self._seconds[title] is None else seconds)
            for title, seconds in found.most_common()
        ]
