"""The terminate step. The command is committed, so it only goes forward."""

from orchestrator.api.durations import format_duration
from orchestrator.api.status import NodeResult, NodeState, Phase, Reason
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.machines import read_machine
from orchestrator.engine.outcomes import Outcome, Wait
from orchestrator.kube.karpenter import NODE_CLAIM


def terminate(case: Case) -> Outcome:
    status, cluster = case.status, case.cluster
    overdue = decisions.is_overdue(status, case.turn.now())
    case.each(_remaining(case), lambda candidate: _retire(case, candidate, confirm=overdue))
    remaining = _remaining(case)
    if not remaining:
        gone = ", ".join(candidate.name for candidate in status.with_role("candidate")[:3])
        more = len(status.with_role("candidate")) - 3
        return _finish(case, Phase.SUCCEEDED, Reason.COMPLETED, f"retired {gone}" + (f" and {more} more" * (more > 0)))
    if overdue and decisions.is_overdue(status, case.turn.now()):
        return give_up(case, decisions.describe(remaining))
    # Karpenter would remove a replacement that is still empty while the drain is slow.
    case.each(status.with_role("replacement"), lambda each: case.guard(read_machine(each, cluster.get)))
    status.message = decisions.describe(remaining)
    case.save()
    return Wait(until=decisions.deadline(status))


def give_up(case: Case, cause: str) -> Outcome:
    waited = format_duration(case.status.drain_timeout)
    message = f"stuck after the commit for {waited}: {cause}. Nothing was rolled back, and replacements stay"
    return _finish(case, Phase.FAILED, Reason.STUCK_AFTER_COMMIT, message)


def _remaining(case: Case) -> list[NodeResult]:
    return [each for each in case.status.with_role("candidate") if each.state != NodeState.GONE]


def _retire(case: Case, candidate: NodeResult, confirm: bool) -> None:
    cluster = case.cluster
    deleting = candidate.state == NodeState.DELETING
    if deleting and not confirm and read_machine(candidate, cluster.get).parts:
        return
    machine = read_machine(candidate, cluster.live)
    if not deleting and machine.claim and cluster.delete(NODE_CLAIM, machine.claim):
        candidate.deleted_at = case.turn.now()
        for kind, obj in machine.parts:
            text = f"Deleted by command {case.id}: {decisions.disruption_reason(case.status)}"
            cluster.announce(kind, obj, "DisruptionTerminating", text)
    if machine.parts and (candidate.deleted_at or machine.is_deleting):
        candidate.state, candidate.message = NodeState.DELETING, "is being drained and deleted"
    else:
        candidate.state = NodeState.GONE
        candidate.message = "is gone" if candidate.deleted_at else "was already gone"


def _finish(case: Case, phase: Phase, reason: Reason, message: str) -> Outcome:
    case.each(case.status.nodes, lambda each: case.unmark(read_machine(each, case.cluster.live)))
    return case.enter(phase, reason, message)
