"""A machine is a Node, its provider's own object for it, or both."""

from dataclasses import dataclass
from typing import Generic, NamedTuple

from typing_extensions import ReadOnly, TypeVar

from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.markers import PINNED, command_of_placeholder
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import JOB, NODE, POD, Kind
from orchestrator.kube.objects.meta import (
    cached_labels,
    controller_of,
    is_deleting,
    is_true,
    labels_of,
    name_of,
    uid_of,
)
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Conditions, HasNodeSpec, Labelled, Node, NodeInfo, Pod, Quantities
from orchestrator.kube.objects.trimming import Whole
from orchestrator.sdk import Cluster


class CachedNodeStatus(Conditions, total=False):
    nodeInfo: ReadOnly[NodeInfo]


class CachedNode(Labelled, HasNodeSpec):
    """It has all its labels. Its conditions have no reason or message, and most of its annotations no value."""

    status: ReadOnly[CachedNodeStatus]


NodeShape = TypeVar("NodeShape", bound=CachedNode, covariant=True, default=Node)


class Instance(NamedTuple):
    """A provider's own object for one machine, such as a NodeClaim. A status names it in `nodeClaim`."""

    kind: Kind
    # It carries our markers, as a Node does.
    obj: Labelled
    provider_id: str | None
    node_name: str | None
    capacity: Quantities
    # Only if it was read live.
    allocatable: Quantities
    is_initialized: bool
    # The cloud has been told to end the machine.
    is_terminating: bool
    is_drifted: bool
    # What an uninitialized machine is waiting for, as a phrase that follows its name.
    launch_progress: str
    startup_seconds: float | None


@dataclass(frozen=True)
class Machine(Generic[NodeShape]):
    """A plain `Machine` was read live. A `Machine[CachedNode]` may be from the cache, and offers less."""

    node: NodeShape | None = None
    instance: Instance | None = None

    @property
    def parts(self) -> list[tuple[Kind, Labelled]]:
        """The instance comes first: a Node that registers meanwhile copies its annotations."""
        parts = [(self.instance.kind, self.instance.obj)] if self.instance else []
        return [*parts, (NODE, self.node)] if self.node else parts

    @property
    def is_deleting(self) -> bool:
        return any(is_deleting(obj) for _, obj in self.parts)

    @property
    def is_initialized(self) -> bool:
        return self.instance is None or self.instance.is_initialized

    @property
    def is_ready(self) -> bool:
        return self.node is not None and is_true(self.node, "Ready")

    @property
    def provider_id(self) -> str | None:
        return (self.instance and self.instance.provider_id) or (provider_id_of(self.node) if self.node else None)

    @property
    def cached_labels(self) -> dict[str, str]:
        """The instance's win, because a kubelet can edit its Node's."""
        return {key: value for _, obj in reversed(self.parts) for key, value in cached_labels(obj).items()}

    @property
    def labels(self: "Machine[Node]") -> dict[str, str]:
        return self.cached_labels

    @property
    def size(self: "Machine[Node]") -> dict[str, str]:
        reported = self.node.get("status", {}).get("capacity") if self.node else None
        capacity = (self.instance and self.instance.capacity) or reported or {}
        return {name: str(amount) for name, amount in capacity.items()}

    def identify(self, result: NodeResult) -> NodeResult:
        """Fills in the names and UIDs that are known by now."""
        if self.instance:
            result.node_claim, result.node_claim_uid = name_of(self.instance.obj), uid_of(self.instance.obj)
        if self.node:
            result.node, result.node_uid = name_of(self.node), uid_of(self.node)
        result.provider_id = result.provider_id or self.provider_id
        return result


def select(cluster: Cluster, kind: Kind[Whole], selector: str | None, **selectors: str) -> list[Whole]:
    """A live listing by a label selector that a user wrote. Raises TerminalError if the server cannot parse it."""
    try:
        return cluster.live_items(kind, None, labelSelector=selector or "", **selectors)
    except KubeError as error:
        if error.status == 400 and selector:
            message = f"{selector!r:.80} is not a label selector: {error.quoted}"
            raise TerminalError(Reason.MALFORMED, message) from error
        raise


def pods_on(cluster: Cluster, machine: Machine[CachedNode], selector: str | None = None) -> list[Pod]:
    """Without our own, which are nobody's workload and need no eviction."""
    if machine.node is None:
        return []
    found = select(cluster, POD, selector, fieldSelector=f"spec.nodeName={name_of(machine.node)}")
    return [pod for pod in found if not is_our_own(pod)]


def is_our_own(pod: Pod) -> bool:
    """A placeholder, or the pod of a Job that tests or reboots its node."""
    return bool(command_of_placeholder(pod)) or (PINNED in labels_of(pod) and JOB.is_kind_of(controller_of(pod)))
