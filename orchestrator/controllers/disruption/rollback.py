"""The rollback step. It is repeated until it is complete, and the claims are released last."""

from orchestrator.api.status import NodeResult, NodeState, Phase, Reason
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.launch import remove_if_empty
from orchestrator.controllers.disruption.machines import read_machine
from orchestrator.engine.outcomes import Outcome

_SETTLED = (NodeState.RESTORED, NodeState.GONE, NodeState.REMOVED, NodeState.KEPT, NodeState.SUPERSEDED)


def rollback(case: Case) -> Outcome:
    status = case.status
    case.each([node for node in status.nodes if node.state not in _SETTLED], lambda node: _undo(case, node))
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
    else:
        outcome = NodeState.KEPT, "stays, since workloads run on it"
    case.unmark(machine)
    machine.identify(node)
    node.state, node.message = outcome
