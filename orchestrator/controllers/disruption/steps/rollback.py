"""The rollback step. It is repeated until it is complete, and the node locks are released last."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.status import Activity, NodeResult, NodeState, Phase
from orchestrator.controllers.disruption.gates import commands as gates
from orchestrator.controllers.disruption.gates import job as gate_jobs
from orchestrator.controllers.disruption.nodes.launch import (
    discard_external,
    release_all,
    remove_if_empty,
    restore_pools,
)
from orchestrator.controllers.disruption.nodes.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import StillWaiting
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.engine.outcomes import Outcome, Wait

_NOTICE = timedelta(seconds=2)
_SETTLED = (NodeState.RESTORED, NodeState.GONE, NodeState.REMOVED, NodeState.KEPT, NodeState.SUPERSEDED)


def rollback(scope: Scope) -> Outcome:
    status = scope.status
    if status.proof:
        placeholders.remove_all(scope.cluster, scope.id)
    gate_jobs.stop(scope.cluster, status.gates)
    if waiting := undo(scope, status.nodes):
        return waiting
    restore_pools(scope)
    release_all(scope)
    phase = Phase.CANCELLED if status.activity == Activity.CANCELLING else Phase.FAILED
    return scope.enter(phase, status.reason, f"{status.message}; rolled back")


def undo(scope: Scope, nodes: Sequence[NodeResult]) -> Wait | None:
    """Returns None once all is undone."""
    scope.each([node for node in nodes if node.state not in _SETTLED], partial(restore, scope))
    if any(node.state not in _SETTLED for node in nodes):
        scope.save()
        return Wait()
    # A static pool that is lowered before its provider has seen our delete would choose a node of its own to remove.
    noticed_at = max((each.deleted_at + _NOTICE for each in nodes if each.deleted_at), default=None)
    if scope.status.raised_pools and noticed_at and scope.context.now() < noticed_at:
        scope.save()
        return Wait(until=noticed_at)
    return None


def restore(scope: Scope, node: NodeResult) -> None:
    """Returns a candidate to service, and removes a replacement of ours that is empty."""
    if node.replaces and registry.provider_of(node).is_external:
        _undo_external(scope, node)
        return
    machine = read_live(scope.cluster, node)
    if not machine.parts:
        outcome = NodeState.GONE, "does not exist"
    elif machine.is_deleting:
        outcome = NodeState.GONE, "is being deleted"
    elif node.role == "candidate":
        outcome = NodeState.RESTORED, "is back in service"
    elif not node.replaces:
        outcome = NodeState.KEPT, "stays, since we did not make it"
    elif remove_if_empty(scope, machine):
        outcome = NodeState.REMOVED, "was empty, and is deleted"
        node.deleted_at = scope.context.now() if scope.status.raised_pools else None
    else:
        outcome = NodeState.KEPT, "stays, since workloads run on it"
    identify(machine, node)
    if outcome[0] is NodeState.KEPT and gates.keep_closed(scope, node, machine):
        outcome, machine = (
            (NodeState.KEPT, "stays cordoned, since it has not passed its gates"),
            read_live(scope.cluster, node),
        )
    scope.unmark(machine)
    node.state, node.message = outcome


def _undo_external(scope: Scope, replacement: NodeResult) -> None:
    try:
        is_removed = discard_external(scope, replacement)
    except StillWaiting as waiting:
        replacement.state, replacement.message = NodeState.DELETING, str(waiting)
        return
    if not is_removed:
        gates.keep_closed(scope, replacement, read_live(scope.cluster, replacement))
        scope.unmark(read_live(scope.cluster, replacement))
        replacement.state, replacement.message = NodeState.KEPT, "stays, since workloads run on it"
    elif replacement.machine_id:
        replacement.state, replacement.message = NodeState.REMOVED, "was empty, and is deleted"
    else:
        replacement.state, replacement.message = NodeState.GONE, "was never launched"
