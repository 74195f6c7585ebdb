"""The prepare and wait steps: everything between admission and the commit, all of which can be undone."""

from orchestrator.api.disruption.status import NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.durations import format_duration
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.checks.blockers import can_return
from orchestrator.controllers.disruption.checks.preflight import Preflight, summary
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import capacity, markers, surge
from orchestrator.controllers.disruption.nodes.machines import Machine, Read, pods_on, read_machine
from orchestrator.controllers.disruption.placement import placeholders, workloads
from orchestrator.controllers.disruption.placement.proof import prove
from orchestrator.controllers.disruption.providers.karpenter import launch
from orchestrator.controllers.disruption.rollout import record as rollouts
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import Next, Outcome
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import full_name_of, uid_of
from orchestrator.kube.objects.pods import is_finished


def prepare(scope: Scope) -> Outcome:
    status = scope.status
    scope.check_not_cancelled()
    scope.claim(status.nodes)
    if status.action == "release":
        return scope.enter(Phase.TERMINATING, Reason.COMMITTED, "returning the nodes to service")
    _mark_all(scope, scope.cluster.live)
    if status.wait_for_pods and status.reason == Reason.ADMITTED:
        return scope.enter(Phase.WAITING, Reason.WAITING_FOR_PODS, "candidates are tainted; their pods may finish")
    if not _awaits_replacements(scope):
        return _commit_if_clear(scope)
    if decisions.unlaunched(status) and decisions.is_overdue(status, scope.context.now()):
        if status.message.startswith(launch.NO_ROOM):
            raise TerminalError(Reason.LIMIT_EXCEEDED, status.message)
        raise decisions.timed_out(status, scope.last_error or "no replacement had been launched")
    if no_room := launch.launch_all(scope):
        return scope.hold_on(no_room)
    if status.reason != Reason.ADMITTED:
        scope.save()
        return Next("wait")
    return scope.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, "candidates are tainted and guarded")


def wait(scope: Scope) -> Outcome:
    scope.check_not_cancelled()
    scope.claim(scope.status.nodes)
    if scope.status.reason == Reason.WAITING_FOR_PODS:
        return _await_pods(scope)
    verdict = _look(scope, confirming=False)
    if not isinstance(verdict, NotYet):
        verdict = _look(scope, confirming=True)
    if isinstance(verdict, Ready):
        return _commit_if_clear(scope)
    if isinstance(verdict, NotYet):
        return scope.hold_on(verdict.message, verdict.look_by)
    if verdict.reason == Reason.REPLACEMENT_LOST and launch.try_again(scope):
        return scope.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, f"{verdict}; trying the next choice")
    raise verdict


def _awaits_replacements(scope: Scope) -> bool:
    return bool(scope.status.with_role("replacement")) and not scope.status.terminate_first


def _look(scope: Scope, confirming: bool) -> Ready | NotYet | TerminalError:
    read = scope.cluster.live if confirming else scope.cluster.get
    try:
        _mark_all(scope, read)
    except TerminalError as error:
        return error
    return capacity.look(scope, read, confirming) if _awaits_replacements(scope) else Ready()


def _mark_all(scope: Scope, read: Read) -> None:
    """Also puts back a marker that someone removed."""

    def mark(candidate: NodeResult) -> None:
        machine = scope.read_and_claim(candidate, read)
        if machine.node and not machine.is_deleting:
            node = scope.cluster.edit(NODE, machine.node, lambda current: markers.taint_and_guard(current, scope.id))
            candidate.state = NodeState.TAINTED
            # The guard stops Karpenter only from now on, so look at what the write returned.
            decisions.check_candidate(candidate, Machine(node, machine.claim))

    scope.each(scope.status.with_role("candidate"), mark)


def _await_pods(scope: Scope) -> Outcome:
    status, overdue = scope.status, decisions.is_overdue(scope.status, scope.context.now())
    _mark_all(scope, scope.cluster.live)
    machines = [read_machine(each, scope.cluster.get) for each in status.with_role("candidate")]
    running = [
        pod for each in machines for pod in pods_on(scope.cluster, each, status.wait_for_pods) if not is_finished(pod)
    ]
    if not running:
        status.clock_started_at = scope.context.now()
        return scope.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, "the pods have finished")
    message = f"pod {full_name_of(running[0])} is still running" + and_more(len(running))
    if overdue:
        waited = format_duration(status.wait_for_pods_timeout or decisions.PODS_TIMEOUT)
        raise TerminalError(Reason.TIMEOUT, f"{message} after {waited}")
    return scope.hold_on(message)


def _commit_if_clear(scope: Scope) -> Outcome:
    """What blocks now may pass, as a PDB at zero often does, so it is waited out until the deadline."""
    status, overdue = scope.status, decisions.is_overdue(scope.status, scope.context.now())
    preflight = Preflight.for_commit(scope.context, scope.cluster, status)
    scope.note_overridden(preflight.blockers)
    if _proves_first(status):
        # A pod that a surge is moving has a new pod for its placeholder.
        surging = {uid_of(move.pod) for move in preflight.moves} if status.reason == Reason.SURGING else set()
        needs = [each for each in preflight.needs if each.uid not in surging]
        verdict = prove(scope, preflight.lookups, preflight.candidates, needs)
        if isinstance(verdict, NotYet):
            return scope.hold_on(verdict.message, verdict.look_by)
        if isinstance(verdict, TerminalError):
            return _retry_larger(scope, preflight, verdict)
    if preflight.moves and not preflight.standing:
        return _surge(scope, preflight, overdue)
    if standing := preflight.standing or scope.reserve(preflight.quotas):
        if overdue:
            raise TerminalError(standing[0].reason, f"blocked until its timeout: {summary(standing)}")
        return scope.hold_on(f"not committing: {summary(standing)}")

    if status.rollout:
        # The rollout's own pass passes its end on, but may not have run yet.
        rollout = scope.cluster.live(rollouts.NODE_ROLLOUT, status.rollout)
        if rollout and rollouts.is_called_off(rollout):
            raise TerminalError(Reason.CANCELLED, f"cancelled because rollout {status.rollout} is stopping")
    scope.check_not_cancelled(fresh=True)
    scope.claim(status.nodes)
    _note_what_is_there(scope, preflight)
    facts = ["replacements are ready"] * _awaits_replacements(scope)
    if status.proof and status.proof.pods:
        facts.append(
            "its one pod has a place" if status.proof.pods == 1 else f"all {status.proof.pods} pods have a place"
        )
    verb = "draining" if status.action == "drain" else "deleting"
    why = " and ".join(facts) or "nothing to wait for"
    return scope.enter(Phase.TERMINATING, Reason.COMMITTED, f"{why}; {verb} the candidates")


def _proves_first(status: Status) -> bool:
    """Capacity that comes after the commit cannot be proved. The caller may still ask for a place on other nodes."""
    return status.checks_placement and (bool(status.placement) or not status.terminate_first)


def _retry_larger(scope: Scope, preflight: Preflight, refusal: TerminalError) -> Outcome:
    status = scope.status
    if refusal.reason != Reason.NO_PLACE or not _awaits_replacements(scope):
        raise refusal
    if decisions.is_overdue(status, scope.context.now()) or not launch.try_larger(
        scope, preflight.lookups, preflight.candidates
    ):
        raise refusal
    placeholders.remove_all(scope.cluster, scope.id)
    status.proof = None
    return scope.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, f"{refusal}; trying another instance type")


def _note_what_is_there(scope: Scope, preflight: Preflight) -> None:
    """What the steps after the commit need to know of the candidates as they were."""
    status = scope.status
    surged = [each for each in status.workloads or [] if f"{each.namespace}/{each.deployment}" in (status.surged or [])]
    leaving = [pod for each in preflight.candidates for pod in each.affected]
    status.workloads = [*surged, *workloads.of(preflight.lookups, leaving, status.checks_placement)] or None
    if len(status.workloads or []) >= workloads.MOST_WORKLOADS:
        scope.note_unproved(f"only the first {workloads.MOST_WORKLOADS} owners are followed until their pods are back")
    if status.proof:
        status.proof.pods = len(preflight.needs)
    elif status.checks_placement and preflight.needs:
        scope.note_unproved("with terminateFirst, pods are seen to have a place only after the candidates are gone")
    for candidate in preflight.candidates:
        candidate.result.tolerating = [uid_of(pod) for pod in candidate.pods if can_return(pod, scope.id)]
        for replacement in status.nodes if status.terminate_first else []:
            if replacement.replaces == candidate.result.name:
                replacement.shape = launch.shape_for(preflight.lookups, candidate)


def _surge(scope: Scope, preflight: Preflight, overdue: bool) -> Outcome:
    """A move is over when its Deployment removes the old pod, which it does once the new one is available."""
    status, moves = scope.status, preflight.moves
    if status.reason != Reason.SURGING:
        status.workloads = workloads.of(preflight.lookups, [move.pod for move in moves], follows=False)
        status.clock_started_at = scope.context.now()
        return scope.enter(Phase.WAITING, Reason.SURGING, "moving single-replica Deployments, new pod first")
    message = f"Deployment {full_name_of(moves[0].deployment)} has no new pod Ready" + and_more(len(moves))
    if overdue:
        raise decisions.timed_out(status, message)
    scope.each(moves, lambda move: surge.restart(scope, move))
    return scope.hold_on(message)
