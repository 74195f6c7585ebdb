"""The part of the Karpenter stand-in that removes empty nodes."""

from orchestrator.api.durations import parse_go_duration
from orchestrator.kube.objects.meta import annotations_of, is_deleting, is_true, name_of
from orchestrator.sandbox.karpenter.api import DO_NOT_DISRUPT, NODE_CLAIM, Budget, NodeClaim
from orchestrator.sandbox.karpenter.claims import is_launch_pending, node_of, pool_of
from orchestrator.sandbox.karpenter.pods import is_guarded, needs_a_place, pods_on
from orchestrator.sandbox.karpenter.pools import is_static
from orchestrator.sandbox.simulation import Simulation

# The real one takes 15 to 25 s to act on an empty node.
_VALIDATION_SECONDS = 2


def consolidate(simulation: Simulation, claim: NodeClaim) -> None:
    pool = pool_of(simulation, claim)
    if pool is None or is_static(pool):
        return
    policy = pool["spec"].get("disruption", {})
    after = policy.get("consolidateAfter", "0s")
    if after == "Never" or is_deleting(claim) or not is_true(claim, "Initialized"):
        return
    node = node_of(simulation, claim)
    # Only the Node's copy of the guard counts, and our taint counts for nothing.
    if node is None or annotations_of(node).get(DO_NOT_DISRUPT) == "true":
        return
    pods = pods_on(simulation, name_of(node))
    if any(map(needs_a_place, pods)):
        return
    if any(map(is_guarded, pods)):
        simulation.look_again()  # a guard can expire
        return
    is_due = simulation.has_lasted(claim, "empty", parse_go_duration(after).total_seconds() + _VALIDATION_SECONDS)
    if is_due and not any(map(_forbids, policy.get("budgets", []))) and not is_launch_pending(simulation):
        simulation.api.delete(NODE_CLAIM, claim)


def _forbids(budget: Budget) -> bool:
    """Any other budget would only spread the removals over time."""
    return (
        budget.get("nodes") in ("0", "0%") and "schedule" not in budget and "Empty" in budget.get("reasons", ["Empty"])
    )
