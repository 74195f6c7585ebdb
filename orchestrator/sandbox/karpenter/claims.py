"""What the parts of the Karpenter stand-in share: finding a NodeClaim's pool and Node, and writing its status."""

from collections.abc import Sequence

from orchestrator.kube.objects.kinds import NODE, Kind
from orchestrator.kube.objects.meta import is_deleting, labels_of, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Condition, Node, Resource
from orchestrator.sandbox.karpenter.api import (
    FINALIZER,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    NodeClaim,
    NodePool,
    claim_provider_id,
)
from orchestrator.sandbox.simulation import Simulation, with_conditions


def pool_of(simulation: Simulation, claim: NodeClaim) -> NodePool | None:
    return simulation.get(NODE_POOL, _pool_name(claim) or "")


def node_of(simulation: Simulation, claim: NodeClaim) -> Node | None:
    node = simulation.get(NODE, node_name_of(claim) or "")
    return node if node and provider_id_of(node) == claim_provider_id(claim) else None


def node_name_of(claim: NodeClaim) -> str | None:
    return claim.get("status", {}).get("nodeName") or None


def claim_of(simulation: Simulation, node: Node) -> NodeClaim | None:
    claims = simulation.group(NODE_CLAIM, claim_provider_id, provider_id_of(node) or "")
    return claims[0] if claims else None


def claims_of(simulation: Simulation, pool: NodePool) -> Sequence[NodeClaim]:
    return simulation.group(NODE_CLAIM, _pool_name, name_of(pool))


def is_launch_pending(simulation: Simulation) -> bool:
    """While any claim has no machine, Karpenter neither launches for pods nor consolidates, in any pool."""
    return not all(map(is_deleting, simulation.group(NODE_CLAIM, claim_provider_id, None)))


def update_status(simulation: Simulation, claim: NodeClaim, *conditions: Condition, **fields: object) -> None:
    """Writes only if that changes something."""
    status = {"conditions": with_conditions(claim, *conditions), **fields}
    if any(claim.get("status", {}).get(name) != value for name, value in status.items()):
        simulation.api.merge(NODE_CLAIM, claim, {"status": status}, "status")


def remove_finalizer(simulation: Simulation, kind: Kind, obj: Resource) -> None:
    finalizers = obj["metadata"].get("finalizers", [])
    if FINALIZER in finalizers:
        others = [each for each in finalizers if each != FINALIZER]
        simulation.api.merge(kind, obj, {"metadata": {"finalizers": others}})


def _pool_name(claim: NodeClaim) -> str | None:
    return labels_of(claim).get(POOL_LABEL)
