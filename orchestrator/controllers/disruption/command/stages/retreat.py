"""A committed command that cannot go on: its nodes return to service, and their workloads go back to them.

It runs as the rollback task, but stays in the phase `Terminating`, since pods may have moved for good.
"""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import Activity, Ending, NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.command import accounting
from orchestrator.controllers.disruption.command.machines import dispatch, undo
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import RETIRING, Passed, Stage, Step, no_limit
from orchestrator.controllers.disruption.command.stages.settle import listed
from orchestrator.controllers.disruption.eviction import requests, retreat
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods.workloads import workload_of
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.pods import is_active

_POLL = timedelta(milliseconds=500)


def begin(run: Run, ending: Ending) -> Step | None:
    """The undo of a move."""
    status, could_be_cancelled = run.status, run.status.can_be_cancelled
    if status.does.ends_machine:
        # A provider guards them as before the commit, and may find one past saving. Its silence must not keep them out.
        for candidate in _returning(status):
            with suppress(KubeError):
                dispatch.guard(run, candidate, Guard.WAITING)
    if ending.phase is Phase.CANCELLED and could_be_cancelled and not status.can_be_cancelled:
        # Its machines are going anyway, and their provider's own drain would not wait for successors.
        status.note_warning("the cancel came too late, so the pods are still moved")
        return RETIRING
    ending.message = f"after the commit, {ending.message}"
    if _returning(status) or any(each.is_moving for each in status.workloads or []):
        return STAGE.step
    ending.message += f". {_aftermath(status)}"
    return None


def _aftermath(status: Status) -> str:
    candidates = status.with_role("candidate")
    returned = [each.name for each in candidates if each.state == NodeState.RESTORED]
    if not returned:
        return "Nothing was rolled back, and replacements stay"
    sentences = [f"{returned[0]}{and_more(len(returned))} is back in service"]
    if evicted := [name for each in candidates for name in each.evicted or []]:
        sentences.append(f"Pods already evicted: {len(evicted)} ({listed(evicted)})")
    return ". ".join(sentences)


def _go_back(run: Run) -> Passed | NotYet:
    status, cluster, now = run.status, run.cluster, run.now()
    assert status.ending
    if status.proof:
        placeholders.remove_all(cluster, run.id)
    lookups = Lookups(cluster, status)
    for namespace in {each.namespace for each in status.workloads or [] if each.is_moving}:
        requests.put_back(cluster, lookups.items(POD, namespace), run.id)
    is_late = now >= status.ending.at + retreat.PATIENCE
    try:
        run.each(_returning(status), partial(_reopen, run))
    except KubeError as error:
        # A node that goes on refusing is left to the cleanup step, so that the command ends and frees the others.
        if not is_late or error.is_general or not run.has_failed_with(error, times=1):
            raise
    message = status.ending.message
    if waits := _send_back(run, status.ending):
        if now < status.ending.at + retreat.PATIENCE:
            return NotYet(waits[0] + and_more(len(waits)), now + _POLL)
        message += f"; {waits[0]}{and_more(len(waits))}"

    homes = {each.name for each in status.with_role("candidate") if each.state == NodeState.RESTORED}
    # One that stands in for a machine that has been ended is needed, even if it is empty.
    spare = [each for each in status.with_role("replacement") if each.replaces in homes]
    return undo.undo(run, spare) or Passed(f"{message}. {_aftermath(status)}")


def _returning(status: Status) -> list[NodeResult]:
    """A node that was to be rebooted has no reason to stay drained."""
    drained = (NodeState.DRAINED,) if status.does.comes_back else ()
    return [each for each in status.with_role("candidate") if each.can_return or each.state in drained]


def _reopen(run: Run, candidate: NodeResult) -> None:
    status, cluster = run.status, run.cluster
    machine = read_live(cluster, candidate)
    lookups = Lookups(cluster, status)
    survey = Survey(lookups, [lookups.candidate(candidate, machine)])
    spared = {loss.what for each in survey.departures if is_active(each.pod) for loss in each.losses}
    status.destroyed = [each for each in status.destroyed or [] if each not in spared] or None
    if (node := machine.node) and status.rollout:
        # That taint would send the pods that come back to any node but this.
        node = cluster.edit(NODE, node, partial(markers.dequeue, rollout=status.rollout))
    if node and candidate.state == NodeState.DRAINED:
        cluster.edit(NODE, node, markers.release)
    undo.restore(run, candidate)


def _send_back(run: Run, ending: Ending) -> list[str]:
    """Returns what is still waited for."""
    status, cluster, now = run.status, run.cluster, run.now()
    survey = Survey(Lookups(cluster, status))
    groups = survey.groups(each for each in status.workloads or [] if each.is_moving)
    accounting.note_groups(status, groups, now)
    homes = [each.node or "" for each in status.with_role("candidate") if each.state == NodeState.RESTORED]
    brought = {each.node for each in status.with_role("replacement") if each.node}
    plan = retreat.plan(status.workloads or [], groups, homes, brought, status.timeout, now)
    status.workloads = plan.workloads or None
    is_frozen = bool(plan.evictions and homes) and run.is_frozen()
    # In steps, or each look would be a write.
    if (is_frozen or plan.is_stopping) and now > ending.at + retreat.PATIENCE / 4:
        ending.at = now
    if not plan.evictions or not homes or is_frozen:
        return plan.waits
    avoided = brought | {pod["spec"]["nodeName"] for pod in plan.evictions}
    status.avoided = sorted({*(status.avoided or []), *avoided})
    run.save()
    for name in sorted(avoided):
        run.mark(cluster.live(NODE, name), markers.avoid)
    pdbs = survey.lookups.pdbs_beside
    answers = [requests.send_back(cluster, pod, pdbs(pod), status.grace_period) for pod in plan.evictions]
    for pod, answer in zip(plan.evictions, answers, strict=True):
        if answer is requests.Eviction.ACCEPTED and (workload := workload_of(pod)):
            ending.at = now
            accounting.note_move(status, workload.title)
    return [each.message for each in answers if isinstance(each, requests.Denial)] or plan.waits


_STEP = Step(Activity.RETURNING, Reason.RETURNING, "returning its nodes to service", task="rollback")
STAGE = Stage(_STEP, _go_back, limit=no_limit)
