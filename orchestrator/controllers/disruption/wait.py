"""The prepare and wait steps: everything between admission and the commit, all of which can be undone."""

from orchestrator.api.durations import format_duration
from orchestrator.api.status import NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import capacity, decisions, launch, markers, surge, workloads
from orchestrator.controllers.disruption.blockers import can_return
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.machines import Machine, Read, pods_on, read_machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.placement.proof import prove
from orchestrator.controllers.disruption.review import Review, summary
from orchestrator.controllers.disruption.rollout import record as rollouts
from orchestrator.engine.outcomes import Next, Outcome
from orchestrator.kube.objects import NODE, full_name_of, uid_of
from orchestrator.kube.pods import is_finished


def prepare(case: Case) -> Outcome:
    status = case.status
    case.check_not_cancelled()
    case.claim(status.nodes)
    if status.action == "release":
        return case.enter(Phase.TERMINATING, Reason.COMMITTED, "returning the nodes to service")
    _mark_all(case, case.cluster.live)
    if status.wait_for_pods and status.reason == Reason.ADMITTED:
        return case.enter(Phase.WAITING, Reason.WAITING_FOR_PODS, "candidates are tainted; their pods may finish")
    if not _awaits_replacements(case):
        return _commit_if_clear(case)
    if decisions.unlaunched(status) and decisions.is_overdue(status, case.turn.now()):
        if status.message.startswith(launch.NO_ROOM):
            raise Halt(Reason.LIMIT_EXCEEDED, status.message)
        raise decisions.timed_out(status, case.last_error or "no replacement had been launched")
    if no_room := launch.launch_all(case):
        return case.hold_on(no_room)
    if status.reason != Reason.ADMITTED:
        case.save()
        return Next("wait")
    return case.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, "candidates are tainted and guarded")


def wait(case: Case) -> Outcome:
    case.check_not_cancelled()
    case.claim(case.status.nodes)
    if case.status.reason == Reason.WAITING_FOR_PODS:
        return _await_pods(case)
    verdict = _look(case, confirming=False)
    if not isinstance(verdict, NotYet):
        verdict = _look(case, confirming=True)
    if isinstance(verdict, Ready):
        return _commit_if_clear(case)
    if isinstance(verdict, NotYet):
        return case.hold_on(verdict.message, verdict.look_by)
    if verdict.reason == Reason.REPLACEMENT_LOST and launch.try_again(case):
        return case.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, f"{verdict}; trying the next choice")
    raise verdict


def _awaits_replacements(case: Case) -> bool:
    return bool(case.status.with_role("replacement")) and not case.status.terminate_first


def _look(case: Case, confirming: bool) -> Ready | NotYet | Halt:
    read = case.cluster.live if confirming else case.cluster.get
    try:
        _mark_all(case, read)
    except Halt as halt:
        return halt
    return capacity.look(case, read, confirming) if _awaits_replacements(case) else Ready()


def _mark_all(case: Case, read: Read) -> None:
    """Also puts back a marker that someone removed."""

    def mark(candidate: NodeResult) -> None:
        machine = case.read_and_claim(candidate, read)
        if machine.node and not machine.is_deleting:
            node = case.cluster.edit(NODE, machine.node, lambda current: markers.taint_and_guard(current, case.id))
            candidate.state = NodeState.TAINTED
            # The guard stops Karpenter only from now on, so look at what the write returned.
            decisions.check_candidate(candidate, Machine(node, machine.claim))

    case.each(case.status.with_role("candidate"), mark)


def _await_pods(case: Case) -> Outcome:
    status, overdue = case.status, decisions.is_overdue(case.status, case.turn.now())
    _mark_all(case, case.cluster.live)
    machines = [read_machine(each, case.cluster.get) for each in status.with_role("candidate")]
    running = [
        pod for each in machines for pod in pods_on(case.cluster, each, status.wait_for_pods) if not is_finished(pod)
    ]
    if not running:
        status.clock_started_at = case.turn.now()
        return case.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, "the pods have finished")
    message = f"pod {full_name_of(running[0])} is still running" + and_more(len(running))
    if overdue:
        waited = format_duration(status.wait_for_pods_timeout or decisions.PODS_TIMEOUT)
        raise Halt(Reason.TIMEOUT, f"{message} after {waited}")
    return case.hold_on(message)


def _commit_if_clear(case: Case) -> Outcome:
    """What blocks now may pass, as a PDB at zero often does, so it is waited out until the deadline."""
    status, overdue = case.status, decisions.is_overdue(case.status, case.turn.now())
    review = Review.for_commit(case.turn, case.cluster, status)
    case.note_overridden(review.blockers)
    if _proves_first(status):
        # A pod that a surge is moving has a new pod for its placeholder.
        surging = {uid_of(move.pod) for move in review.moves} if status.reason == Reason.SURGING else set()
        needs = [each for each in review.needs if each.uid not in surging]
        verdict = prove(case, review.survey, review.subjects, needs)
        if isinstance(verdict, NotYet):
            return case.hold_on(verdict.message, verdict.look_by)
        if isinstance(verdict, Halt):
            return _retry_larger(case, review, verdict)
    if review.moves and not review.standing:
        return _surge(case, review, overdue)
    if standing := review.standing or case.reserve(review.quotas):
        if overdue:
            raise Halt(standing[0].reason, f"blocked until its timeout: {summary(standing)}")
        return case.hold_on(f"not committing: {summary(standing)}")

    if status.rollout:
        # The rollout's own pass passes its end on, but may not have run yet.
        rollout = case.cluster.live(rollouts.NODE_ROLLOUT, status.rollout)
        if rollout and rollouts.is_called_off(rollout):
            raise Halt(Reason.CANCELLED, f"cancelled because rollout {status.rollout} is stopping")
    case.check_not_cancelled(fresh=True)
    case.claim(status.nodes)
    _note_what_is_there(case, review)
    facts = ["replacements are ready"] * _awaits_replacements(case)
    if status.proof and status.proof.pods:
        facts.append(
            "its one pod has a place" if status.proof.pods == 1 else f"all {status.proof.pods} pods have a place"
        )
    verb = "draining" if status.action == "drain" else "deleting"
    why = " and ".join(facts) or "nothing to wait for"
    return case.enter(Phase.TERMINATING, Reason.COMMITTED, f"{why}; {verb} the candidates")


def _proves_first(status: Status) -> bool:
    """Capacity that comes after the commit cannot be proved. The caller may still ask for a place on other nodes."""
    return status.checks_placement and (bool(status.placement) or not status.terminate_first)


def _retry_larger(case: Case, review: Review, refusal: Halt) -> Outcome:
    status = case.status
    if refusal.reason != Reason.NO_PLACE or not _awaits_replacements(case):
        raise refusal
    if decisions.is_overdue(status, case.turn.now()) or not launch.try_larger(case, review.survey, review.subjects):
        raise refusal
    placeholders.remove_all(case.cluster, case.id)
    status.proof = None
    return case.enter(Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS, f"{refusal}; trying another instance type")


def _note_what_is_there(case: Case, review: Review) -> None:
    """What the steps after the commit need to know of the candidates as they were."""
    status = case.status
    surged = [each for each in status.workloads or [] if f"{each.namespace}/{each.deployment}" in (status.surged or [])]
    leaving = [pod for each in review.subjects for pod in each.affected]
    status.workloads = [*surged, *workloads.of(review.survey, leaving, status.checks_placement)] or None
    if len(status.workloads or []) >= workloads.MOST_WORKLOADS:
        case.note_unproved(f"only the first {workloads.MOST_WORKLOADS} owners are followed until their pods are back")
    if status.proof:
        status.proof.pods = len(review.needs)
    elif status.checks_placement and review.needs:
        case.note_unproved("with terminateFirst, pods are seen to have a place only after the candidates are gone")
    for subject in review.subjects:
        subject.result.tolerating = [uid_of(pod) for pod in subject.pods if can_return(pod, case.id)]
        for replacement in status.nodes if status.terminate_first else []:
            if replacement.replaces == subject.result.name:
                replacement.shape = launch.shape_for(review.survey, subject)


def _surge(case: Case, review: Review, overdue: bool) -> Outcome:
    """A move is over when its Deployment removes the old pod, which it does once the new one is available."""
    status, moves = case.status, review.moves
    if status.reason != Reason.SURGING:
        status.workloads = workloads.of(review.survey, [move.pod for move in moves], follows=False)
        status.clock_started_at = case.turn.now()
        return case.enter(Phase.WAITING, Reason.SURGING, "moving single-replica Deployments, new pod first")
    message = f"Deployment {full_name_of(moves[0].deployment)} has no new pod Ready" + and_more(len(moves))
    if overdue:
        raise decisions.timed_out(status, message)
    case.each(moves, lambda move: surge.restart(case, move))
    return case.hold_on(message)
