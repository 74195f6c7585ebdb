"""The cleanup step, for a finished or unknown id: sweep what still points to it, and in time forget it."""

from orchestrator.api.command import is_command_id
from orchestrator.api.status import NodeResult, NodeState
from orchestrator.controllers.disruption import markers, static_pools
from orchestrator.controllers.disruption import record as records
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.decisions import DRY_RUN_RETENTION
from orchestrator.controllers.disruption.launch import remove_if_empty
from orchestrator.controllers.disruption.machines import read_machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.record import DISRUPTION
from orchestrator.controllers.disruption.store import RETENTION, CommandStore
from orchestrator.engine.ledger import Turn
from orchestrator.engine.outcomes import Done, Next, Outcome
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.karpenter import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects import NODE, POD, Object, name_of, namespace_of, uid_of

BY_COMMAND = "command"


def cleanup(turn: Turn, cluster: Cluster, case: Case | None) -> Outcome:
    _sweep(turn.name, cluster, case)
    if case and case.record:
        case.record = cluster.edit(DISRUPTION, case.record, records.let_go)
        case.save()
    if case and case.status.finished_at:
        expires = case.status.finished_at + (DRY_RUN_RETENTION if case.status.dry_run else RETENTION)
        if turn.now() < expires:
            return Next("cleanup", at=expires)
    if case and case.record:
        cluster.delete(DISRUPTION, case.record)
    CommandStore(turn.ledger).forget(turn)
    return Done()


def _sweep(command_id: str, cluster: Cluster, case: Case | None) -> None:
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
        if case and kind is NODE_CLAIM and _was_created_late(case, obj):
            late = NodeResult(
                role="replacement", name=name_of(obj), node_claim=name_of(obj), node_claim_uid=uid_of(obj)
            )
            remove_if_empty(case, read_machine(late, cluster.live))
        cluster.edit(kind, obj, lambda current: markers.unmark(current, command_id))


def _was_created_late(case: Case, claim: Object) -> bool:
    """By a stalled worker, after the command ended. The record names it; the marker only led us there."""
    return any(
        node.replaces
        and node.name == name_of(claim)
        and (node.node_claim_uid != uid_of(claim) or node.state == NodeState.REMOVED)
        for node in case.status.nodes
    )
