"""A machine is a Node, a NodeClaim, or both. This finds one by what a person calls it, and again by UID."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.api.disruption.command import is_object_name
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.markers import command_of_placeholder
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NODE_CLAIM,
    POOL_LABEL,
    provider_id_of,
)
from orchestrator.kube.client.errors import KubeError, NotServed
from orchestrator.kube.objects.kinds import NODE, POD, Kind
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import Cluster

BY_PROVIDER_ID = "providerID"
BY_POOL = "pool"

# Either `Cluster.get` or `Cluster.live`.
Read = Callable[[Kind, str], Object | None]


@dataclass(frozen=True)
class Machine:
    node: Object | None = None
    claim: Object | None = None

    @property
    def parts(self) -> list[tuple[Kind, Object]]:
        """The NodeClaim comes first: a Node that registers meanwhile copies its annotations."""
        return [(kind, obj) for kind, obj in ((NODE_CLAIM, self.claim), (NODE, self.node)) if obj]

    @property
    def is_deleting(self) -> bool:
        return any(is_deleting(obj) for _, obj in self.parts)

    @property
    def is_initialized(self) -> bool:
        return self.claim is None or is_true(self.claim, "Initialized")

    @property
    def is_ready(self) -> bool:
        return self.node is not None and is_true(self.node, "Ready")

    @property
    def size(self) -> dict[str, str]:
        capacities = (obj.get("status", {}).get("capacity") for _, obj in self.parts)
        return {name: str(amount) for name, amount in next(filter(None, capacities), {}).items()}

    @property
    def labels(self) -> dict[str, str]:
        """The NodeClaim's win, because a kubelet can edit its Node's."""
        return {key: value for _, obj in reversed(self.parts) for key, value in labels_of(obj).items()}

    def identify(self, result: NodeResult) -> NodeResult:
        """Fills in the names and UIDs that are known by now."""
        if self.claim:
            result.node_claim, result.node_claim_uid = name_of(self.claim), uid_of(self.claim)
        if self.node:
            result.node, result.node_uid = name_of(self.node), uid_of(self.node)
        for _, obj in self.parts:
            result.provider_id = result.provider_id or provider_id_of(obj)
        result.node_pool = result.node_pool or self.labels.get(POOL_LABEL)
        result.capacity_type = result.capacity_type or self.labels.get(CAPACITY_TYPE)
        return result


def resolve(cluster: Cluster, reference: str) -> Machine:
    """By live reads. Raises TerminalError unless the name or provider ID means exactly one machine."""
    node = cluster.live(NODE, reference) if is_object_name(reference) else None
    claim = _claim_named(cluster, reference, node) if is_object_name(reference) else None
    provider_ids = {provider_id_of(obj) for obj in (node, claim) if obj} or {reference}
    if len(provider_ids) > 1:
        raise TerminalError(
            Reason.AMBIGUOUS_NODE, f"{reference} names a Node and an unrelated NodeClaim; use the provider ID"
        )
    if provider_id := provider_ids.pop():
        node = node or _with_provider_id(cluster, NODE, provider_id)
        claim = claim or _with_provider_id(cluster, NODE_CLAIM, provider_id)
    if node and claim and (registered := claim.get("status", {}).get("nodeName")) not in (None, name_of(node)):
        raise TerminalError(Reason.AMBIGUOUS_NODE, f"{name_of(node)} has the provider ID of another Node, {registered}")
    if not node and not claim:
        raise TerminalError(Reason.UNKNOWN_NODE, f"unknown node {reference}: no Node, NodeClaim or provider ID matches")
    return Machine(node, claim)


def _claim_named(cluster: Cluster, name: str, node: Object | None) -> Object | None:
    try:
        return cluster.live(NODE_CLAIM, name)
    except NotServed:
        # A cluster without Karpenter is fine. Taking one of its nodes for a plain one would skip its budget.
        if node and POOL_LABEL in labels_of(node):
            raise
        return None


def _with_provider_id(cluster: Cluster, kind: Kind, provider_id: str) -> Object | None:
    hinted = (cluster.live(kind, name_of(obj)) for obj in cluster.find(kind, BY_PROVIDER_ID, provider_id))
    found = [obj for obj in hinted if obj and provider_id_of(obj) == provider_id]
    found = found or cluster.find_live(kind, BY_PROVIDER_ID, provider_id)
    if len(found) > 1:
        names = " and ".join(sorted(map(name_of, found)))
        raise TerminalError(Reason.AMBIGUOUS_NODE, f"the {kind.name}s {names} share the provider ID {provider_id}")
    return found[0] if found else None


def read_machine(result: NodeResult, read: Read) -> Machine:
    """The very objects that the command knows. A namesake with another UID counts as absent."""

    def same(kind: Kind, name: str | None, uid: str | None) -> Object | None:
        obj = read(kind, name) if name else None
        return obj if obj and uid in (None, uid_of(obj)) else None

    claim = same(NODE_CLAIM, result.node_claim, result.node_claim_uid)
    if result.node or not claim:
        return Machine(same(NODE, result.node, result.node_uid), claim)
    node = same(NODE, claim.get("status", {}).get("nodeName"), None)
    return Machine(node if node and provider_id_of(node) == provider_id_of(claim) else None, claim)


def select(cluster: Cluster, kind: Kind, selector: str | None, **selectors: str) -> list[Object]:
    """A live listing by a label selector that a user wrote. Raises TerminalError if the server cannot parse it."""
    try:
        return cluster.live_items(kind, None, labelSelector=selector or "", **selectors)
    except KubeError as error:
        if error.status == 400 and selector:
            raise TerminalError(
                Reason.MALFORMED, f"{selector!r:.80} is not a label selector: {error.answer}"
            ) from error
        raise


def pods_on(cluster: Cluster, machine: Machine, selector: str | None = None) -> list[Object]:
    """Without placeholders, which are nobody's workload and need no eviction."""
    if machine.node is None:
        return []
    found = select(cluster, POD, selector, fieldSelector=f"spec.nodeName={name_of(machine.node)}")
    return [pod for pod in found if not command_of_placeholder(pod)]
