"""What is cached of each Node. `CachedNode` in `machines.py` is the type of it."""

from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Condition, LabelledMeta, Node, NodeInfo, NodeSpec
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata


def _trim_node(node: Node) -> CachedNode:
    status, metadata = node.get("status", {}), trimmed_metadata(node, LabelledMeta)
    # A policy asks only whether an annotation is set, and some values are long or change all the time.
    metadata["annotations"] = {
        name: value if name in markers.ANNOTATIONS or value.lower() == "false" else ""
        for name, value in annotations_of(node).items()
    }
    return {
        "metadata": metadata,
        "spec": subset(node["spec"], NodeSpec),
        "status": {
            "conditions": list(map(_trim_condition, status.get("conditions") or [])),
            "nodeInfo": subset(status.get("nodeInfo", {}), NodeInfo),
        },
    }


def _trim_condition(condition: Condition) -> Condition:
    """Without the heartbeat time, a kubelet's routine status update wakes nothing."""
    since = condition.get("lastTransitionTime") or ""
    return {"type": condition["type"], "status": condition["status"], "lastTransitionTime": since}


NODES = Cached(NODE, _trim_node)
