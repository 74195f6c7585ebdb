"""The shapes of what owns, protects and stores for pods. `shapes.py` explains how they are used."""

from collections.abc import Mapping
from typing import NotRequired, Required

from typing_extensions import ReadOnly, TypedDict

from orchestrator.kube.objects.shapes import (
    Conditions,
    JsonObject,
    LabelSelector,
    NodeSelector,
    PodTemplate,
    Quantities,
    Resource,
)


class WorkloadSpec(TypedDict):
    selector: LabelSelector
    template: PodTemplate


class ReplicatedSpec(WorkloadSpec):
    replicas: int
    minReadySeconds: NotRequired[int]


class ReplicatedStatus(Conditions, total=False):
    readyReplicas: int


class ReplicaSet(Resource):
    spec: ReadOnly[ReplicatedSpec]
    status: ReadOnly[ReplicatedStatus]


class RollingUpdate(TypedDict):
    maxSurge: int | str
    maxUnavailable: int | str


class DeploymentStrategy(TypedDict):
    type: str
    rollingUpdate: NotRequired[RollingUpdate]


class DeploymentSpec(ReplicatedSpec):
    strategy: DeploymentStrategy
    paused: NotRequired[bool]


class Deployment(Resource):
    spec: ReadOnly[DeploymentSpec]
    status: ReadOnly[ReplicatedStatus]


class StatefulSetSpec(ReplicatedSpec, total=False):
    ordinals: Mapping[str, int]
    volumeClaimTemplates: list[JsonObject]


class StatefulSet(Resource):
    spec: ReadOnly[StatefulSetSpec]
    status: ReadOnly[ReplicatedStatus]


class DaemonSet(Resource):
    spec: ReadOnly[WorkloadSpec]


class JobSpec(WorkloadSpec, total=False):
    parallelism: Required[int]
    completions: int
    suspend: bool
    backoffLimit: int
    backoffLimitPerIndex: int
    podFailurePolicy: JsonObject


class JobStatus(Conditions, total=False):
    succeeded: int
    failed: int
    uncountedTerminatedPods: Mapping[str, list[str]]


class Job(Resource):
    spec: ReadOnly[JobSpec]
    status: ReadOnly[JobStatus]


class ServiceSpec(TypedDict, total=False):
    externalTrafficPolicy: str
    selector: dict[str, str]


class Service(Resource):
    spec: ReadOnly[ServiceSpec]


class PdbSpec(TypedDict, total=False):
    selector: LabelSelector
    unhealthyPodEvictionPolicy: str


class PdbStatus(TypedDict, total=False):
    observedGeneration: int
    disruptionsAllowed: int
    currentHealthy: int
    desiredHealthy: int
    expectedPods: int


class Pdb(Resource):
    """A PodDisruptionBudget."""

    spec: ReadOnly[PdbSpec]
    status: NotRequired[ReadOnly[PdbStatus]]


class VolumeClaimSpec(TypedDict):
    accessModes: list[str]
    volumeName: NotRequired[str]


class VolumeClaim(Resource):
    spec: ReadOnly[VolumeClaimSpec]


class VolumeSpec(TypedDict, total=False):
    csi: Mapping[str, str]
    hostPath: JsonObject
    claimRef: Mapping[str, str]
    nodeAffinity: Mapping[str, NodeSelector]


class Volume(Resource):
    spec: ReadOnly[VolumeSpec]
    status: NotRequired[Mapping[str, str]]


class VolumeAttachmentSpec(TypedDict):
    nodeName: str
    source: Mapping[str, str]


class VolumeAttachment(Resource):
    spec: ReadOnly[VolumeAttachmentSpec]


class QuotaSpec(TypedDict, total=False):
    hard: Quantities
    scopes: list[str]
    scopeSelector: JsonObject


class ResourceQuota(Resource):
    spec: ReadOnly[QuotaSpec]
