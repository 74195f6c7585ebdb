"""Karpenter's vocabulary, shared by the controller that lives beside it and the sandbox that stands in for it."""

import operator
from collections.abc import Iterable

from orchestrator.kube.objects import Kind, Object, taints_of

NODE_CLAIM = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims")
NODE_POOL = Kind("karpenter.sh/v1", "NodePool", "nodepools")

DISRUPTED_TAINT = "karpenter.sh/disrupted"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
POOL_LABEL = "karpenter.sh/nodepool"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ZONE = "topology.kubernetes.io/zone"

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


def provider_id_of(obj: Object) -> str | None:
    """Of a Node or a NodeClaim."""
    return obj.get("spec", {}).get("providerID") or obj.get("status", {}).get("providerID") or None


def has_disrupted_taint(node: Object) -> bool:
    return any(taint["key"] == DISRUPTED_TAINT for taint in taints_of(node))


def satisfies(value: str | None, requirements: Iterable[Object]) -> bool:
    """Whether a label's value, or its absence, meets every requirement on that label."""
    return all(_meets(value, each["operator"], each.get("values") or []) for each in requirements)


def _meets(value: str | None, relation: str, values: list[str]) -> bool:
    match relation:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return value is not None and value.isdecimal() and _COMPARISONS[relation](int(value), int(values[0]))
