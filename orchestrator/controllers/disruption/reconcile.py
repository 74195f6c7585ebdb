"""Picks the step that a command's state calls for, and decides what its failure means."""

from contextlib import suppress

from orchestrator.api.disruption.status import Activity, Phase, Reason
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.gates import arrivals
from orchestrator.controllers.disruption.scope import PassLimitReached, Scope
from orchestrator.controllers.disruption.steps import (
    admit,
    cleanup,
    prepare,
    reboot,
    restore,
    retreat,
    rollback,
    terminate,
    verify,
    wait,
)
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.engine.outcomes import Next, Outcome, Retry
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests
from orchestrator.runtime import own_namespace
from orchestrator.runtime.cluster import Cluster

# An error proves nothing about a replacement, so only a run of them can end a command that is overdue.
FAILURES_BEFORE_GIVING_UP = 4

_STEPS = {
    "admit": admit.admit,
    "prepare": prepare.prepare,
    "wait": wait.wait,
    "terminate": terminate.terminate,
    "reboot": reboot.reboot,
    "verify": verify.verify,
    "rollback": rollback.rollback,
}


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    scope = None
    try:
        scope = Scope.load(context, cluster)
        if scope:
            scope.save()
        step = lifecycle.step_for(scope.status) if scope else "cleanup"
        if step != context.position.step:
            return Next(step)
        if scope is None or step == "cleanup":
            if scope:
                arrivals.let_go(scope)
            return cleanup.cleanup(context, cluster, scope)
        outcome = _run(scope, step)
        scope.clear_error()
    except KubeError as error:
        if scope:
            with suppress(KubeError):
                scope.save()
        CommandStore(context.work_queue).note_error(context, str(error))
        return Retry(error, until=lifecycle.deadline(scope.status) if scope else None)
    return outcome


def _run(scope: Scope, step: str) -> Outcome:
    try:
        try:
            if scope.status.phase in (Phase.WAITING, Phase.TERMINATING):
                scope.note_freeze(freeze.cached(scope.cluster))
            if waiting := arrivals.hold(scope):
                return waiting
            return retreat.go_back(scope) if scope.status.activity == Activity.RETURNING else _STEPS[step](scope)
        except KubeError as error:
            absence = own_namespace.absence_behind(error, scope.cluster.api, settings().namespace)
            if absence and step != "rollback":
                raise TerminalError(Reason.NAMESPACE_MISSING, absence) from error
            if not _is_persistent(scope, error) or not lifecycle.is_overdue(scope.status, scope.context.now()):
                raise
            if scope.status.activity == Activity.RESTORING_CAPACITY:
                return restore.give_up(scope, str(error))
            if scope.status.phase is Phase.TERMINATING:
                raise terminate.stuck(scope, str(error)) from error
            raise lifecycle.timed_out(scope.status, str(error)) from error
    except TerminalError as terminal:
        return _end(scope, terminal)
    except PassLimitReached:
        scope.save()
        return Next(step)


def _is_persistent(scope: Scope, error: KubeError) -> bool:
    """The failures of an outage do not count against the first hiccup after it."""
    return scope.has_failed_with(error, FAILURES_BEFORE_GIVING_UP) and not isinstance(error, TooManyRequests | Conflict)


def _end(scope: Scope, error: TerminalError) -> Outcome:
    is_cancelled = isinstance(error, Cancelled)
    if scope.status.phase is Phase.WAITING:
        return scope.enter(Phase.ROLLING_BACK, error.reason, str(error), Activity.CANCELLING if is_cancelled else None)
    if scope.status.phase is Phase.TERMINATING:
        return retreat.begin(scope, error)
    scope.status.nodes, scope.status.reservations = [], None
    return scope.enter(Phase.CANCELLED if is_cancelled else Phase.REFUSED, error.reason, str(error))
