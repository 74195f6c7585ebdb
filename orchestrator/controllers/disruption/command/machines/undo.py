"""Returns candidates to service, and removes the machines that a command has had made and that are empty."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines import removal
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.waiting import NotYet, describe

_NOTICE = timedelta(seconds=2)
_BINDING = timedelta(milliseconds=500)
_SETTLED = (NodeState.RESTORED, NodeState.GONE, NodeState.REMOVED, NodeState.KEPT, NodeState.SUPERSEDED)


def undo(run: Run, nodes: Sequence[NodeResult]) -> NotYet | None:
    """Returns None once all is undone."""
    run.each([node for node in nodes if node.state not in _SETTLED], partial(restore, run))
    now = run.now()
    if unsettled := [node for node in nodes if node.state not in _SETTLED]:
        return NotYet(
            describe(unsettled), now + _BINDING if any(each.message == removal.CLOSED for each in unsettled) else None
        )
    # A static pool that is lowered before its provider has seen our delete would choose a node of its own to remove.
    noticed_at = max((each.deleted_at + _NOTICE for each in nodes if each.deleted_at), default=None)
    if run.status.raised_pools and noticed_at and now < noticed_at:
        return NotYet("waiting for its provider to see that a replacement is deleted", noticed_at)
    return None


def restore(run: Run, node: NodeResult) -> None:
    """Returns a candidate to service, or removes a machine of ours if it is empty."""
    state, message = removal.remove(run, node) if node.replaces else _standing(run, node)
    if state is NodeState.KEPT and gating.keep_closed(run, node, read_live(run.cluster, node)):
        message = "stays cordoned, since it has not passed its gates"
    if state is not NodeState.DELETING:
        run.unmark(read_live(run.cluster, node))
    node.state, node.message = state, message


def _standing(run: Run, node: NodeResult) -> tuple[NodeState, str]:
    """Of a machine that was there without us."""
    identify(machine := read_live(run.cluster, node), node)
    if not machine.parts or machine.is_deleting:
        return NodeState.GONE, "is being deleted" if machine.parts else "does not exist"
    if node.role == "candidate":
        return NodeState.RESTORED, "is back in service" if run.status.does.empties else "stays drained"
    return NodeState.KEPT, "stays, since we did not make it"
