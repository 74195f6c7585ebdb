"""The marks by which autoscalers and people keep a node or a pod, or say that a node is going.

We honour them on every node, whatever its provider. Users put them on pods that run in many kinds of cluster.
"""

from orchestrator.kube.objects.nodes import has_taint
from orchestrator.kube.objects.shapes import HasNodeSpec

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SCALE_DOWN_TAINT = "ToBeDeletedByClusterAutoscaler"

_STARTUP_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "startup-taint.cluster-autoscaler.",
    "ignore-taint.cluster-autoscaler.",
    "node.cluster.x-k8s.io/uninitialized",
    "karpenter.sh/unregistered",
    "readiness.k8s.io/",
)
# Network and storage agents, such as Cilium's and the EBS driver, lift these when they are up.
_AGENT_STARTING = "/agent-not-ready"


def has_disrupted_taint(node: HasNodeSpec) -> bool:
    return has_taint(node, DISRUPTED_TAINT)


def is_startup_taint(key: str) -> bool:
    """Such a taint is the sign that a Ready Node cannot take pods yet."""
    return key.startswith(_STARTUP_TAINTS) or key.endswith(_AGENT_STARTING)
