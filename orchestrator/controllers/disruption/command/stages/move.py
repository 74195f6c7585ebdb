"""Moves the pods, and hands each candidate that is empty to the action. Each action that empties nodes builds on it."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from orchestrator.api.disruption.status import NodeResult, NodeState, Status
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.command.machines import dispatch
from orchestrator.controllers.disruption.command.moving import Move, Progress
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.command.stage import RETIRING, Passed, Stage
from orchestrator.controllers.disruption.command.stages import retreat
from orchestrator.controllers.disruption.eviction.successors import next_look
from orchestrator.controllers.disruption.eviction.survey import Survey
from orchestrator.controllers.disruption.nodes import volumes
from orchestrator.controllers.disruption.nodes.lookups import Candidate
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.pods import local_volumes
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.machine_lookup import read_cached, read_live, rejoined
from orchestrator.controllers.disruption.providers.orders import Guard
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import full_name_of

_WAITS_BEFORE_EXPLAINING = 2
_DONE = (NodeState.GONE, NodeState.DRAINED, NodeState.RESTORED)
# What an action does with a candidate that is empty, or whose machine is going. It ends by setting a final state.
HandOn = Callable[[Run, Candidate], None]


def stage(advance: Callable[[Run], Passed | NotYet]) -> Stage:
    """`advance` calls `empty`."""
    return Stage(RETIRING, advance, limit=lambda status: status.drain_timeout, began=_began, undo=retreat.begin)


def _began(status: Status) -> datetime | None:
    return max(filter(None, [status.committed_at, *(each.deleted_at for each in status.nodes)]), default=None)


def remaining(status: Status) -> list[NodeResult]:
    return [each for each in status.with_role("candidate") if each.state not in _DONE]


def empty(run: Run, hand_on: HandOn) -> tuple[NotYet | None, Survey | None]:
    """The survey is of the candidates that had pods to move, if any had."""
    status, survey = run.status, None
    # What a provider has been told to end is out of our hands, and is still followed.
    if any(each.state != NodeState.DELETING for each in remaining(status)) and run.is_frozen():
        return NotYet(str(run.freeze)), None
    if not (waiting := _held_by_provider(run)):
        occupied: list[tuple[NodeResult, Machine]] = []
        run.each(remaining(status), lambda each: occupied.extend(_follow(run, each, hand_on)))
        if occupied or any(each.is_moving for each in status.workloads or []):
            progress = Move(run, occupied).advance()
            run.each(progress.vacated, lambda each: _vacate(run, each, progress, hand_on))
            waiting, survey = _waiting(run, progress), progress.survey
    if waiting := waiting or _going(run):
        # An autoscaler would remove a replacement that is still empty while the drain is slow.
        for replacement in (each for each in status.with_role("replacement") if each.state == NodeState.READY):
            run.guard(read_cached(run.cluster, replacement), replacement)
    return waiting, survey


def _held_by_provider(run: Run) -> NotYet | None:
    """A machine that is to go down is guarded this early so that a missing right shows while its pods are in place."""
    status, held = run.status, []
    if status.does.leaves_drained:
        return None
    guard = Guard.MOVING if status.does.ends_machine else Guard.REBOOTING
    for candidate in (each for each in status.with_role("candidate") if each.state == NodeState.TAINTED):
        launched = (each for each in status.with_role("replacement") if each.replaces == candidate.name)
        for each in (candidate, *(each for each in launched if each.launched_at)):
            if waiting := dispatch.guard(run, each, guard):
                held.append(f"{each.node or each.name} {waiting}")
    return NotYet(held[0] + and_more(len(held))) if held else None


def _follow(run: Run, candidate: NodeResult, hand_on: HandOn) -> list[tuple[NodeResult, Machine]]:
    """Hands on a candidate that has no pods of ours to move. Returns any other, with its machine."""
    cluster, is_ordered = run.cluster, candidate.state == NodeState.DELETING or candidate.is_ending
    is_watched = candidate.state == NodeState.DELETING and not registry.provider_of(candidate).is_external
    if is_watched and not run.is_overdue and read_cached(cluster, candidate).parts:
        return []
    machine = read_live(cluster, candidate)
    if not machine.node and not is_ordered and (node := rejoined(cluster, candidate)):
        # It is the same machine, so whatever runs on it now must be drained too.
        machine, candidate.tolerating = Machine(node, machine.instance), None
        run.identify(machine, candidate)
    # Something else has had its provider end it.
    is_taken = candidate.node_claim and (machine.instance is None or machine.is_deleting)
    if machine.node and not (run.status.does.ends_machine and (is_ordered or is_taken)):
        return [(candidate, machine)]
    hand_on(run, Candidate(candidate, machine, [], []))
    return []


def _vacate(run: Run, candidate: Candidate, progress: Progress, hand_on: HandOn) -> None:
    """Every way of stopping a machine waits for its storage, a drain too, since a reboot of somebody's may follow."""
    result, status, survey = candidate.result, run.status, progress.survey
    attached = [] if status.pod_selector else volumes.still_attached(survey.lookups, candidate.machine)
    if progress.blocker and not status.does.leaves_drained:
        result.state, result.message = NodeState.DRAINING, f"is kept, because {progress.blocker}"
        return
    if attached:
        result.state = NodeState.DRAINING
        result.message = f"is waiting for volume {attached[0]} to detach{and_more(len(attached))}"
        return
    if status.does.ends_machine:
        run.check_not_cancelled(fresh=True)
        left = (each for each in survey.departures if each.node == result.node and pods.is_active(each.pod))
        status.note_destroyed(loss.what for each in left for loss in each.losses)
        if node := candidate.machine.node:
            status.note_destroyed(local_volumes.loss_of(each, node).what for each in survey.doomed_volumes(candidate))
        # Stored first, so that no other worker returns to service a node that a stalled one is about to end.
        result.is_ending = True
        run.save()
    hand_on(run, candidate)


def _waiting(run: Run, progress: Progress) -> NotYet | None:
    emptied = [each for each in remaining(run.status) if each.node not in progress.occupied]
    kept, drain = [each for each in emptied if each.can_return], run.status.drain
    # No watch tells when a volume has detached, or an external provider has ended a machine.
    look_by = next_look(drain.moved_at, run.now()) if drain and kept else None
    if waiting := progress.waiting:
        return replace(waiting, look_by=earliest(waiting.look_by, look_by), topics=()) if emptied else waiting
    return NotYet(describe(kept), look_by, progress.blocker.remedy if progress.blocker else None) if kept else None


def _going(run: Run) -> NotYet | None:
    """A provider does not say what it is waiting for, but a pod that is left may."""
    if not (going := remaining(run.status)):
        return None
    # Most machines are gone before anyone would ask.
    is_slow = run.is_overdue or run.context.waits >= _WAITS_BEFORE_EXPLAINING
    present = pods_on(run.cluster, read_live(run.cluster, going[0])) if is_slow else []
    if left := list(filter(pods.is_workload, present)):
        return NotYet(f"{describe(going)}, and still has pod {full_name_of(left[0])}{and_more(len(left))}")
    return NotYet(describe(going))
