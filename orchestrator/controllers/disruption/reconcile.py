"""Picks the step that a command's state calls for, and decides what its failure means."""

from contextlib import suppress

from orchestrator.api.disruption.status import Phase, Reason
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.scope import Scope, SliceEnded
from orchestrator.controllers.disruption.steps import admit, cleanup, rollback, terminate, wait
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.engine.outcomes import Next, Outcome, Retry
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests
from orchestrator.runtime.cluster import Cluster

# An error proves nothing about a replacement, so only a run of them can end a command that is overdue.
FAILURES_BEFORE_GIVING_UP = 4

_STEPS = {
    "admit": admit.admit,
    "prepare": wait.prepare,
    "wait": wait.wait,
    "terminate": terminate.terminate,
    "rollback": rollback.rollback,
}


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    scope = None
    try:
        scope = Scope.load(context, cluster)
        if scope:
            scope.save()
        step = decisions.step_for(scope.status) if scope else "cleanup"
        if step != context.position.step:
            return Next(step)
        if scope is None or step == "cleanup":
            return cleanup.cleanup(context, cluster, scope)
        outcome = _run(scope, step)
        scope.clear_error()
    except KubeError as error:
        if scope:
            with suppress(KubeError):
                scope.save()
        CommandStore(context.work_queue).note_error(context, str(error))
        return Retry(error, until=decisions.deadline(scope.status) if scope else None)
    return outcome


def _run(scope: Scope, step: str) -> Outcome:
    try:
        try:
            return _STEPS[step](scope)
        except KubeError as error:
            if not _is_persistent(scope, error) or not decisions.is_overdue(scope.status, scope.context.now()):
                raise
            if scope.status.phase is Phase.TERMINATING:
                return terminate.give_up(scope, str(error))
            raise decisions.timed_out(scope.status, str(error)) from error
    except TerminalError as terminal:
        return _halt(scope, terminal)
    except SliceEnded:
        scope.save()
        return Next(step)


def _is_persistent(scope: Scope, error: KubeError) -> bool:
    """The failures of an outage do not count against the first hiccup after it."""
    repeated = scope.context.position.failures >= FAILURES_BEFORE_GIVING_UP and str(error) == scope.last_error
    return repeated and not isinstance(error, TooManyRequests | Conflict)


def _halt(scope: Scope, error: TerminalError) -> Outcome:
    if scope.status.phase is Phase.WAITING:
        return scope.enter(Phase.ROLLING_BACK, error.reason, str(error))
    assert scope.status.phase is Phase.PENDING, "nothing halts a command after its commit"
    scope.status.nodes, scope.status.reservations = [], None
    return scope.enter(Phase.CANCELLED if error.reason == Reason.CANCELLED else Phase.REFUSED, error.reason, str(error))
