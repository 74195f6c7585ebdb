"""What the cache keeps of each kind, and what a tombstone keeps of a deleted child."""

from collections.abc import Sequence
from typing import NotRequired, cast

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.workflow.kinds import CHAOS_RESOURCES, WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import pick
from orchestrator.kube.objects.shapes import (
    Condition,
    HasConditions,
    Owned,
    OwnedMeta,
    OwnerReference,
    Pod,
    PodPhase,
    Unstructured,
)
from orchestrator.kube.objects.trimming import Cached, subset, trimmed_metadata, whole
from orchestrator.sdk import Store


class CachedResource(Owned, HasConditions):
    """A chaos object, Schedule or StatusCheck. Its conditions keep their type, status and reason, but no times."""


class _ExitCode(TypedDict):
    exitCode: int


class _ContainerState(TypedDict, total=False):
    terminated: ReadOnly[_ExitCode]


class _ContainerStatus(TypedDict):
    name: str
    state: NotRequired[ReadOnly[_ContainerState]]


class _TaskPodStatus(PodPhase, total=False):
    containerStatuses: ReadOnly[Sequence[_ContainerStatus]]


class _TaskPodMeta(OwnedMeta, total=False):
    deletionGracePeriodSeconds: int


class TaskPod(TypedDict):
    metadata: ReadOnly[_TaskPodMeta]
    status: ReadOnly[_TaskPodStatus]


class TombstoneMeta(TypedDict):
    name: str
    ownerReferences: list[OwnerReference]


class Tombstone(HasConditions):
    metadata: TombstoneMeta


def note_tombstone(tombstone: Tombstone, store: Store, created: bool = False) -> None:
    # Of all that `Owned` promises, `note` reads only the name and the owners.
    store.tombstones.note(cast(Owned, tombstone), created)


def trimmed_conditions(obj: HasConditions) -> list[Condition]:
    conditions = obj.get("status", {}).get("conditions") or []
    return [cast(Condition, pick(each, "type", "status", "reason")) for each in conditions]


def _trim_resource(resource: Unstructured) -> CachedResource:
    return {"metadata": trimmed_metadata(resource, OwnedMeta), "status": {"conditions": trimmed_conditions(resource)}}


def _trim_pod(pod: Pod) -> TaskPod:
    terminated: list[_ContainerStatus] = [
        {"name": each["name"], "state": {"terminated": subset(each["state"]["terminated"], _ExitCode)}}
        for each in pod["status"].get("containerStatuses", [])
        if "terminated" in each.get("state", {})
    ]
    status: _TaskPodStatus = {**subset(pod["status"], PodPhase), "containerStatuses": terminated}
    return {"metadata": trimmed_metadata(pod, _TaskPodMeta), "status": status}


WORKFLOWS: Cached[Unstructured, Unstructured] = Cached(WORKFLOW, whole)
NODES: Cached[Unstructured, Unstructured] = Cached(WORKFLOW_NODE, whole)
TASK_PODS = Cached(POD, _trim_pod)
# By the type of node that creates them.
RESOURCES = {node_type: Cached(kind, _trim_resource) for node_type, kind in CHAOS_RESOURCES.items()}
