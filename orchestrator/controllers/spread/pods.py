"""What a spread knows of a pod: what the cache keeps of it, its mark, its version and its state."""

from collections.abc import Sequence
from typing import cast

from typing_extensions import ReadOnly, TypedDict

from orchestrator.kube.objects.kinds import POD, REPLICA_SET
from orchestrator.kube.objects.meta import (
    cached_labels,
    condition,
    controller_of,
    pick,
)
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import (
    Affinity,
    Condition,
    Conditions,
    Labelled,
    LabelledMeta,
    OwnedMeta,
    Pod,
    PodPhase,
    Toleration,
)
from orchestrator.kube.objects.spreads import MARK, mark_of
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata

COST = "controller.kubernetes.io/pod-deletion-cost"
HASH_LABEL, REVISION_LABEL = "pod-template-hash", "controller-revision-hash"
NO_VERSION = "versionIgnored"


class _Meta(OwnedMeta, LabelledMeta):
    """A pod that has a controller keeps all its labels, and the annotations MARK and COST. Others keep neither."""


class _Spec(TypedDict, total=False):
    nodeName: str
    tolerations: list[Toleration]
    affinity: ReadOnly[Affinity]


class _Restarts(TypedDict, total=False):
    restartCount: int


class _Status(PodPhase, Conditions, total=False):
    containerStatuses: ReadOnly[Sequence[_Restarts]]


class CachedPod(TypedDict):
    """A whole pod is one too."""

    metadata: ReadOnly[_Meta]
    spec: ReadOnly[_Spec]
    status: ReadOnly[_Status]


def subset_of(pod: Labelled, spread: str) -> str | None:
    mark = mark_of(pod)
    return mark.subset if mark and mark.spread == spread else None


def is_unschedulable(pod: CachedPod) -> bool:
    scheduled = condition(pod, "PodScheduled")
    is_refused = (scheduled.get("status"), scheduled.get("reason")) == ("False", "Unschedulable")
    return is_refused and pod["status"].get("phase") == "Pending" and not pod["spec"].get("nodeName") and is_active(pod)


def version_in(labels: dict[str, str]) -> str:
    return labels.get(HASH_LABEL) or labels.get(REVISION_LABEL, "").rpartition("-")[2] or NO_VERSION


def version_of(pod: CachedPod) -> str:
    return version_in(cached_labels(pod)) if REPLICA_SET.is_kind_of(controller_of(pod)) else NO_VERSION


def restarts(pod: CachedPod) -> int:
    return max((each.get("restartCount", 0) for each in pod["status"].get("containerStatuses", [])), default=0)


def _trim(pod: Pod) -> CachedPod:
    metadata = trimmed_metadata(pod, _Meta, annotations=(MARK, COST))
    metadata.setdefault("labels", {})
    if controller_of(pod) is None:
        del metadata["labels"], metadata["annotations"]
        return {"metadata": metadata, "spec": {}, "status": {}}
    conditions = [
        cast(Condition, pick(found, "type", "status", "reason", "lastTransitionTime"))
        for name in ("PodScheduled", "Ready")
        if (found := condition(pod, name))
    ]
    return {
        "metadata": metadata,
        "spec": subset(pod["spec"], _Spec),
        "status": {
            **subset(pod["status"], PodPhase),
            "conditions": conditions,
            "containerStatuses": [{"restartCount": restarts(pod)}],
        },
    }


PODS = Cached(POD, _trim)
