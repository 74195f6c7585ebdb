"""Returns candidates to service, and removes the machines that a command has had made and that are empty."""

from collections.abc import Sequence
from datetime import timedelta

from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.command import gating
from orchestrator.controllers.disruption.command.machines.removal import (
    await_stopping,
    remove_external,
    remove_if_empty,
    tenants_of,
)
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.waiting import NotYet, describe
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.nodes import is_cordoned

_NOTICE = timedelta(seconds=2)
_BINDING = timedelta(milliseconds=500)
_SETTLED = (NodeState.RESTORED, NodeState.GONE, NodeState.REMOVED, NodeState.KEPT, NodeState.SUPERSEDED)
_IN_USE = "stays, since workloads run on it"


def undo(run: Run, nodes: Sequence[NodeResult]) -> NotYet | None:
    """Returns None once all is undone."""
    closed: list[NodeResult] = []

    def undo_one(node: NodeResult) -> None:
        if node.replaces and _close_if_empty(run, node):
            closed.append(node)
        else:
            restore(run, node)

    run.each([node for node in nodes if node.state not in _SETTLED], undo_one)
    now = run.now()
    if unsettled := [node for node in nodes if node.state not in _SETTLED]:
        return NotYet(describe(unsettled), now + _BINDING if closed else None)
    # A static pool that is lowered before its provider has seen our delete would choose a node of its own to remove.
    noticed_at = max((each.deleted_at + _NOTICE for each in nodes if each.deleted_at), default=None)
    if run.status.raised_pools and noticed_at and now < noticed_at:
        return NotYet("waiting for its provider to see that a replacement is deleted", noticed_at)
    return None


def _close_if_empty(run: Run, replacement: NodeResult) -> bool:
    """Returns whether it did. The scheduler may just be sending a pod there, which the next look will find."""
    machine = read_live(run.cluster, replacement)
    if not machine.node or not machine.is_ready or machine.is_deleting or is_cordoned(machine.node):
        return False
    if tenants_of(run, machine):
        return False
    run.mark(machine.node, markers.cordon)
    replacement.message = "is empty, and cordoned for its removal"
    return True


def restore(run: Run, node: NodeResult) -> None:
    """Returns a candidate to service, or removes a machine of ours if it is empty."""
    if node.replaces and registry.provider_of(node).is_external:
        _undo_external(run, node)
        return
    machine = read_live(run.cluster, node)
    if not machine.parts:
        outcome = NodeState.GONE, "does not exist"
    elif machine.is_deleting:
        outcome = NodeState.GONE, "is being deleted"
    elif node.role == "candidate" and not run.status.does.empties:
        outcome = NodeState.RESTORED, "stays drained"
    elif node.role == "candidate":
        outcome = NodeState.RESTORED, "is back in service"
    elif not node.replaces:
        outcome = NodeState.KEPT, "stays, since we did not make it"
    elif (stopping := await_stopping(run, machine)) and not run.is_out_of_patience():
        node.message = stopping
        return
    elif remove_if_empty(run, machine):
        outcome = NodeState.REMOVED, "was empty, and is deleted"
        node.deleted_at = run.now() if run.status.raised_pools else None
    else:
        outcome = NodeState.KEPT, _IN_USE
    identify(machine, node)
    if outcome[0] is NodeState.KEPT and gating.keep_closed(run, node, machine):
        outcome = NodeState.KEPT, "stays cordoned, since it has not passed its gates"
        machine = read_live(run.cluster, node)
    # One that is going stays cordoned, or a pod could land on it yet.
    if outcome[0] is NodeState.REMOVED:
        run.mark(machine.node, markers.leave_drained)
    run.unmark(machine)
    node.state, node.message = outcome


def _undo_external(run: Run, result: NodeResult) -> None:
    status = run.status
    # No refill is due while its candidate is there, so whatever the group has added is somebody else's.
    if not status.grows and not result.machine_id and candidate_of(status, result).state != NodeState.GONE:
        result.state, result.message = NodeState.GONE, "was never launched"
        return
    try:
        removal = remove_external(run, result)
    except (TerminalError, KubeError) as error:
        if isinstance(error, KubeError) and not run.is_out_of_patience():
            raise
        _leave(run, result, str(error))
        return
    if removal.waiting and run.is_out_of_patience():
        _leave(run, result, f"it {removal.waiting}")
    elif removal.waiting:
        result.state, result.message = NodeState.DELETING, removal.waiting
    elif removal.is_kept:
        gating.keep_closed(run, result, read_live(run.cluster, result))
        run.unmark(read_live(run.cluster, result))
        result.state, result.message = NodeState.KEPT, _IN_USE
    elif not result.machine_id:
        result.state, result.message = NodeState.GONE, "was never launched"
    elif result.scaling and result.scaling.is_ending:
        result.state, result.message = NodeState.REMOVED, "was empty, and is deleted"
    else:
        result.state, result.message = NodeState.GONE, "was ended by something else"


def _leave(run: Run, result: NodeResult, why: str) -> None:
    run.mark(read_live(run.cluster, result).node, markers.leave_drained)
    result.state, result.message = NodeState.KEPT, f"could not be ended: {why}"
    run.status.note_warning(f"the extra machine {result.machine_id or result.name} {result.message}")
