"""What PodDisruptionBudgets say about a pod. Pure decisions."""

from collections.abc import Sequence

from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of
from orchestrator.kube.objects.pods import is_workload
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Pdb


def covering(pod: Pod, pdbs: Sequence[Pdb]) -> list[Pdb]:
    """Those, of the budgets in its namespace, that have a say in the pod's eviction."""
    if not is_workload(pod) or is_deleting(pod) or pod["status"].get("phase") == "Pending":
        return []
    return [pdb for pdb in pdbs if matches(pdb["spec"].get("selector"), labels_of(pod))]


def disruptions_allowed(pdb: Pdb) -> int:
    status = pdb.get("status", {})
    return (
        status.get("disruptionsAllowed", 0) if status.get("observedGeneration") == pdb["metadata"]["generation"] else 0
    )


def most_disruptions(pdb: Pdb) -> int:
    """What it allows when all its pods are healthy."""
    status = pdb.get("status", {})
    return max(0, int(status.get("expectedPods", 0) - status.get("desiredHealthy", 0)))


def is_short(pdb: Pdb) -> bool:
    status = pdb.get("status", {})
    return status.get("currentHealthy", 0) < status.get("desiredHealthy", 0)


def is_held_by(pod: Pod, pdb: Pdb) -> bool:
    """Whether this budget, which covers the pod, would deny its eviction now."""
    status = pdb.get("status", {})
    is_met = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    frees_unready = is_met or pdb["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    return disruptions_allowed(pdb) <= 0 and (is_true(pod, "Ready") or not frees_unready)
