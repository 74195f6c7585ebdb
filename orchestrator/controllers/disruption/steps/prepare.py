"""The prepare step: taint and guard the candidates, and launch their replacements. All of it can be undone."""

from functools import partial

from orchestrator.api.disruption.gate import Point
from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase, Reason
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.gates import release
from orchestrator.controllers.disruption.lifecycle import NotYet
from orchestrator.controllers.disruption.nodes import launch, markers
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.readiness import check_candidate
from orchestrator.controllers.disruption.providers.machine_lookup import identify_and_lock, read_cached, read_live
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps.commit import commit_if_clear
from orchestrator.controllers.disruption.steps.finish import finish
from orchestrator.engine.outcomes import Next, Outcome
from orchestrator.kube.objects.kinds import NODE


def prepare(scope: Scope) -> Outcome:
    status = scope.status
    scope.check_not_cancelled()
    scope.lock(status.nodes)
    if scope.freeze:
        return scope.await_unfreeze()
    if status.activity == Activity.AWAITING_GATES:
        verdict = release.run(scope) if status.action == "release" else gates.run(scope, Point.BEFORE_LAUNCH)
        if isinstance(verdict, TerminalError):
            return _leave_closed(scope, verdict)
        if isinstance(verdict, NotYet):
            return scope.keep_waiting(verdict.message, verdict.look_by)
        return scope.begin(Activity.PREPARING, "its first gates have passed")
    if status.action == "release":
        return scope.begin(Activity.RETIRING, "returning the nodes to service")
    mark_candidates(scope, live=True)
    is_first_time = status.activity == Activity.PREPARING
    if status.wait_for_pods and is_first_time:
        return scope.begin(Activity.AWAITING_PODS, "candidates are tainted; their pods may finish")
    if not lifecycle.awaits_replacements(status):
        return commit_if_clear(scope)
    if lifecycle.unlaunched(status) and lifecycle.is_overdue(status, scope.context.now()):
        if status.over_limit:
            raise TerminalError(Reason.LIMIT_EXCEEDED, status.message)
        causes = (scope.last_error, *(each.message for each in lifecycle.unlaunched(status)))
        raise lifecycle.timed_out(status, next(filter(None, causes), "no replacement had been launched"))
    if obstacle := launch.launch_all(scope):
        return scope.keep_waiting(obstacle)
    if not is_first_time:
        scope.save()
        return Next("wait")
    return scope.begin(Activity.AWAITING_REPLACEMENTS, "candidates are tainted and guarded")


def _leave_closed(scope: Scope, error: TerminalError) -> Outcome:
    """A release has changed nothing yet, so there is nothing to roll back."""
    for candidate in scope.status.with_role("candidate"):
        candidate.state, candidate.message = NodeState.DRAINED, "stays cordoned"
    advice = "Nothing was released; release again to test again, or open a node untested with `kubectl uncordon`"
    return finish(scope, Phase.FAILED, error.reason, f"{error}. {advice}")


def mark_candidates(scope: Scope, live: bool) -> None:
    """Also puts back a marker that someone removed."""

    def mark(candidate: NodeResult) -> None:
        machine = read_live(scope.cluster, candidate) if live else read_cached(scope.cluster, candidate)
        identify_and_lock(scope, machine, candidate)
        if machine.node and not machine.is_deleting:
            key = markers.STATUS_TAINT if scope.status.summons_capacity else markers.TAINT
            change = partial(markers.taint_and_guard, command=scope.id, is_plain=not candidate.node_pool, key=key)
            node = scope.cluster.edit(NODE, machine.node, change)
            candidate.state = NodeState.TAINTED
            # The guard stops an autoscaler only from now on, so look at what the write returned.
            check_candidate(candidate, Machine(node, machine.instance))

    scope.each(scope.status.with_role("candidate"), mark)
