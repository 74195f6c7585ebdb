"""Picks the step that a command's state calls for, and decides what its failure means."""

from contextlib import suppress

from orchestrator.api.status import Phase, Reason
from orchestrator.controllers.disruption import admit, cleanup, decisions, rollback, terminate, wait
from orchestrator.controllers.disruption.case import Case, SliceEnded
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.store import CommandStore
from orchestrator.engine.ledger import Turn
from orchestrator.engine.outcomes import Next, Outcome, Retry
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.errors import Conflict, KubeError, TooManyRequests

# An error proves nothing about a replacement, so only a run of them can end a command that is overdue.
FAILURES_BEFORE_GIVING_UP = 4

_STEPS = {
    "admit": admit.admit,
    "prepare": wait.prepare,
    "wait": wait.wait,
    "terminate": terminate.terminate,
    "rollback": rollback.rollback,
}


def reconcile(turn: Turn, cluster: Cluster) -> Outcome:
    case = None
    try:
        case = Case.load(turn, cluster)
        if case:
            case.save()
        step = decisions.step_for(case.status) if case else "cleanup"
        if step != turn.position.step:
            return Next(step)
        if case is None or step == "cleanup":
            return cleanup.cleanup(turn, cluster, case)
        outcome = _run(case, step)
        case.clear_error()
    except KubeError as error:
        if case:
            with suppress(KubeError):
                case.save()
        CommandStore(turn.ledger).note_error(turn, str(error))
        return Retry(error, until=decisions.deadline(case.status) if case else None)
    return outcome


def _run(case: Case, step: str) -> Outcome:
    try:
        try:
            return _STEPS[step](case)
        except KubeError as error:
            if not _is_persistent(case, error) or not decisions.is_overdue(case.status, case.turn.now()):
                raise
            if case.status.phase is Phase.TERMINATING:
                return terminate.give_up(case, str(error))
            raise decisions.timed_out(case.status, str(error)) from error
    except Halt as halt:
        return _halt(case, halt)
    except SliceEnded:
        case.save()
        return Next(step)


def _is_persistent(case: Case, error: KubeError) -> bool:
    """The failures of an outage do not count against the first hiccup after it."""
    repeated = case.turn.position.failures >= FAILURES_BEFORE_GIVING_UP and str(error) == case.last_error
    return repeated and not isinstance(error, TooManyRequests | Conflict)


def _halt(case: Case, halt: Halt) -> Outcome:
    if case.status.phase is Phase.WAITING:
        return case.enter(Phase.ROLLING_BACK, halt.reason, str(halt))
    assert case.status.phase is Phase.PENDING, "nothing halts a command after its commit"
    case.status.nodes, case.status.reservations = [], None
    return case.enter(Phase.CANCELLED if halt.reason == Reason.CANCELLED else Phase.REFUSED, halt.reason, str(halt))
