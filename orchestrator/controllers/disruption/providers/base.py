"""What a source of machines offers. Steps, checks, placement and rollouts know providers by this alone.

A provider overrides only what it has. `Provider` as it stands deletes a Node and leaves its machine alone.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker, PlannedClaim
from orchestrator.api.disruption.status import NodeResult, NodeState, Shape, Status
from orchestrator.controllers.disruption.checks.budgets import Budget
from orchestrator.controllers.disruption.eviction.marks import DrainRule
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Instance, Machine
from orchestrator.controllers.disruption.providers.launch_tries import Choice, instance_types_in
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.shapes import Named, Node, Requirement, Taint
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.contract import Permission


class StillWaiting(Exception):
    """The provider has not finished. It is asked again, until the command's deadline."""


class OverLimit(StillWaiting):
    """The pool has filled up since admission, and may empty again."""


class NotConfigured(Exception):
    """A node looks like the provider's, but the provider has not been given the means to reach its machines."""


class ProviderError(KubeError):
    """A failed call to a provider's own API. A pass treats it like one to the API server, and is repeated."""


class LabelChoices(Protocol):
    """What the labels of a machine that is yet to be launched may turn out to be."""

    def can_meet(self, requirements: Sequence[Requirement]) -> bool: ...

    def values(self, key: str) -> list[str] | None:
        """All that the label may be, or None if these are not listed."""


@dataclass(frozen=True)
class Description:
    """A candidate's machine, and what stands in the way of doing with it what a command asks."""

    machine_id: str | None = None
    group: str | None = None
    blockers: Sequence[Blocker] = ()
    # Each is a phrase that follows the node's name.
    warnings: Sequence[str] = ()
    # How many machines its group is meant to have, if the provider can tell.
    group_size: int | None = None


@dataclass(frozen=True)
class LaunchPlan:
    """How one candidate would be replaced."""

    provider: str
    pool: str
    shape: Shape
    # The tries, best first.
    choices: list[Choice]
    constraints: LabelChoices
    # What the first try is likely to give.
    labels: dict[str, str]
    taints: list[Taint]
    # The NodeClaim that a dry run shows.
    preview: PlannedClaim | None = None
    blockers: tuple[Blocker, ...] = ()

    @property
    def instance_types(self) -> list[str]:
        return instance_types_in(self.choices)


@dataclass(frozen=True)
class Pool:
    """A group of machines that share a budget."""

    obj: Named
    # Those that apply to the command now, and could hold it back.
    budgets: list[Budget]


@dataclass(frozen=True)
class Leftovers:
    """A provider's objects that still point to a command."""

    instances: Sequence[Instance] = ()
    pools: Sequence[str] = ()


class Launcher(Protocol):
    """The part of a provider that adds machines."""

    @abstractmethod
    def plan(self, lookups: Lookups, command: Status, candidate: Candidate) -> LaunchPlan | None:
        """None if the replacement is not this provider's to make. Raises TerminalError if it is, and cannot be made."""

    @abstractmethod
    def new_replacement(self, name: str, candidate: NodeResult, plan: LaunchPlan) -> NodeResult:
        """What is stored before the launch. `name` is the launch's key."""

    @abstractmethod
    def shape_of(self, lookups: Lookups, candidate: Candidate) -> Shape: ...

    @abstractmethod
    def launch(self, scope: Scope, replacement: NodeResult, shape: Callable[[], Shape]) -> Instance | None:
        """Adds one machine for the replacement, however often it is called, and returns once it knows which.

        Raises StillWaiting to be called again, or TerminalError.
        """

    @abstractmethod
    def discard(self, scope: Scope, replacement: NodeResult, machine: Machine) -> None:
        """Undoes the launch, whatever came of it. Raises StillWaiting, or Conflict if `machine` is out of date."""

    def keep(self, scope: Scope, replacement: NodeResult) -> None:
        """In place of `discard`, for an external machine that has workloads."""
        return

    def locate(self, scope: Scope, replacement: NodeResult) -> None:
        """Stores what has become known of an external machine. Raises ReplacementLost if it will never serve."""
        return

    def limits(self, lookups: Lookups, plans: Mapping[str, LaunchPlan]) -> list[Quota]:
        """The shares of its pools' limits that these plans, by candidate, would take."""
        return []

    def label_choices(self, lookups: Lookups, labels: Mapping[str, str]) -> Iterable[LabelChoices]:
        """For each of its pools, what it could make in place of a node with these labels."""
        return []

    def can_launch(
        self, lookups: Lookups, command: Status, old: NodeResult, shape: Shape, choice: Choice, too_small: Sequence[str]
    ) -> bool:
        """Whether the pool of `old` could make this choice without those instance types."""
        return False

    def describe_try(self, replacement: NodeResult) -> str:
        """What its present try asks for."""
        return "planned"

    def substitutes(self, scope: Scope, replacement: NodeResult) -> Iterable[NodeResult]:
        """Initialized machines that the provider has launched by itself since the commit, and that would do as well."""
        return []

    def restore_pools(self, scope: Scope, is_kept: Callable[[NodeResult], bool]) -> None:
        """Undoes what `launch` did to the `raised_pools`, but leaves room for each replacement that `is_kept`."""
        return


class Provider:
    name: str
    # Its machines are no objects that we watch. They are polled, and each is ended before its Node is deleted.
    is_external = False
    # Whether a command has to name it. Otherwise it is found from the node.
    must_be_named = False
    # The labels that name a node's pool and capacity type.
    pool_label: str | None = None
    capacity_type_label: str | None = None
    launcher: Launcher | None = None
    watches: tuple[Watch[Any, Any], ...] = ()
    permissions: tuple[Permission, ...] = ()

    def recognizes(self, node: CachedNode) -> bool:
        """Whether the Node alone suggests that it is this provider's."""
        return False

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        """None if the node is not this provider's after all. Raises NotConfigured."""
        return Description()

    def drain_rules(self, api: KubeApi, node: Node) -> list[DrainRule]:
        """What its own drain would heed on a node that it `recognizes`, in order of precedence."""
        return []

    def before_drain(self, scope: Scope, candidate: NodeResult) -> None:
        """After the commit. Raises StillWaiting while no pod may be evicted yet."""

    def terminate(self, scope: Scope, candidate: NodeResult, machine: Machine) -> None:
        """Ends this very machine, however often it is called. An external one raises StillWaiting until it has ended.

        Otherwise it sets `deleted_at` if its delete was accepted.
        """
        if candidate.state != NodeState.DELETING and machine.node and scope.cluster.delete(NODE, machine.node):
            candidate.deleted_at = scope.context.now()

    def can_reboot(self) -> bool:
        return False

    def reboot(self, scope: Scope, candidate: NodeResult) -> None:
        """Asks for it, and does not wait. Raises TerminalError if it will never be done."""
        raise NotImplementedError

    def release(self, scope: Scope, result: NodeResult) -> None:
        """Removes what the command has noted outside the cluster's Nodes, as it ends."""

    def warnings(self, api: KubeApi, rolling: Collection[str]) -> list[str]:
        """For `orchestrator doctor`. `rolling` names the pools that have nodes in a rollout."""
        return []

    # The rest is for a provider whose machines are objects in the cluster.

    def find_by_name(self, cluster: Cluster, name: str, node: Node | None) -> Instance | None:
        """By a live read. `node` is the Node of that name."""
        return None

    def find_by_provider_id(self, cluster: Cluster, provider_id: str) -> Instance | None:
        """By a live read."""
        return None

    def observe(self, cluster: Cluster, result: NodeResult, live: bool) -> Instance | None:
        """The instance that has the stored name, which may be a namesake."""
        return None

    def pool(self, lookups: Lookups, name: str, command: Options, now: datetime) -> Pool | None:
        return None

    def instances(self, cluster: Cluster, pool: str, live: bool) -> list[Instance]:
        return []

    def drifted(self, cluster: Cluster, live: bool) -> list[Instance]:
        """Its watch has the index BY_DRIFT, so that a change wakes the policies that ask."""
        return []

    def leftovers(self, cluster: Cluster, command_id: str) -> Leftovers:
        """From the cache."""
        return Leftovers()

    def release_pool(self, cluster: Cluster, pool: str, command_id: str) -> None:
        """Takes back whatever a finished command has left on the pool."""
