"""The fields of Kubernetes objects that decisions read. At run time an object is still the plain JSON that it came as.

A function asks for the smallest shape that it reads, so that it takes both a whole object and a cached one that has
those fields. A field that holds another shape is read-only, which lets a larger shape stand in for a smaller one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NotRequired, Required, TypeVar

from typing_extensions import ReadOnly, TypedDict

# JSON that we build, or pass on without looking inside: a manifest, a status, a pod template.
JsonObject = dict[str, Any]
# A JSON merge patch.
Patch = dict[str, Any]
Quantities = Mapping[str, str]


class ObjectReference(TypedDict):
    apiVersion: str
    kind: str
    name: str
    uid: str


class OwnerReference(ObjectReference, total=False):
    controller: bool
    blockOwnerDeletion: bool


class ManagedFields(TypedDict, total=False):
    manager: str
    time: str
    subresource: str
    fieldsV1: JsonObject


class IdentityMeta(TypedDict):
    """The metadata that every cached object keeps."""

    name: str
    namespace: NotRequired[str]
    uid: str
    resourceVersion: str
    creationTimestamp: str
    deletionTimestamp: NotRequired[str]


class OwnedMeta(IdentityMeta, total=False):
    ownerReferences: list[OwnerReference]


class LabelledMeta(IdentityMeta, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class ObjectMeta(OwnedMeta, LabelledMeta, total=False):
    generateName: str
    generation: int
    finalizers: list[str]
    deletionGracePeriodSeconds: int
    managedFields: list[ManagedFields]


class Named(TypedDict):
    metadata: ReadOnly[IdentityMeta]


class Owned(TypedDict):
    metadata: ReadOnly[OwnedMeta]


class Labelled(TypedDict):
    """It has at least the labels and annotations that its cache keeps."""

    metadata: ReadOnly[LabelledMeta]


class Resource(TypedDict):
    """A whole object, of any kind."""

    metadata: ReadOnly[ObjectMeta]


class Unstructured(Resource):
    """A custom resource whose spec and status a pydantic model has yet to check."""

    apiVersion: NotRequired[str]
    kind: NotRequired[str]
    spec: Any
    status: NotRequired[Any]


Item = TypeVar("Item", covariant=True)


class Page(TypedDict, Generic[Item]):
    metadata: ReadOnly[Mapping[str, str]]
    items: ReadOnly[Sequence[Item]]


class Condition(TypedDict, total=False):
    type: str
    status: str
    reason: str
    message: str
    lastTransitionTime: str
    observedGeneration: int


class Conditions(TypedDict, total=False):
    conditions: list[Condition]


class HasConditions(TypedDict):
    status: NotRequired[ReadOnly[Conditions]]


class Secret(Resource):
    data: NotRequired[dict[str, str]]


class Event(Resource):
    involvedObject: Mapping[str, str]
    reason: NotRequired[str]
    message: NotRequired[str]


# Scheduling


class Requirement(TypedDict):
    key: str
    operator: str
    values: NotRequired[list[str]]


class LabelSelector(TypedDict, total=False):
    matchLabels: dict[str, str]
    matchExpressions: list[Requirement]


class NodeSelectorTerm(TypedDict, total=False):
    matchExpressions: list[Requirement]
    matchFields: list[Requirement]


class NodeSelector(TypedDict):
    nodeSelectorTerms: list[NodeSelectorTerm]


class NodeAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: NodeSelector
    preferredDuringSchedulingIgnoredDuringExecution: list[JsonObject]


class PodAffinityTerm(TypedDict, total=False):
    topologyKey: Required[str]
    labelSelector: LabelSelector
    namespaces: list[str]
    namespaceSelector: LabelSelector


class PodAffinity(TypedDict, total=False):
    requiredDuringSchedulingIgnoredDuringExecution: list[PodAffinityTerm]


class Affinity(TypedDict, total=False):
    nodeAffinity: NodeAffinity
    podAffinity: PodAffinity
    podAntiAffinity: PodAffinity


class SpreadConstraint(TypedDict):
    topologyKey: str
    maxSkew: int
    whenUnsatisfiable: str
    labelSelector: NotRequired[LabelSelector]
    matchLabelKeys: NotRequired[list[str]]
    minDomains: NotRequired[int]
    nodeAffinityPolicy: NotRequired[str]
    nodeTaintsPolicy: NotRequired[str]


class Taint(TypedDict):
    key: str
    value: NotRequired[str]
    effect: str


class Toleration(TypedDict, total=False):
    key: str
    operator: str
    value: str
    effect: str


# Nodes


class NodeSpec(TypedDict, total=False):
    providerID: str
    taints: list[Taint]
    unschedulable: bool


class HasNodeSpec(TypedDict):
    spec: ReadOnly[NodeSpec]


class NodeInfo(TypedDict, total=False):
    bootID: str
    kernelVersion: str
    kubeletVersion: str
    osImage: str
    containerRuntimeVersion: str
    architecture: str


class NodeStatus(Conditions, total=False):
    capacity: Quantities
    allocatable: Quantities
    nodeInfo: ReadOnly[NodeInfo]
    volumesAttached: list[Mapping[str, str]]


class Node(Resource, HasNodeSpec):
    status: ReadOnly[NodeStatus]


# Pods


class ContainerPort(TypedDict, total=False):
    containerPort: int
    hostPort: int
    hostIP: str
    protocol: str


class ResourceRequirements(TypedDict, total=False):
    requests: Quantities
    limits: Quantities


class Container(TypedDict, total=False):
    name: Required[str]
    image: str
    command: list[str]
    args: list[str]
    env: list[JsonObject]
    ports: list[ContainerPort]
    resources: ResourceRequirements
    restartPolicy: str
    readinessProbe: JsonObject
    volumeMounts: list[JsonObject]


class ClaimSource(TypedDict):
    claimName: str


class PodVolume(TypedDict, total=False):
    name: Required[str]
    persistentVolumeClaim: ClaimSource
    emptyDir: JsonObject
    hostPath: JsonObject
    ephemeral: JsonObject


class PodClass(TypedDict, total=False):
    priorityClassName: str


class PodSpec(PodClass, total=False):
    containers: Required[list[Container]]
    initContainers: list[Container]
    volumes: list[PodVolume]
    restartPolicy: str
    terminationGracePeriodSeconds: int
    activeDeadlineSeconds: int
    resources: ResourceRequirements
    overhead: Quantities
    resourceClaims: list[JsonObject]
    imagePullSecrets: list[JsonObject]
    nodeName: str
    nodeSelector: dict[str, str]
    affinity: ReadOnly[Affinity]
    tolerations: list[Toleration]
    topologySpreadConstraints: list[SpreadConstraint]
    schedulerName: str
    schedulingGates: list[JsonObject]
    schedulingGroup: JsonObject
    workloadRef: JsonObject
    priority: int
    preemptionPolicy: str


class PodTemplate(TypedDict):
    """A pod is one too."""

    spec: ReadOnly[PodSpec]


class Termination(TypedDict, total=False):
    exitCode: Required[int]
    signal: int
    reason: str
    message: str
    startedAt: str
    finishedAt: str


class ContainerState(TypedDict, total=False):
    waiting: JsonObject
    running: JsonObject
    terminated: ReadOnly[Termination]


class ContainerStatus(TypedDict, total=False):
    name: Required[str]
    restartCount: int
    state: ReadOnly[ContainerState]
    lastState: ReadOnly[ContainerState]


class PodPhase(TypedDict, total=False):
    phase: str


class HasPhase(Named):
    status: ReadOnly[PodPhase]


class PodStatus(PodPhase, Conditions, total=False):
    reason: str
    message: str
    qosClass: str
    startTime: str
    hostIP: str
    podIP: str
    nominatedNodeName: str
    containerStatuses: ReadOnly[Sequence[ContainerStatus]]
    initContainerStatuses: ReadOnly[Sequence[ContainerStatus]]


class Pod(Resource, PodTemplate):
    status: ReadOnly[PodStatus]
