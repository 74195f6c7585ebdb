"""The part of the Karpenter stand-in that marks NodeClaims which no longer fit their pool."""

from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, is_true, labels_of
from orchestrator.kube.objects.selectors import satisfies
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, POOL_HASH, POOL_HASH_VERSION, NodeClaim, NodePool
from orchestrator.sandbox.karpenter.claims import pool_of, update_status
from orchestrator.sandbox.simulation import Simulation, new_condition


def mark_drift(simulation: Simulation, claim: NodeClaim) -> None:
    pool = pool_of(simulation, claim)
    if pool is None or is_deleting(claim) or not is_true(claim, "Launched"):
        return
    if reason := _reason(claim, pool):
        update_status(simulation, claim, new_condition("Drifted", "True", reason))
    elif condition(claim, "Drifted"):
        others = [each for each in claim["status"]["conditions"] if each["type"] != "Drifted"]
        simulation.api.merge(NODE_CLAIM, claim, {"status": {"conditions": others}}, "status")


def _reason(claim: NodeClaim, pool: NodePool) -> str | None:
    ours, theirs = annotations_of(claim), annotations_of(pool)
    is_comparable = POOL_HASH in ours and ours.get(POOL_HASH_VERSION, "") == theirs.get(POOL_HASH_VERSION)
    if is_comparable and ours[POOL_HASH] != theirs.get(POOL_HASH):
        return "NodePoolDrifted"
    requirements = pool["spec"]["template"]["spec"]["requirements"]
    if not all(satisfies(labels_of(claim).get(each["key"]), [each]) for each in requirements):
        return "RequirementsDrifted"
    return None
