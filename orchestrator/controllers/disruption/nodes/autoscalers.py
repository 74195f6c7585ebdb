"""The marks by which autoscalers and people keep a node or a pod, or say that a node is going.

We honour them on every node, whatever its provider. Users put them on pods that run in many kinds of cluster.
"""

from orchestrator.kube.objects.nodes import has_taint
from orchestrator.kube.objects.shapes import HasNodeSpec

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
SCALE_DOWN_TAINT = "ToBeDeletedByClusterAutoscaler"


def has_disrupted_taint(node: HasNodeSpec) -> bool:
    return has_taint(node, DISRUPTED_TAINT)
