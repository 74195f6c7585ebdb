"""Karpenter's vocabulary, shared by the controller that lives beside it and the sandbox that stands in for it."""

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import Object

NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims", optional=True)
NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools", optional=True)

DISRUPTED_TAINT = "karpenter.sh/disrupted"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
POOL_LABEL = "karpenter.sh/nodepool"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
CAPACITY_TYPE = "karpenter.sh/capacity-type"


def provider_id_of(obj: Object) -> str | None:
    """Of a Node or a NodeClaim."""
    return obj.get("spec", {}).get("providerID") or obj.get("status", {}).get("providerID") or None


def has_disrupted_taint(node: Object) -> bool:
    return any(taint["key"] == DISRUPTED_TAINT for taint in taints_of(node))
