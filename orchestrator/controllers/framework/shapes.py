"""What the cache keeps of a framework's ConfigMap and pods. A whole object fits these shapes too."""

from collections.abc import Sequence
from typing import NotRequired

from typing_extensions import ReadOnly, TypedDict

from orchestrator.kube.objects.shapes import Conditions, ContainerState, OwnedMeta, PodPhase


class ChildMeta(OwnedMeta, total=False):
    # Only the label that names the framework is kept.
    labels: dict[str, str]
    finalizers: list[str]
    deletionGracePeriodSeconds: int


class CachedChild(TypedDict):
    """All that is kept of a ConfigMap, and the part of a pod that is the same."""

    metadata: ReadOnly[ChildMeta]


class CachedPodSpec(TypedDict, total=False):
    nodeName: str


class CachedContainerStatus(TypedDict):
    name: str
    state: NotRequired[ReadOnly[ContainerState]]


class ActivePodStatus(PodPhase, total=False):
    podIP: str
    hostIP: str


class Explanation(TypedDict, total=False):
    """Why a pod or a container ended."""

    reason: str
    message: str


class CachedPodStatus(ActivePodStatus, Explanation, Conditions, total=False):
    """The explanation and the containers are kept only once the pod has finished, and only an eviction's condition."""

    initContainerStatuses: ReadOnly[Sequence[CachedContainerStatus]]
    containerStatuses: ReadOnly[Sequence[CachedContainerStatus]]


class CachedPod(CachedChild):
    spec: ReadOnly[CachedPodSpec]
    status: ReadOnly[CachedPodStatus]
