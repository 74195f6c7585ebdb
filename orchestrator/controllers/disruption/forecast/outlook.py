"""Puts loads, timings and the schedule together. A dry run and a running rollout both ask this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import ExpectedOutage, Forecast
from orchestrator.api.disruption.status import Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.forecast.loads import Load, Loads
from orchestrator.controllers.disruption.forecast.schedule import Job, Lanes, Schedule, moving_alone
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
        if (load := self._loads.nodes.get(node)) is None:
            return replace(self._usual, name=node, group=group, age=age)
        is_last = load.is_asked and bool(self._command.rollout) and age is None
        return Job(
            node, self._handover + self.timings.lead(load), self.timings.tail(load), load.pods, group, is_last, age
        )

    @cached_property
    def _usual(self) -> Job:
        """For a node that could not be read. Which workloads it would compete for is not known."""
        jobs = [self.job(name) for name in self._loads.nodes]
        if not jobs:
            return Job("", self._handover + self.timings.lead(Load()), self.timings.tail(Load()))
        return Job(
            "", median(job.lead + moving_alone(job, self.lanes) for job in jobs), median(job.tail for job in jobs)
        )

    def forecast(self, schedule: Schedule) -> Forecast:
        unmeasured = self.timings.unmeasured
        if unread := [name for name in schedule.order if name not in self._loads.nodes]:
            unmeasured.append(f"what the pods of {unread[0]}{and_more(len(unread))} have to wait for")
        return Forecast(
            seconds=round(schedule.seconds, 1),
            extra_machine_hours=round(schedule.node_seconds / 3600, 3) if self._command.grows else 0,
            outages=self._outages(),
            measured=self.timings.measured,
            unmeasured=unmeasured,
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
            ExpectedOutage(
                workload=title,
                seconds=None if self._seconds[title] is None else seconds,
                is_lower_bound=self.timings.omits_stop(title) or None,
            )
            for title, seconds in found.most_common()
        ]
