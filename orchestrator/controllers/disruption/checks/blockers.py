"""What about a pod stands in the way of retiring its node. Pure decisions."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.api.durations import parse_go_duration
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    controller_of,
    full_name_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    namespace_of,
)
from orchestrator.kube.objects.nodes import has_taint
from orchestrator.kube.objects.pods import CORDON_TAINT, is_finished, is_workload, tolerates, was_born_bound
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Pdb

# Set by a person, and by a cloud controller, who has seen that the machine is off.
_IS_OFF = ("node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown")
_NEVER = datetime.max.replace(tzinfo=UTC)


def _blocked(pod: Pod, why: str, check: str | None = None, remedy: str | None = None) -> Blocker:
    where = f"pod {full_name_of(pod)} on {pod['spec']['nodeName']}"
    return Blocker(check=check, reason=Reason.BLOCKED, message=f"{where} {why}", remedy=remedy)


def guard_ends_at(pod: Pod) -> datetime | None:
    """The guard is `true`, or a duration that runs from the pod's start. Karpenter ignores any other value."""
    value = annotations_of(pod).get(DO_NOT_DISRUPT)
    if value is None or is_finished(pod) or is_deleting(pod):
        return None
    if value == "true":
        return _NEVER
    try:
        lasts = parse_go_duration(value)
    except ValueError:
        return None
    if lasts <= timedelta(0):
        return None
    return datetime.fromisoformat(started) + lasts if (started := pod["status"].get("startTime")) else _NEVER


def guard_blocker(pod: Pod, now: datetime) -> Blocker | None:
    if now >= (guard_ends_at(pod) or now):
        return None
    value = annotations_of(pod)[DO_NOT_DISRUPT]
    why = f"has {DO_NOT_DISRUPT}: {value}; let it finish with --wait-for-pods, or remove that"
    remedy = f"kubectl annotate pod -n {namespace_of(pod)} {name_of(pod)} {DO_NOT_DISRUPT}-"
    return _blocked(pod, why, "do-not-disrupt", remedy)


def covering(pod: Pod, pdbs: Sequence[Pdb]) -> list[Pdb]:
    """The PodDisruptionBudgets, of those in its namespace, that have a say in the pod's eviction."""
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


def overlap_blocker(pod: Pod, pdbs: Sequence[Pdb]) -> Blocker | None:
    if len(found := covering(pod, pdbs)) < 2:
        return None
    names = " and ".join(map(name_of, found))
    why = f"matches the PodDisruptionBudgets {names}, so it can never be evicted; remove one"
    return _blocked(pod, why, "pdb", _edit(found[0]))


def _edit(pdb: Pdb) -> str:
    return f"kubectl edit pdb -n {namespace_of(pdb)} {name_of(pdb)}"


def is_held_by(pod: Pod, exhausted: Pdb) -> bool:
    status = exhausted.get("status", {})
    is_met = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
    frees_unready = is_met or exhausted["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
    return bool(covering(pod, [exhausted])) and (is_true(pod, "Ready") or not frees_unready)


def pdb_blocker(pod: Pod, pdbs: Sequence[Pdb]) -> Blocker | None:
    found = covering(pod, pdbs)
    if len(found) != 1:
        return overlap_blocker(pod, pdbs)
    if disruptions_allowed(found[0]) > 0:
        return None
    pdb, status = found[0], found[0].get("status", {})
    if not is_held_by(pod, pdb):
        return None
    if not is_true(pod, "Ready"):
        advice = "the pod is not Ready, so `unhealthyPodEvictionPolicy: AlwaysAllow` would let it go"
    elif status.get("expectedPods") == 1:
        advice = "add a replica, or use surge"
    else:
        advice = "wait for its other pods, or relax it"
    why = f"is held by PodDisruptionBudget {name_of(pdb)}, which allows no disruption; {advice}"
    return _blocked(pod, why, "pdb", _edit(pdb))


def drain_blocker(pod: Pod, options: Options, daemon_set_is_gone: bool) -> Blocker | None:
    """kubectl's rules, for a pod that our own drain would evict."""
    if is_finished(pod) or is_deleting(pod):
        return None
    if daemon_set_is_gone and not options.force:
        return _blocked(pod, "belongs to a DaemonSet that no longer exists; use --force to evict it")
    if has_local_data(pod) and not options.delete_emptydir_data:
        return _blocked(pod, "has an emptyDir volume; use --delete-emptydir-data to lose its contents")
    if controller_of(pod) is None and not options.force:
        return _blocked(pod, "has no controller to recreate it; use --force to evict it")
    return None


def unreachable_blocker(node: CachedNode) -> Blocker | None:
    """Once the Node is gone, Kubernetes starts its pods elsewhere, whether or not the machine still runs them."""
    if condition(node, "Ready").get("status") != "Unknown" or has_taint(node, *_IS_OFF):
        return None
    message = (
        f"{name_of(node)} is unreachable, and may still be running its pods; "
        f"make sure that it is off, then taint it {_IS_OFF[0]}=nodeshutdown:NoExecute"
    )
    remedy = f"kubectl taint node {name_of(node)} {_IS_OFF[0]}=nodeshutdown:NoExecute"
    return Blocker(check="unreachable", reason=Reason.BLOCKED, message=message, remedy=remedy)


def can_return(pod: Pod, command_id: str) -> bool:
    """Whether its controller's next pod could land on the same node, cordoned and tainted though that is."""
    gets_past = was_born_bound(pod) or (tolerates(pod, TAINT, command_id) and tolerates(pod, CORDON_TAINT))
    return gets_past and is_workload(pod) and controller_of(pod) is not None


def has_local_data(pod: Pod) -> bool:
    return any("emptyDir" in volume for volume in pod["spec"].get("volumes", []))
