"""What a stage is, and the steps that several stages share."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from orchestrator.api.disruption.gate import running
from orchestrator.api.disruption.status import Activity, Ending, Phase, Reason, Status
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.waiting import NotYet


@dataclass(frozen=True)
class Passed:
    # For the history, if it is the last of its step to say anything.
    message: str = ""


@dataclass(frozen=True)
class Again:
    """It has changed what earlier stages went by, so its step starts over at once."""

    message: str = ""


@dataclass(frozen=True)
class Step:
    """Stages that run in one pass, as one Celery task.

    Each pass starts at the first of them. So whatever a stage acts on has been checked in that very pass.
    """

    # Stored in the status, to tell where the command is.
    activity: str
    reason: str
    # For the history, as it begins.
    message: str = ""
    task: str = "terminate"
    phase: Phase = Phase.TERMINATING


PREPARING = Step(Activity.PREPARING, Reason.ADMITTED, task="prepare", phase=Phase.WAITING)
AWAITING_REPLACEMENTS = Step(
    Activity.AWAITING_REPLACEMENTS, Reason.WAITING_FOR_REPLACEMENTS, task="wait", phase=Phase.WAITING
)
RETIRING = Step(Activity.RETIRING, Reason.COMMITTED)
# It shows the reason of the failure.
ROLLING_BACK = Step(Activity.ROLLING_BACK, "", task="rollback", phase=Phase.ROLLING_BACK)


def since(status: Status) -> datetime:
    return status.clock_started_at or status.admitted_at or status.submitted_at


def _roll_back(run: Run, ending: Ending) -> Step | None:
    return None if run.status.committed_at else ROLLING_BACK


@dataclass(frozen=True)
class Stage:
    step: Step
    # Raises TerminalError if it has failed.
    advance: Callable[[Run], Passed | NotYet | Again]
    # For how long it may say "not yet", and from when. With no limit, it has a patience of its own.
    limit: Callable[[Status], timedelta | None] = lambda status: status.timeout
    began: Callable[[Status], datetime | None] = since
    # Told of a failure or a cancel, whose message it may add to. Returns the step that undoes it, if there is one.
    undo: Callable[[Run, Ending], Step | None] = _roll_back
    # After the commit, a stage heeds a freeze just before whatever that forbids.
    waits_out_freeze: Callable[[Status], bool] = lambda status: status.phase is Phase.WAITING

    def during(self, step: Step) -> "Stage":
        return replace(self, step=step)

    def deadline(self, status: Status) -> datetime | None:
        """None during a freeze, after which it gets its whole time again. A gate has a timeout of its own."""
        limit, began = self.limit(status), self.began(status)
        if limit is None or began is None or status.frozen_at:
            return None
        own = max(began, status.unfrozen_at or began) + limit
        return max(filter(None, [own, *(each.deadline for each in running(status.gates))]))


def never(status: Status) -> bool:
    return False


def no_limit(status: Status) -> None:
    return None
