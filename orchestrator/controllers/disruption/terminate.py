"""The terminate step. The command is committed, so it only goes forward."""

from datetime import datetime
from functools import partial

from orchestrator.api.durations import format_duration
from orchestrator.api.status import NodeResult, NodeState, Phase, Reason, Status
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption import (
    blockers,
    capacity,
    decisions,
    drain,
    launch,
    markers,
    volumes,
    workloads,
)
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.decisions import NotYet, Ready
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.machines import Machine, pods_on, read_machine
from orchestrator.controllers.disruption.placement import moving, placeholders
from orchestrator.controllers.disruption.placement.placer import PATIENCE
from orchestrator.controllers.disruption.survey import Survey
from orchestrator.engine.outcomes import Next, Outcome, earliest
from orchestrator.kube.fanout import attempt_all
from orchestrator.kube.karpenter import NODE_CLAIM, provider_id_of
from orchestrator.kube.objects import NODE, boot_id_of, full_name_of
from orchestrator.kube.pods import is_workload

_DONE = {"delete": "retired", "drain": "drained"}
_WAITS_BEFORE_EXPLAINING = 2
_EVICTIONS_NAMED = 5


def terminate(case: Case) -> Outcome:
    status = case.status
    if status.reason == Reason.WAITING_FOR_CAPACITY:
        return _await_capacity(case)
    if status.action == "drain" and (why := case.cancellation()):
        return _finish(case, Phase.CANCELLED, Reason.CANCELLED, f"{why}. {_aftermath(status)}")
    overdue = decisions.is_overdue(status, case.turn.now())
    if status.proof and status.proof.pods and not status.proof.moved_at:
        verdict = moving.move(case, status.proof)
        if isinstance(verdict, Halt):
            return _finish(case, Phase.FAILED, verdict.reason, f"after the commit, {verdict}. {_aftermath(status)}")
        if isinstance(verdict, NotYet):
            return give_up(case, verdict.message) if overdue else _hold_on(case, verdict.message, verdict.look_by)
        status.proof.moved_at = case.turn.now()
        case.save()
    case.each(_remaining(case), lambda candidate: _advance(case, candidate, confirm=overdue))
    remaining = _remaining(case)
    if not remaining and status.terminate_first:
        status.clock_started_at = case.turn.now()
        return case.enter(Phase.TERMINATING, Reason.WAITING_FOR_CAPACITY, "the candidates are gone; replacing them")
    if not remaining:
        return _succeed(case)
    if overdue and decisions.is_overdue(status, case.turn.now()):
        return give_up(case, decisions.describe(remaining) + _holding(case, remaining[0]))
    # Most machines are gone before anyone would ask.
    is_slow = case.turn.position.waits >= _WAITS_BEFORE_EXPLAINING
    return _hold_on(case, decisions.describe(remaining) + (_holding(case, remaining[0]) if is_slow else ""))


def _hold_on(case: Case, message: str, look_by: datetime | None = None) -> Outcome:
    # Karpenter would remove a replacement that is still empty while the drain is slow.
    for replacement in [] if case.status.terminate_first else case.status.with_role("replacement"):
        case.guard(read_machine(replacement, case.cluster.get))
    return case.hold_on(message, earliest(look_by, decisions.deadline(case.status)))


def give_up(case: Case, cause: str) -> Outcome:
    status = case.status
    if status.reason == Reason.WAITING_FOR_CAPACITY:
        return _lack_capacity(case, Reason.CAPACITY_NOT_RESTORED, cause)
    waited = format_duration(status.drain_timeout)
    message = f"stuck after the commit for {waited}: {cause.rstrip('.')}. {_aftermath(status)}"
    return _finish(case, Phase.FAILED, Reason.STUCK_AFTER_COMMIT, message)


def _aftermath(status: Status) -> str:
    candidates = status.with_role("candidate")
    if status.action != "drain" and all(each.state in (NodeState.DELETING, NodeState.GONE) for each in candidates):
        return "Nothing was rolled back, and replacements stay"
    evicted = [name for each in candidates for name in each.evicted or []]
    named = f" ({', '.join(evicted[:_EVICTIONS_NAMED])}{', ...' * (len(evicted) > _EVICTIONS_NAMED)})" * bool(evicted)
    return f"Pods already evicted: {len(evicted)}{named}. Our cordon is lifted from nodes that are not drained"


def _holding(case: Case, candidate: NodeResult) -> str:
    """Karpenter does not say what its drain is waiting for, but the pods that are left do."""
    if candidate.state != NodeState.DELETING:
        return ""
    left = list(filter(is_workload, pods_on(case.cluster, read_machine(candidate, case.cluster.live))))
    survey, now = Survey(case.cluster, case.status), case.turn.now()
    held = [
        blocker
        for pod in left
        if (blocker := blockers.guard_blocker(pod, now) or blockers.pdb_blocker(pod, survey.pdbs_beside(pod)))
    ]
    if held:
        return f", but {held[0].message}{and_more(len(held))}"
    return f", and still has pod {full_name_of(left[0])}{and_more(len(left))}" if left else ""


def _remaining(case: Case) -> list[NodeResult]:
    done = (NodeState.GONE, NodeState.DRAINED, NodeState.RESTORED)
    return [each for each in case.status.with_role("candidate") if each.state not in done]


def _advance(case: Case, candidate: NodeResult, confirm: bool) -> None:
    cluster, action = case.cluster, case.status.action
    if candidate.state == NodeState.DELETING and not confirm and read_machine(candidate, cluster.get).parts:
        return
    machine = read_machine(candidate, cluster.live)
    if action == "release" and machine.node:
        node = cluster.edit(NODE, machine.node, markers.release)
        cordoned = node and node["spec"].get("unschedulable")
        candidate.state = NodeState.RESTORED
        candidate.message = "keeps a cordon that is not ours" if cordoned else "is back in service"
    elif action == "drain" and machine.node:
        remaining = drain.drain(case, candidate, machine)
        if not remaining.pods and (node := read_machine(candidate, cluster.live).node):
            cluster.edit(NODE, node, lambda current: markers.leave_drained(current, case.id))
            candidate.state, candidate.message = NodeState.DRAINED, "is drained and cordoned"
            if candidate.returned:
                candidate.message += f", but for pod {candidate.returned}, which came back past the cordon"
            candidate.boot_id = boot_id_of(node)
    elif action != "delete":
        candidate.state, candidate.message = NodeState.GONE, "was already gone"
    elif candidate.node_claim or candidate.state == NodeState.DELETING or _is_vacated(case, candidate, machine):
        _delete(case, candidate, machine)


def _is_vacated(case: Case, candidate: NodeResult, machine: Machine) -> bool:
    """Drains a plain node, and says whether its Node may be deleted."""
    remaining, survey = drain.drain(case, candidate, machine), Survey(case.cluster, case.status)
    if remaining.pods:
        return False
    unreachable = machine.node and blockers.unreachable_blocker(machine.node)
    if unreachable and not case.status.overrides(unreachable.check):
        why = f"is not deleted, because {unreachable.message}"
    elif not case.status.overrides("pdb") and (overdrawn := drain.overdrawn_budget(survey, remaining.returned)):
        why = overdrawn
    elif attached := volumes.still_attached(survey, machine):
        why = f"is waiting for volume {attached[0]} to detach{and_more(len(attached))}"
    else:
        return True
    candidate.state, candidate.message = NodeState.DRAINING, why
    return False


def _delete(case: Case, candidate: NodeResult, machine: Machine) -> None:
    kind, target = (NODE_CLAIM, machine.claim) if candidate.node_claim else (NODE, machine.node)
    if candidate.state != NodeState.DELETING and target and case.cluster.delete(kind, target):
        candidate.deleted_at = case.turn.now()
        for part_kind, part in machine.parts:
            text = f"Deleted by command {case.id}: {decisions.disruption_reason(case.status)}"
            case.cluster.announce(part_kind, part, "DisruptionTerminating", text)
    if machine.parts and (candidate.deleted_at or machine.is_deleting):
        candidate.state, candidate.message = NodeState.DELETING, "is being drained and deleted"
    else:
        candidate.state = NodeState.GONE
        candidate.message = "is gone" if candidate.deleted_at else "was already gone"
        if candidate.returned:
            candidate.message += f", and with it pod {candidate.returned}, which had come back past the cordon"
        if machine.node:
            # A namesake NodeClaim may own it by now, and would be deleted with it.
            candidate.message = "lost its NodeClaim to something else; its Node is left alone"


def _await_capacity(case: Case) -> Outcome:
    # A machine that is imaged anew comes back under its old name and provider ID, as its own replacement.
    case.commands.unclaim(case.turn, case.status.with_role("candidate"))
    overdue = decisions.is_overdue(case.status, case.turn.now())
    capacity.adopt_karpenters(case)
    try:
        if no_room := launch.launch_all(case):
            return give_up(case, no_room) if overdue else case.hold_on(no_room)
    except Halt as halt:
        return _lack_capacity(case, halt.reason, str(halt))
    verdict = capacity.look(case, case.cluster.get, confirming=False)
    if not isinstance(verdict, NotYet):
        verdict = capacity.look(case, case.cluster.live, confirming=True)
    if isinstance(verdict, Ready):
        return _succeed(case)
    if isinstance(verdict, NotYet):
        return case.hold_on(verdict.message, verdict.look_by)
    if verdict.reason == Reason.EXPECTATION_NOT_MET:
        return _lack_capacity(case, verdict.reason, str(verdict))
    if decisions.is_overdue(case.status, case.turn.now()):
        return give_up(case, str(verdict))
    if launch.try_again(case):
        case.save()
        return Next("terminate")
    return case.hold_on(f"waiting for capacity to return: {verdict}")


def _lack_capacity(case: Case, reason: str, cause: str) -> Outcome:
    """A machine that is starting may still be of use. A claim with no machine only holds Karpenter up."""
    for replacement in case.status.with_role("replacement"):
        machine = read_machine(replacement, case.cluster.live)
        if replacement.replaces and machine.claim and not provider_id_of(machine.claim):
            launch.remove_if_empty(case, machine)
            replacement.state, replacement.message = NodeState.REMOVED, "never launched, and is deleted"
    return _finish(case, Phase.FAILED, reason, f"the candidates are gone and not replaced: {cause}")


def _succeed(case: Case) -> Outcome:
    """Unless a pod that could move only once the candidates had gone is still without a node."""
    status, now = case.status, case.turn.now()
    candidates, verb = status.with_role("candidate"), _DONE.get(status.action)
    message = f"{verb} {candidates[0].name}{and_more(len(candidates))}" if verb else decisions.describe(candidates)
    if short := workloads.shortfalls(case, Survey(case.cluster, status)):
        first = min(short, key=lambda each: each.workload.short_at or now)
        since, message = first.workload.short_at or now, f"{message}, but {first.message}{and_more(len(short))}"
        if now >= since + max(status.timeout, PATIENCE):
            return _finish(case, Phase.FAILED, Reason.NO_PLACE, message)
        return case.hold_on(message, workloads.next_look(short, status, now))
    return _finish(case, Phase.SUCCEEDED, Reason.COMPLETED, message)


def _finish(case: Case, phase: Phase, reason: str, message: str) -> Outcome:
    status, cluster = case.status, case.cluster

    def unmark(node: NodeResult) -> None:
        case.unmark(read_machine(node, cluster.live))

    tasks = [partial(unmark, each) for each in status.nodes]
    if status.workloads:
        tasks.append(partial(workloads.count_ready, Survey(cluster, status), status))
    if status.proof:
        tasks.append(partial(placeholders.remove_all, cluster, case.id))
    if status.raised_pools:
        tasks.append(partial(launch.restore_pools, case))
    case.commands.count_replacements([case.status])
    # Not in slices: the ending is not stored yet, so the next pass would put back what this one had removed.
    error = attempt_all(tasks)
    # For the same reason, a node that goes on refusing is left to the cleanup step.
    if error and not (case.turn.position.failures and str(error) == case.last_error):
        raise error
    return case.enter(phase, reason, message)
