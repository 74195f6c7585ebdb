"""The rollback step. It is repeated until it is complete, and the claims are released last."""

from datetime import timedelta

from orchestrator.api.status import NodeResult, NodeState, Phase, Reason
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.launch import remove_if_empty, restore_pools
from orchestrator.controllers.disruption.machines import read_machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.engine.outcomes import Outcome, Wait

_NOTICE = timedelta(seconds=2)
_SETTLED = (NodeState.RESTORED, NodeState.GONE, NodeState.REMOVED, NodeState.KEPT, NodeState.SUPERSEDED)


def rollback(case: Case) -> Outcome:
    status = case.status
    if status.proof:
        placeholders.remove_all(case.cluster, case.id)
    case.each([node for node in status.nodes if node.state not in _SETTLED], lambda node: _undo(case, node))
    # A static pool that is lowered before Karpenter has seen our delete would choose a node of its own to remove.
    noticed_at = max((each.deleted_at + _NOTICE for each in status.nodes if each.deleted_at), default=None)
    if status.raised_pools and noticed_at and case.turn.now() < noticed_at:
        case.save()
        return Wait(until=noticed_at)
    restore_pools(case)
    phase = Phase.CANCELLED if status.reason == Reason.CANCELLED else Phase.FAILED
    return case.enter(phase, status.reason, f"{status.message}; rolled back")


def _undo(case: Case, node: NodeResult) -> None:
    machine = read_machine(node, case.cluster.live)
    if not machine.parts:
        outcome = NodeState.GONE, "does not exist"
    elif machine.is_deleting:
        outcome = NodeState.GONE, "is being deleted"
    elif node.role == "candidate":
        outcome = NodeState.RESTORED, "is back in service"
    elif not node.replaces:
        outcome = NodeState.KEPT, "stays, since we did not make it"
    elif remove_if_empty(case, machine):
        outcome = NodeState.REMOVED, "was empty, and is deleted"
        node.deleted_at = case.turn.now() if case.status.raised_pools else None
    else:
        outcome = NodeState.KEPT, "stays, since workloads run on it"
    case.unmark(machine)
    machine.identify(node)
    node.state, node.message = outcome
