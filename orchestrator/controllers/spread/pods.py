"""What a spread knows of a pod: its mark, its version and its state."""

from typing import NamedTuple

import orjson

from orchestrator.kube.objects.kinds import REPLICA_SET
from orchestrator.kube.objects.meta import annotations_of, condition, controller_of, is_deleting, labels_of, pick
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Object

MARK = "apps.kruise.io/matched-workloadspread"
COST = "controller.kubernetes.io/pod-deletion-cost"
HASH_LABEL = "pod-template-hash"
NO_VERSION = "versionIgnored"


class Mark(NamedTuple):
    spread: str
    subset: str
    # The key of its reservation, if the pod had no name yet.
    ticket: str = ""

    def text(self) -> str:
        fields = {"name": self.spread, "subset": self.subset, **({"uid": self.ticket} if self.ticket else {})}
        return orjson.dumps(fields).decode()


def mark_of(pod: Object) -> Mark | None:
    try:
        fields = {key.lower(): value for key, value in orjson.loads(annotations_of(pod).get(MARK, "")).items()}
    except (ValueError, AttributeError):
        return None
    mark = Mark(fields.get("name"), fields.get("subset") or "", fields.get("uid") or "")  # type: ignore[arg-type]
    return mark if mark.spread and all(isinstance(part, str) for part in mark) else None


def subset_of(pod: Object, spread: str) -> str | None:
    mark = mark_of(pod)
    return mark.subset if mark and mark.spread == spread else None


def is_active(pod: Object) -> bool:
    return not is_deleting(pod) and not is_finished(pod)


def is_waiting(pod: Object) -> bool:
    scheduled = condition(pod, "PodScheduled")
    is_refused = (scheduled.get("status"), scheduled.get("reason")) == ("False", "Unschedulable")
    return is_refused and pod["status"].get("phase") == "Pending" and not pod["spec"].get("nodeName") and is_active(pod)


def version_in(labels: dict[str, str]) -> str:
    return labels.get(HASH_LABEL) or labels.get("controller-revision-hash", "").rpartition("-")[2] or NO_VERSION


def version_of(pod: Object) -> str:
    return version_in(labels_of(pod)) if REPLICA_SET.is_kind_of(controller_of(pod) or {}) else NO_VERSION


def restarts(pod: Object) -> int:
    return max((each.get("restartCount", 0) for each in pod["status"].get("containerStatuses", [])), default=0)


def trim(pod: Object) -> Object:
    if controller_of(pod) is None:
        return {"spec": {}, "status": {}}
    conditions = [
        pick(condition(pod, name), "type", "status", "reason", "lastTransitionTime")
        for name in ("PodScheduled", "Ready")
        if condition(pod, name)
    ]
    return {
        "metadata": {"labels": labels_of(pod), "annotations": pick(annotations_of(pod), MARK, COST)},
        "spec": pick(pod["spec"], "nodeName", "tolerations", "affinity"),
        "status": {
            **pick(pod["status"], "phase"),
            "conditions": conditions,
            "containerStatuses": [{"restartCount": restarts(pod)}],
        },
    }
