"""Karpenter's kinds, their shapes, and its labels."""

from typing import NotRequired, Required

from typing_extensions import ReadOnly, TypedDict

from orchestrator.controllers.disruption.nodes.budgets import Budget
from orchestrator.controllers.disruption.providers import launch_tries
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import (
    Conditions,
    Labelled,
    Quantities,
    Requirement,
    Resource,
    ResourceRequirements,
    Taint,
)

NAME = "karpenter"
POOL_LABEL = "karpenter.sh/nodepool"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
CAPACITY_TYPE = launch_tries.CAPACITY_TYPE


class NodeClassRef(TypedDict):
    group: str
    kind: str
    name: str


class NodeClaimSpec(TypedDict, total=False):
    nodeClassRef: Required[NodeClassRef]
    requirements: Required[list[Requirement]]
    resources: ResourceRequirements
    taints: list[Taint]
    startupTaints: list[Taint]
    expireAfter: str
    terminationGracePeriod: str


class CachedClaimStatus(Conditions, total=False):
    providerID: str
    nodeName: str
    capacity: Quantities


class NodeClaimStatus(CachedClaimStatus, total=False):
    allocatable: Quantities


class CachedClaim(Labelled):
    status: NotRequired[ReadOnly[CachedClaimStatus]]


class NodeClaim(Resource):
    spec: ReadOnly[NodeClaimSpec]
    status: NotRequired[ReadOnly[NodeClaimStatus]]


class TemplateMeta(TypedDict, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class NodeClaimTemplate(TypedDict):
    metadata: NotRequired[TemplateMeta]
    spec: NodeClaimSpec


class PoolDisruption(TypedDict, total=False):
    budgets: list[Budget]


class NodePoolSpec(TypedDict, total=False):
    template: Required[NodeClaimTemplate]
    disruption: PoolDisruption
    limits: Quantities
    replicas: int


class NodePoolStatus(Conditions, total=False):
    resources: Quantities


class NodePool(Resource):
    spec: ReadOnly[NodePoolSpec]
    status: NotRequired[ReadOnly[NodePoolStatus]]


NODE_CLAIM: Kind[NodeClaim] = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims", optional=True)
NODE_POOL: Kind[NodePool] = Kind("karpenter.sh/v1", "NodePool", "nodepools", optional=True)
