"""The cleanup step, for a finished or unknown id: sweep what still points to it, and in time forget it."""

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.decisions import DRY_RUN_RETENTION
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import read_machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.providers.karpenter import static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.controllers.disruption.providers.karpenter.launch import remove_if_empty
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.store import RETENTION, CommandStore
from orchestrator.engine.outcomes import Done, Next, Outcome
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import Cluster

BY_COMMAND = "command"


def cleanup(context: ReconcileContext, cluster: Cluster, scope: Scope | None) -> Outcome:
    _sweep(context.name, cluster, scope)
    if scope and scope.record:
        scope.record = cluster.edit(DISRUPTION, scope.record, records.let_go)
        scope.save()
    if scope and scope.status.finished_at:
        expires = scope.status.finished_at + (DRY_RUN_RETENTION if scope.status.dry_run else RETENTION)
        if context.now() < expires:
            return Next("cleanup", at=expires)
    if scope and scope.record:
        cluster.delete(DISRUPTION, scope.record)
    CommandStore(context.work_queue).forget(context)
    return Done()


def _sweep(command_id: str, cluster: Cluster, scope: Scope | None) -> None:
    marked = [(kind, obj) for kind in (NODE_CLAIM, NODE) for obj in cluster.find(kind, BY_COMMAND, command_id)]
    namespace = placeholders.settings().namespace
    found = cluster.find(POD, BY_COMMAND, command_id, namespace, markers.PLACEHOLDER)
    held = [pod for pod in found if namespace_of(pod) == namespace]
    raised = cluster.find(NODE_POOL, BY_COMMAND, command_id)
    if not marked and not held and not raised:
        return
    record = cluster.live(DISRUPTION, command_id) if is_command_id(command_id) else None
    if record and not records.status_of(record).phase.is_final:
        return
    placeholders.remove(cluster, held)
    for pool in filter(None, (cluster.live(NODE_POOL, name_of(each)) for each in raised)):
        cluster.edit(NODE_POOL, pool, lambda current: static_pools.lower_replicas(current, command_id))
    for kind, obj in marked:
        if scope and kind is NODE_CLAIM and _was_created_late(scope, obj):
            late = NodeResult(
                role="replacement", name=name_of(obj), node_claim=name_of(obj), node_claim_uid=uid_of(obj)
            )
            remove_if_empty(scope, read_machine(late, cluster.live))
        cluster.edit(kind, obj, lambda current: markers.unmark(current, command_id))


def _was_created_late(scope: Scope, claim: Object) -> bool:
    """By a stalled worker, after the command ended. The record names it; the marker only led us there."""
    return any(
        node.replaces
        and node.name == name_of(claim)
        and (node.node_claim_uid != uid_of(claim) or node.state == NodeState.REMOVED)
        for node in scope.status.nodes
    )
