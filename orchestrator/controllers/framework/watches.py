"""What the framework controller caches. Of pods and ConfigMaps, only those with a framework's label."""

from collections.abc import Sequence
from typing import cast

from orchestrator.controllers.framework import backup, evictions, snapshots
from orchestrator.controllers.framework.shapes import (
    ActivePodStatus,
    CachedChild,
    CachedContainerStatus,
    CachedPod,
    CachedPodSpec,
    CachedPodStatus,
    ChildMeta,
)
from orchestrator.kube.objects.frameworks import FRAMEWORK, NAME_LABEL
from orchestrator.kube.objects.indexes import each_to
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import full_name, namespace_of
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import ContainerStatus, Pod, Resource, Unstructured
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata, whole
from orchestrator.sdk import Watch

BY_FRAMEWORK = "framework"


def name_label_of(child: CachedChild) -> str | None:
    return (child["metadata"].get("labels") or {}).get(NAME_LABEL)


def _framework_of(child: CachedChild) -> list[str]:
    name = name_label_of(child)
    return [full_name(name, namespace_of(child))] if name else []


def _trim_child(child: Resource) -> CachedChild:
    return {"metadata": trimmed_metadata(child, ChildMeta, labels=[NAME_LABEL])}


def _trim_pod(pod: Pod) -> CachedPod:
    spec = subset(pod["spec"], CachedPodSpec)
    status = _trim_pod_status(pod)
    status = {**status, "conditions": [evictions.EVICTION] * evictions.is_evicted(pod)}
    return {"metadata": _trim_child(pod)["metadata"], "spec": spec, "status": status}


def _trim_pod_status(pod: Pod) -> CachedPodStatus:
    status = pod["status"]
    if not is_finished(pod):
        # The other fields are optional, but mypy cannot know that they are absent.
        return cast(CachedPodStatus, subset(status, ActivePodStatus))
    return {
        **subset(status, CachedPodStatus),
        "initContainerStatuses": _trim_containers(status.get("initContainerStatuses", [])),
        "containerStatuses": _trim_containers(status.get("containerStatuses", [])),
    }


def _is_being_removed(pod: CachedPod) -> bool:
    """The API server marks a pod that has ended as deleted, and removes it in the same request."""
    metadata = pod["metadata"]
    return is_finished(pod) and metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")


def _trim_containers(containers: Sequence[ContainerStatus]) -> list[CachedContainerStatus]:
    return [subset(container, CachedContainerStatus) for container in containers]


FRAMEWORKS: Cached[Unstructured, Unstructured] = Cached(FRAMEWORK, whole)
CONFIG_MAPS = Cached(CONFIG_MAP, _trim_child)
PODS = Cached(POD, _trim_pod)

FRAMEWORK_WATCH = Watch(FRAMEWORKS, on_delete=backup.forget, on_delete_event=snapshots.framework_deleted)
# By their label, since a pod's owner is the ConfigMap, and one that has lost its owner still holds its name.
CONFIG_MAP_WATCH = Watch(CONFIG_MAPS, each_to(_framework_of), selector=NAME_LABEL)
POD_WATCH = Watch(
    PODS,
    each_to(_framework_of),
    {BY_FRAMEWORK: _framework_of},
    selector=NAME_LABEL,
    on_delete=evictions.note_deleted,
    on_delete_event=snapshots.pod_deleted,
    is_momentary=_is_being_removed,
)
