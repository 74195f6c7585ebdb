"""Waits for the successors that could come only once the candidates had gone, or were back."""

from datetime import datetime

from orchestrator.api.disruption.moves import Workload
from orchestrator.api.disruption.status import Reason, Status
from orchestrator.controllers.disruption.command import accounting
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import RETIRING, Passed, Stage
from orchestrator.controllers.disruption.command.stages.settle import achievement
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import successors
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.pods.needs import PATIENCE
from orchestrator.controllers.disruption.waiting import NotYet


def _owed(status: Status) -> list[Workload]:
    return [each for each in status.workloads or [] if each.is_owed]


def _recover(run: Run) -> Passed | NotYet:
    status, now = run.status, run.now()
    survey = Survey(Lookups(run.cluster, status))
    for workload in _owed(status):
        since = workload.short_at = workload.short_at or now
        group = survey.group(workload)
        accounting.note_groups(status, {workload.title: group}, now)
        short = successors.debt(workload, group)
        if short and not successors.will_never_come(workload, group, short, now):
            message = f"{achievement(status)}, but {successors.describe(workload, group, short)}"
            failure = TerminalError(Reason.NO_PLACE if short.refused else Reason.SUCCESSOR_NOT_READY, message)
            return NotYet(message, successors.next_look(since, now), failure=failure)
        workload.is_owed = workload.short_at = None
    return Passed()


def _began(status: Status) -> datetime | None:
    """Each workload has its own time, from when its turn comes."""
    return next((each.short_at for each in _owed(status)), None)


STAGE = Stage(RETIRING, _recover, limit=lambda status: max(status.timeout, PATIENCE), began=_began)
