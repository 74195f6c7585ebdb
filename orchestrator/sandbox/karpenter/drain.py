"""The part of the Karpenter stand-in that gets pods and volumes off a deleted Node."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import POD, VOLUME_ATTACHMENT, VOLUME_CLAIM
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of, namespace_of
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Node, Pod, Taint
from orchestrator.kube.objects.workload_shapes import VolumeAttachment
from orchestrator.sandbox.karpenter.api import DISRUPTED_TAINT
from orchestrator.sandbox.karpenter.pods import is_daemon, is_guarded, is_part_of_node, pods_on, tolerates_all
from orchestrator.sandbox.simulation import Simulation

TAINT: Taint = {"key": DISRUPTED_TAINT, "effect": "NoSchedule"}
_CRITICAL = ("system-cluster-critical", "system-node-critical")
# The real one gives up on any pod this long after its grace period. Here that takes a deadline or a dead node,
# so that a long `stop-delay` holds a drain for as long as it says.
_STUCK = timedelta(minutes=1)
_DEAD_POD_SECONDS = 2


def drain(simulation: Simulation, node: Node, deadline: datetime | None) -> bool:
    """Takes the next step, and returns whether no pod is left to wait for."""
    unfinished = [pod for pod in pods_on(simulation, name_of(node)) if _is_unfinished(pod)]
    pods = [pod for pod in unfinished if not _stays(simulation, node, pod, deadline)]
    first = min(map(_eviction_rank, pods), default=None)
    now = datetime.now(UTC)
    for pod in pods:
        # A refusal for one pod, such as a PodDisruptionBudget's, does not hold up the others.
        with suppress(KubeError):
            if deadline and _would_outlast(pod, deadline, now):
                simulation.api.delete(POD, pod, gracePeriodSeconds=max(1, int((deadline - now).total_seconds())))
            elif _eviction_rank(pod) == first and not is_deleting(pod) and not is_guarded(pod):
                simulation.api.evict(pod)
    return not pods


def has_volumes_to_detach(simulation: Simulation, node: Node) -> bool:
    """Asked after the drain. The volumes of the pods that stayed will never detach, and so do not count."""
    attachments = simulation.group(VOLUME_ATTACHMENT, _node_name, name_of(node))
    attached = {each["spec"]["source"].get("persistentVolumeName") for each in attachments} - {None}
    if not attached:
        return False
    for pod in pods_on(simulation, name_of(node)):
        for volume in [] if is_finished(pod) else pod["spec"].get("volumes", []):
            source = volume.get("persistentVolumeClaim")
            if source and (claim := simulation.api.get(VOLUME_CLAIM, source["claimName"], namespace_of(pod))):
                attached.discard(claim["spec"].get("volumeName"))
    return bool(attached)


def _is_unfinished(pod: Pod) -> bool:
    """A pod that has stopped still needs its kubelet to finish its deletion. A finalizer is not waited for."""
    return not is_finished(pod) or bool(pod["metadata"].get("deletionGracePeriodSeconds"))


def _stays(simulation: Simulation, node: Node, pod: Pod, deadline: datetime | None) -> bool:
    if is_part_of_node(pod) or tolerates_all(pod, [TAINT]):
        return True
    if not is_deleting(pod):
        return False
    if not is_true(node, "Ready"):
        return simulation.has_lasted(pod, "dead", _DEAD_POD_SECONDS)
    return deadline is not None and _end_of_grace(pod) + _STUCK < datetime.now(UTC)


def _eviction_rank(pod: Pod) -> tuple[bool, bool]:
    """Ordinary pods go first, then daemons, then critical pods, and critical daemons last."""
    return pod["spec"].get("priorityClassName") in _CRITICAL, is_daemon(pod)


def _would_outlast(pod: Pod, deadline: datetime, now: datetime) -> bool:
    if is_deleting(pod):
        return _end_of_grace(pod) > deadline and pod["metadata"]["deletionGracePeriodSeconds"] > 1
    return now + timedelta(seconds=pod["spec"]["terminationGracePeriodSeconds"]) > deadline


def _end_of_grace(pod: Pod) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])


def _node_name(attachment: VolumeAttachment) -> str:
    return attachment["spec"]["nodeName"]
