"""The pods that could bear on the verdict on their node, cut down to what `verdict` reads of them."""

from collections.abc import Sequence
from typing import cast

from orchestrator.api.disruption.options import Options
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_VOLUMES
from orchestrator.controllers.disruption.nodes.machines import is_our_own
from orchestrator.controllers.disruption.pods import losses, marks
from orchestrator.controllers.disruption.pods.workloads import RELEASED
from orchestrator.kube.objects.meta import annotations_of, controller_of, created_at, labels_of, pick
from orchestrator.kube.objects.pods import belongs_to_node, ephemeral_claims_of, is_active
from orchestrator.kube.objects.shapes import JsonObject, Pod, PodVolume

# As the chart labels the pod of its Redis.
OWN_REDIS = {"app.kubernetes.io/name": "orchestrator", "app.kubernetes.io/component": "redis"}
_OF_OWNER = (RELEASED, "kubernetes.io/config.mirror")
_OF_MARKS = (DO_NOT_DISRUPT, SAFE_TO_EVICT, SAFE_VOLUMES, losses.INDEX_FAILURES)
_DEFAULTS = Options()


def is_evidence(pod: Pod) -> bool:
    """False of an ordinary pod. The watcher asks this of every change to every pod."""
    if not pod["spec"].get("nodeName") or is_our_own(pod):
        return False
    # A local volume that is deleted with its pod does not block, and only the pod says which those are.
    if ephemeral_claims_of(pod):
        return True
    if not is_active(pod):
        return False
    if belongs_to_node(pod):
        return marks.guard_ends_at(pod) is not None
    if marks.guard_of(pod, None, created_at(pod)) or losses.job_name_of(pod):
        return True
    if OWN_REDIS.items() <= labels_of(pod).items():
        return True
    if controller_of(pod) and not losses.scratch_volumes(pod) and not losses.host_volumes(pod):
        return False
    (lost,) = losses.of_pods([pod], _DEFAULTS, {}, (), deletes=True).values()
    return any(not loss.is_accepted for loss in lost)


def of_pod(pod: Pod) -> Pod:
    volumes = [found for each in pod["spec"].get("volumes", []) if (found := _volume(each, pod))]
    return _trimmed(pod, (*_OF_OWNER, *_OF_MARKS), volumes)


def outline_of(pod: Pod) -> Pod:
    """Only which pod it is, for a copy that no watch keeps current."""
    return _trimmed(pod, _OF_OWNER, [])


def _trimmed(pod: Pod, annotations: Sequence[str], volumes: list[JsonObject]) -> Pod:
    owner = controller_of(pod)
    metadata = {
        # A PodDisruptionBudget may select by any label, and by the lack of one.
        **pick(pod["metadata"], "name", "namespace", "uid", "deletionTimestamp", "labels"),
        "annotations": pick(annotations_of(pod), *annotations),
        "ownerReferences": [pick(owner, "apiVersion", "kind", "name", "controller")] if owner else [],
    }
    spec = {"nodeName": pod["spec"]["nodeName"], "volumes": volumes}
    return cast(Pod, {"metadata": metadata, "spec": spec, "status": pick(pod["status"], "phase", "startTime")})


def _volume(volume: PodVolume, pod: Pod) -> JsonObject | None:
    if "hostPath" in volume and volume["name"] in losses.host_volumes(pod):
        return pick(volume, "name", "hostPath")
    if "ephemeral" in volume:
        return {"name": volume["name"], "ephemeral": {}}
    if "emptyDir" in volume or "persistentVolumeClaim" in volume:
        return pick(volume, "name", "emptyDir", "persistentVolumeClaim")
    return None
