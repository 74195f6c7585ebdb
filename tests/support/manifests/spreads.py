"""WorkloadSpread manifests."""

from orchestrator.kube.objects.spreads import SPREAD


def in_zone(zone):
    return {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}


def subset(name, cap=None, zone=None, **fields):
    """In the zone of its name, unless another is given."""
    capped = {} if cap is None else {"maxReplicas": cap}
    return {"name": name, "requiredNodeSelectorTerm": in_zone(zone or name), **capped, **fields}


def adaptive(seconds):
    return {"type": "Adaptive", "adaptive": {"rescheduleCriticalSeconds": seconds}}


def spread(*subsets, name="ws", target="web", kind="Deployment", api_version="apps/v1", **spec):
    """A subset may be given by its cap alone. They are then named a, b and c."""
    listed = [each if isinstance(each, dict) else subset("abc"[n], each) for n, each in enumerate(subsets)]
    reference = {"apiVersion": api_version, "kind": kind, "name": target}
    return SPREAD.new({"name": name}, spec={"targetRef": reference, "subsets": listed, **spec})
