"""Karpenter's names, kinds and shapes, as the sandbox uses them.

The controller has its own. The sandbox is there to judge it, so the two must not share a mistake.
"""

from typing import NotRequired

from typing_extensions import ReadOnly, TypedDict

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Conditions, Quantities, Requirement, Resource, ResourceRequirements, Taint

CAPACITY_TYPE = "karpenter.sh/capacity-type"
DISRUPTED_TAINT = "karpenter.sh/disrupted"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
FINALIZER = "karpenter.sh/termination"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
POOL_LABEL = "karpenter.sh/nodepool"


class NodeClassReference(TypedDict):
    group: str
    kind: str
    name: str


class NodeClaimSpec(TypedDict):
    nodeClassRef: NodeClassReference
    requirements: list[Requirement]
    resources: NotRequired[ResourceRequirements]
    taints: NotRequired[list[Taint]]
    startupTaints: NotRequired[list[Taint]]
    terminationGracePeriod: NotRequired[str]


class NodeClaimStatus(Conditions, total=False):
    providerID: str
    nodeName: str
    capacity: Quantities
    allocatable: Quantities


class NodeClaim(Resource):
    spec: ReadOnly[NodeClaimSpec]
    status: NotRequired[ReadOnly[NodeClaimStatus]]


class TemplateMeta(TypedDict, total=False):
    labels: dict[str, str]
    annotations: dict[str, str]


class NodeClaimTemplate(TypedDict):
    metadata: NotRequired[TemplateMeta]
    spec: NodeClaimSpec


class Budget(TypedDict, total=False):
    nodes: str
    reasons: list[str]
    schedule: str


class DisruptionPolicy(TypedDict, total=False):
    consolidateAfter: str
    budgets: list[Budget]


class NodePoolSpec(TypedDict):
    template: NodeClaimTemplate
    disruption: NotRequired[DisruptionPolicy]
    limits: NotRequired[Quantities]
    replicas: NotRequired[int]
    weight: NotRequired[int]


class NodePool(Resource):
    spec: ReadOnly[NodePoolSpec]
    status: NotRequired[ReadOnly[Conditions]]


NODE_CLAIM: Kind[NodeClaim] = Kind("karpenter.sh/v1", "NodeClaim", "nodeclaims", optional=True)
NODE_POOL: Kind[NodePool] = Kind("karpenter.sh/v1", "NodePool", "nodepools", optional=True)


def claim_provider_id(claim: NodeClaim) -> str | None:
    """None until its machine has been launched."""
    return claim.get("status", {}).get("providerID") or None


def claim_taints(claim: NodeClaim) -> list[Taint]:
    """Those that its Node keeps, and not the startup taints."""
    return claim["spec"].get("taints") or []
