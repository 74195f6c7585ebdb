"""The part of the Karpenter stand-in that keeps a static pool at its `spec.replicas`."""

from collections.abc import Sequence

from orchestrator.kube.objects.meta import created_at, is_deleting, name_of, version_of
from orchestrator.kube.objects.pods import parse_resources
from orchestrator.sandbox import manifests
from orchestrator.sandbox.karpenter.api import (
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    NodeClaim,
    NodePool,
    claim_provider_id,
)
from orchestrator.sandbox.karpenter.claims import claims_of, node_name_of
from orchestrator.sandbox.karpenter.pods import is_daemon, is_guarded, pods_on
from orchestrator.sandbox.karpenter.pools import can_launch, is_static
from orchestrator.sandbox.simulation import Simulation

# Or a pool whose launches fail would make claims as fast as the API server takes them.
_PAUSE_SECONDS = 0.5


def scale(simulation: Simulation, pool: NodePool) -> None:
    if not is_static(pool) or is_deleting(pool):
        return
    change = _change(pool, claims_of(simulation, pool))
    if not change or (change > 0 and not simulation.has_lasted(pool, "short", _PAUSE_SECONDS)):
        return
    # Read live, and the pool last: the caches may lack our own writes, or the change of replicas before a new claim.
    claims = simulation.api.items(NODE_CLAIM, labelSelector=f"{POOL_LABEL}={name_of(pool)}")
    live = simulation.api.get(NODE_POOL, name_of(pool))
    if live is None or version_of(live) != version_of(pool):
        return
    if _change(pool, claims) != change:
        return
    if change > 0:
        for _ in range(change):
            simulation.api.create(NODE_CLAIM, manifests.claim_from_template(pool))
    else:
        active = [claim for claim in claims if not is_deleting(claim)]
        for claim in sorted(active, key=lambda each: _scale_down_rank(simulation, each))[:-change]:
            simulation.api.delete(NODE_CLAIM, claim)


def _change(pool: NodePool, claims: Sequence[NodeClaim]) -> int:
    """How many claims to make, or if negative to delete. The limit holds back only the making."""
    missing = pool["spec"]["replicas"] - sum(not is_deleting(claim) for claim in claims)
    if missing <= 0:
        return missing
    limit = parse_resources(pool["spec"].get("limits")).get("nodes")
    room = missing if limit is None else int(limit) - len(claims)
    return max(0, min(missing, room)) if can_launch(pool) else 0


def _scale_down_rank(simulation: Simulation, claim: NodeClaim) -> tuple[bool, bool, int, float]:
    """The lowest goes first, and a guard on the Node does not count.

    Among equals the real Karpenter picks any. This picks the newest, which is the hardest case for our controller.
    """
    pods = pods_on(simulation, node_name_of(claim))
    load = 0 if all(map(is_daemon, pods)) else len(pods)
    return bool(claim_provider_id(claim)), any(map(is_guarded, pods)), load, -created_at(claim).timestamp()
