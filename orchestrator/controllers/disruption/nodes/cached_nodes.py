"""What is cached of each Node. `CachedNode` in `machines.py` is the type of it."""

from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.machines import BootId, CachedNode
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import condition
from orchestrator.kube.objects.shapes import Condition, LabelledMeta, Node, NodeSpec
from orchestrator.runtime.trimming import Cached, subset, trimmed_metadata


def _trim_node(node: Node) -> CachedNode:
    # Without the heartbeat time, a kubelet's routine status update wakes nothing.
    ready = Condition(type="Ready", status=condition(node, "Ready").get("status", "Unknown"))
    labels = (*registry.LABELS_READ, markers.NO_TRAFFIC)
    return {
        "metadata": trimmed_metadata(node, LabelledMeta, labels, markers.ANNOTATIONS),
        "spec": subset(node["spec"], NodeSpec),
        "status": {"conditions": [ready], "nodeInfo": subset(node.get("status", {}).get("nodeInfo", {}), BootId)},
    }


NODES = Cached(NODE, _trim_node)
