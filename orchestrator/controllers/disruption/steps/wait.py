"""The wait step: follow the replacements until they are ready, or the pods that were asked for until they finish."""

from orchestrator.api.disruption.status import Activity, Reason
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import ReplacementLost, TerminalError
from orchestrator.controllers.disruption.lifecycle import NotYet, Ready
from orchestrator.controllers.disruption.nodes import capacity, launch
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.pods.workloads import workload_of
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.commit import commit_if_clear
from orchestrator.controllers.disruption.steps.prepare import mark_candidates
from orchestrator.engine.outcomes import Outcome
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.pods import is_active


def wait(scope: Scope) -> Outcome:
    scope.check_not_cancelled()
    scope.lock(scope.status.nodes)
    if scope.status.activity == Activity.AWAITING_PODS:
        return _await_pods(scope)
    verdict = _look(scope, live=False)
    if isinstance(verdict, TerminalError) or (isinstance(verdict, Ready) and not scope.freeze):
        verdict = _look(scope, live=True)
    if scope.freeze and not isinstance(verdict, TerminalError):
        return scope.await_unfreeze()
    if isinstance(verdict, Ready):
        return _await_restarts(scope) or commit_if_clear(scope)
    if isinstance(verdict, NotYet):
        return scope.keep_waiting(verdict.message, verdict.look_by)
    if isinstance(verdict, ReplacementLost) and launch.try_again(scope):
        return scope.begin(Activity.AWAITING_REPLACEMENTS, f"{verdict}; trying the next choice")
    raise verdict


def _look(scope: Scope, live: bool) -> Ready | NotYet | TerminalError:
    try:
        mark_candidates(scope, live)
    except TerminalError as error:
        return error
    return capacity.look(scope, live) if lifecycle.awaits_replacements(scope.status) else Ready()


def _await_restarts(scope: Scope) -> Outcome | None:
    """Earlier releases surged by restarting a Deployment. Moving its old pod as well would make a second new one."""
    status, now = scope.status, scope.context.now()
    if not status.surged:
        return None
    lookups = Lookups(scope.cluster, status)
    found = [lookups.candidate(each, read_live(scope.cluster, each), now) for each in status.with_role("candidate")]
    workloads = filter(None, (workload_of(pod) for each in found for pod in each.affected if is_active(pod)))
    restarting = [each for each in workloads if f"{each.namespace}/{each.deployment}" in status.surged]
    if not restarting:
        return None
    message = f"{restarting[0].title} has no new pod Ready" + and_more(len(restarting))
    if lifecycle.is_overdue(status, now):
        raise lifecycle.timed_out(status, message)
    return scope.keep_waiting(message)


def _await_pods(scope: Scope) -> Outcome:
    status, overdue = scope.status, lifecycle.is_overdue(scope.status, scope.context.now())
    mark_candidates(scope, live=True)
    lookups, now = Lookups(scope.cluster, status), scope.context.now()
    found = [lookups.candidate(each, read_live(scope.cluster, each), now) for each in status.with_role("candidate")]
    running = [pod for each in found for pod in each.awaited]
    if not running:
        status.clock_started_at = scope.context.now()
        dead = [each.result.name for each in found if each.is_dead]
        why = (
            f"{dead[0]}{and_more(len(dead))} is dead, so its pods are not waited for"
            if dead
            else "the pods have finished"
        )
        return scope.begin(Activity.AWAITING_REPLACEMENTS, why)
    message = f"pod {full_name_of(running[0])} is still running" + and_more(len(running))
    if overdue:
        waited = format_duration(status.wait_for_pods_timeout or lifecycle.PODS_TIMEOUT)
        raise TerminalError(Reason.TIMEOUT, f"{message} after {waited}")
    return scope.keep_waiting(message)
