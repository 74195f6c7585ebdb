"""A committed command that cannot go on: its nodes return to service, and their workloads go back to them.

It runs as the rollback step, but stays in the phase `Terminating`, since pods may have moved for good.
"""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import Activity, Ending, NodeResult, NodeState, Phase, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.errors import Cancelled, TerminalError
from orchestrator.controllers.disruption.eviction import requests, retreat
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes import dispatch, markers
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.queued import dequeue
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Stage
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps import undo
from orchestrator.controllers.disruption.steps.finish import aftermath, finish
from orchestrator.engine.outcomes import Next, Outcome
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.pods import is_active

_POLL = timedelta(milliseconds=500)


def begin(scope: Scope, error: TerminalError) -> Outcome:
    status, message = scope.status, f"after the commit, {error}"
    phase = Phase.CANCELLED if isinstance(error, Cancelled) else Phase.FAILED
    could_be_cancelled = status.can_be_cancelled
    # A provider guards them as before the commit, and may find one past saving. Its silence must not keep them out.
    for candidate in _returning(status) if status.action == "delete" else []:
        with suppress(KubeError):
            dispatch.guard(scope, candidate, Stage.WAITING)
    if phase is Phase.CANCELLED and could_be_cancelled and not status.can_be_cancelled:
        # Its machines are going anyway, and their provider's own drain would not wait for successors.
        status.note_warning("the cancel came too late, so the pods are still moved")
        scope.save()
        return Next("terminate")
    is_moving = any(each.is_moving for each in status.workloads or [])
    if status.activity != Activity.RETIRING or not (_returning(status) or is_moving):
        return finish(scope, phase, error.reason, f"{message}. {aftermath(status)}")
    status.ending = Ending(phase=phase, reason=error.reason, message=message, at=scope.context.now())
    return scope.begin(Activity.RETURNING, f"{error}; returning its nodes to service")


def go_back(scope: Scope) -> Outcome:
    status, cluster, now = scope.status, scope.cluster, scope.context.now()
    assert status.ending
    if status.proof:
        placeholders.remove_all(cluster, scope.id)
    lookups = Lookups(cluster, status)
    for namespace in {each.namespace for each in status.workloads or [] if each.is_moving}:
        requests.put_back(cluster, lookups.items(POD, namespace), scope.id)
    is_late = now >= status.ending.at + retreat.PATIENCE
    try:
        scope.each(_returning(status), partial(_reopen, scope))
    except KubeError as error:
        # A node that goes on refusing is left to the cleanup step, so that the command ends and frees the others.
        if not is_late or error.is_general or not scope.has_failed_with(error, times=1):
            raise
    message = status.ending.message
    if waits := _send_back(scope, status.ending):
        message += f"; {waits[0]}{and_more(len(waits))}"
        if now < status.ending.at + retreat.PATIENCE:
            return scope.keep_waiting(message, now + _POLL)

    homes = {each.name for each in status.with_role("candidate") if each.state == NodeState.RESTORED}
    # One that stands in for a machine that has been ended is needed, even if it is empty.
    spare = [each for each in status.with_role("replacement") if each.replaces in homes]
    if waiting := undo.undo(scope, spare):
        return scope.keep_waiting(f"{message}; {waiting.message}", waiting.look_by)
    return finish(scope, status.ending.phase, status.ending.reason, f"{message}. {aftermath(status)}")


def _returning(status: Status) -> list[NodeResult]:
    """A node that was to be rebooted has no reason to stay drained."""
    drained = (NodeState.DRAINED,) if status.action == "reboot" else ()
    return [each for each in status.with_role("candidate") if each.can_return or each.state in drained]


def _reopen(scope: Scope, candidate: NodeResult) -> None:
    status, cluster = scope.status, scope.cluster
    machine = read_live(cluster, candidate)
    found = Lookups(cluster, status).candidate(candidate, machine, scope.context.now())
    survey = Survey(Lookups(cluster, status), status, [found])
    spared = {loss.what for each in survey.departures if is_active(each.pod) for loss in each.losses}
    status.destroyed = [each for each in status.destroyed or [] if each not in spared] or None
    if (node := machine.node) and status.rollout:
        # That taint would send the pods that come back to any node but this.
        node = cluster.edit(NODE, node, partial(dequeue, rollout=status.rollout))
    if node and candidate.state == NodeState.DRAINED:
        cluster.edit(NODE, node, markers.release)
    undo.restore(scope, candidate)


def _send_back(scope: Scope, ending: Ending) -> list[str]:
    """Returns what is still waited for."""
    status, cluster, now = scope.status, scope.cluster, scope.context.now()
    survey = Survey(Lookups(cluster, status), status, [])
    groups = survey.groups(each for each in status.workloads or [] if each.is_moving)
    homes = [each.node or "" for each in status.with_role("candidate") if each.state == NodeState.RESTORED]
    brought = {each.node for each in status.with_role("replacement") if each.node}
    plan = retreat.plan(status.workloads or [], groups, homes, brought, status.timeout, now)
    status.workloads = plan.workloads or None
    is_frozen = bool(plan.evictions and homes) and scope.is_frozen()
    # In steps, or each look would be a write.
    if (is_frozen or plan.is_stopping) and now > ending.at + retreat.PATIENCE / 4:
        ending.at = now
    if not plan.evictions or not homes or is_frozen:
        return plan.waits
    avoided = brought | {pod["spec"]["nodeName"] for pod in plan.evictions}
    status.avoided = sorted({*(status.avoided or []), *avoided})
    scope.save()
    for node in filter(None, (cluster.live(NODE, name) for name in sorted(avoided))):
        cluster.edit(NODE, node, partial(markers.avoid, command=scope.id))
    pdbs = survey.lookups.pdbs_beside
    answers = [requests.send_back(cluster, pod, pdbs(pod), status.grace_period) for pod in plan.evictions]
    if requests.Eviction.ACCEPTED in answers:
        ending.at = now
    return [each.message for each in answers if isinstance(each, requests.Denial)] or plan.waits
