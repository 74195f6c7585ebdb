"""The terminate step: move the pods, and hand each candidate that is empty to whatever comes next."""

from collections.abc import Sequence
from datetime import datetime

from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase, Reason
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks.verdict import fence_of
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction.successors import next_look
from orchestrator.controllers.disruption.nodes import dispatch, markers, volumes
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.pods import daemons, local_volumes
from orchestrator.controllers.disruption.pods.workloads import kind_of
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import (
    identify_and_lock,
    read_cached,
    read_live,
    rejoined,
)
from orchestrator.controllers.disruption.providers.orders import Stage
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.steps import restore
from orchestrator.controllers.disruption.steps.ending import end_candidate
from orchestrator.controllers.disruption.steps.finish import finish, finish_as_stored, succeed
from orchestrator.controllers.disruption.steps.move import Progress, move
from orchestrator.engine.outcomes import Outcome, earliest
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import JOB, NODE, REPLICA_SET
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.nodes import boot_id_of, is_cordoned
from orchestrator.kube.objects.shapes import Pod

_WAITS_BEFORE_EXPLAINING = 2


def terminate(scope: Scope) -> Outcome:
    status = scope.status
    if status.activity == Activity.RESTORING_CAPACITY:
        return restore.await_capacity(scope)
    if status.activity == Activity.SETTLING:
        return finish_as_stored(scope)
    _check_not_cancelled(scope)
    # What a provider has been told to end is out of our hands, and is still followed.
    if any(each.state != NodeState.DELETING for each in _remaining(scope)) and scope.is_frozen():
        return scope.await_unfreeze()
    overdue = lifecycle.is_overdue(status, scope.context.now())
    if held := _held_before_drain(scope):
        return _keep_waiting(scope, held, overdue)
    occupied: list[tuple[NodeResult, Machine]] = []
    scope.each(_remaining(scope), lambda each: occupied.extend(_follow(scope, each, confirm=overdue)))
    if occupied or any(each.is_moving for each in status.workloads or []):
        progress = move(scope, occupied)
        scope.each(progress.vacated, lambda each: _hand_on(scope, each, progress))
        if unfenced := _unfenced(scope, progress):
            message, scope.remedy = unfenced
            if not _remaining(scope):
                return _end_unfenced(scope, f"{message}: {scope.remedy}")
            return _keep_waiting(scope, message, overdue, progress.waiting.look_by if progress.waiting else None)
        if progress.waiting:
            return _keep_waiting(scope, progress.waiting.message, overdue, progress.waiting.look_by)
        if status.drain and (kept := [each for each in _remaining(scope) if each.can_return]):
            # No watch tells when a volume has detached.
            look_by = next_look(status.drain.moved_at, scope.context.now())
            return _keep_waiting(scope, lifecycle.describe(kept), overdue, look_by)
    if remaining := _remaining(scope):
        # Most machines are gone before anyone would ask.
        is_slow = overdue or scope.context.position.waits >= _WAITS_BEFORE_EXPLAINING
        return _keep_waiting(
            scope, lifecycle.describe(remaining) + (_left_on(scope, remaining[0]) if is_slow else ""), overdue
        )
    if status.terminate_first:
        status.clock_started_at = scope.context.now()
        return scope.begin(Activity.RESTORING_CAPACITY, "the candidates are gone; replacing them")
    if status.action == "reboot":
        status.clock_started_at = scope.context.now()
        return scope.begin(Activity.REBOOTING, "the candidates are drained; rebooting them")
    return succeed(scope)


def stuck(scope: Scope, cause: str) -> TerminalError:
    status = scope.status
    waited = format_duration(status.drain_timeout if status.activity == Activity.RETIRING else status.timeout)
    return TerminalError(Reason.STUCK_AFTER_COMMIT, f"stuck for {waited}: {cause.rstrip('.')}")


def _check_not_cancelled(scope: Scope, fresh: bool = False) -> None:
    if scope.status.can_be_cancelled:
        scope.check_not_cancelled(fresh)


def _held_before_drain(scope: Scope) -> str | None:
    """Why no pod may be evicted yet, if a provider says so."""
    status, held = scope.status, []
    # A reboot is guarded this early so that a missing right shows while the pods are still in place.
    stage = {"delete": Stage.MOVING, "reboot": Stage.REBOOTING}.get(status.action)
    for candidate in status.with_role("candidate"):
        if stage is None or candidate.state != NodeState.TAINTED:
            continue
        launched = (each for each in status.with_role("replacement") if each.replaces == candidate.name)
        for each in (candidate, *(each for each in launched if each.launched_at)):
            if waiting := dispatch.guard(scope, each, stage):
                held.append(f"{each.node or each.name} {waiting}")
    return held[0] + and_more(len(held)) if held else None


def _keep_waiting(scope: Scope, message: str, overdue: bool, look_by: datetime | None = None) -> Outcome:
    """Only what was overdue before this pass looked, and has got no further since, is given up."""
    if overdue and lifecycle.is_overdue(scope.status, scope.context.now()):
        raise stuck(scope, message)
    # An autoscaler would remove a replacement that is still empty while the drain is slow.
    for replacement in [] if scope.status.terminate_first else scope.status.with_role("replacement"):
        scope.guard(read_cached(scope.cluster, replacement), replacement)
    return scope.keep_waiting(message, earliest(look_by, lifecycle.deadline(scope.status)))


def _left_on(scope: Scope, candidate: NodeResult) -> str:
    """A provider does not say what it is waiting for, but a pod that is left may."""
    if candidate.state != NodeState.DELETING:
        return ""
    left = list(filter(pods.is_workload, pods_on(scope.cluster, read_live(scope.cluster, candidate))))
    return f", and still has pod {full_name_of(left[0])}{and_more(len(left))}" if left else ""


def _remaining(scope: Scope) -> list[NodeResult]:
    done = (NodeState.GONE, NodeState.DRAINED, NodeState.RESTORED)
    return [each for each in scope.status.with_role("candidate") if each.state not in done]


def _follow(scope: Scope, candidate: NodeResult, confirm: bool) -> list[tuple[NodeResult, Machine]]:
    """Sees to a candidate that has no pods of ours to move. Returns any other, with its machine."""
    cluster, action = scope.cluster, scope.status.action
    provider, is_ordered = registry.provider_of(candidate), candidate.state == NodeState.DELETING or candidate.is_ending
    is_watched = candidate.state == NodeState.DELETING and not provider.is_external
    if is_watched and not confirm and read_cached(cluster, candidate).parts:
        return []
    machine = read_live(cluster, candidate)
    if not machine.node and not is_ordered and (node := rejoined(cluster, candidate)):
        # It is the same machine, so whatever runs on it now must be drained too.
        machine, candidate.tolerating = Machine(node, machine.instance), None
        identify_and_lock(scope, machine, candidate)
    if action != "delete" and not machine.node:
        candidate.state, candidate.message = NodeState.GONE, "was already gone"
    elif action == "release" and machine.node:
        node = cluster.edit(NODE, machine.node, markers.release)
        candidate.state = NodeState.RESTORED
        candidate.message = "keeps a cordon that is not ours" if node and is_cordoned(node) else "is back in service"
    elif action == "delete" and (is_ordered or not machine.node or (candidate.node_claim and _is_taken(machine))):
        end_candidate(scope, candidate, machine)
    else:
        return [(candidate, machine)]
    return []


def _is_taken(machine: Machine) -> bool:
    """Something else has had its provider end it."""
    return machine.instance is None or machine.is_deleting


def _hand_on(scope: Scope, candidate: Candidate, progress: Progress) -> None:
    """Every way of stopping a machine waits for its storage, a drain too, since a reboot of somebody's may follow."""
    result, status, survey = candidate.result, scope.status, progress.survey
    attached = [] if status.pod_selector else volumes.still_attached(survey.lookups, candidate.machine)
    if progress.blocker and status.action != "drain":
        result.state, result.message = NodeState.DRAINING, f"is kept, because {progress.blocker}"
        scope.remedy = progress.blocker.remedy
    elif attached:
        result.state = NodeState.DRAINING
        result.message = f"is waiting for volume {attached[0]} to detach{and_more(len(attached))}"
    elif status.action != "delete":
        _leave_drained(scope, candidate)
    else:
        _check_not_cancelled(scope, fresh=True)
        left = (each for each in survey.departures if each.node == result.node and pods.is_active(each.pod))
        status.note_destroyed(loss.what for each in left for loss in each.losses)
        if node := candidate.machine.node:
            status.note_destroyed(local_volumes.loss_of(each, node).what for each in survey.doomed_volumes(candidate))
        # Stored first, so that no other worker returns to service a node that a stalled one is about to end.
        result.is_ending = True
        scope.save()
        end_candidate(scope, result, candidate.machine)


def _leave_drained(scope: Scope, candidate: Candidate) -> None:
    result = candidate.result
    if node := read_live(scope.cluster, result).node:
        boot_id, gates = boot_id_of(node), scope.status.release_gates or []
        scope.cluster.edit(NODE, node, lambda current: markers.leave_drained(current, scope.id, boot_id, gates))
        result.state, result.message = NodeState.DRAINED, "is drained and cordoned"
        if result.returned:
            result.message += f", but for pod {result.returned}, which came back past the cordon"
        elif stopping := _unstopped(candidate.pods):
            result.message += (
                f", but for pod {full_name_of(stopping[0])}{and_more(len(stopping))}, which has not stopped"
            )
        result.boot_id, result.daemons = boot_id_of(node), daemons.ready_among(candidate.pods)


def _unstopped(present: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in present if pods.is_workload(pod) and not pods.is_active(pod) and not pods.has_stopped(pod)]


def _unfenced(scope: Scope, progress: Progress) -> tuple[str, str] | None:
    """What a drain leaves on a dead node that gets no successor until a person steps in, and how to do that."""
    status, survey = scope.status, progress.survey
    if status.action != "drain":
        return None
    for candidate in (each for each in survey.candidates if each.is_dead):
        unstopped = _unstopped(candidate.pods)
        left = [
            each
            for each in survey.departures
            if each.pod in unstopped and each.workload and kind_of(each.workload) not in (REPLICA_SET, JOB)
        ]
        if left:
            message = (
                f"pod {full_name_of(left[0].pod)}{and_more(len(left))} is left on {left[0].node}, which is dead, and "
                f"{left[0].title} makes no other until it has stopped; make sure that the machine is off, then fence it"
            )
            return message, fence_of(left[0].node)
    return None


def _end_unfenced(scope: Scope, message: str) -> Outcome:
    """It is no failure if the caller has said not to wait for such pods."""
    status = scope.status
    if not status.skip_wait_for_delete_timeout:
        return finish(scope, Phase.FAILED, Reason.STUCK_AFTER_COMMIT, message, scope.remedy)
    status.note_warning(message)
    return succeed(scope, f", but {message}")
