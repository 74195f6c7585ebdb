"""What a source of machines must offer. Steps, checks, placement and rollouts know providers by this alone."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker, PlannedClaim
from orchestrator.api.disruption.status import NodeResult, Shape, Status
from orchestrator.controllers.disruption.checks.budgets import Budget
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.providers.launch_tries import Choice, instance_types_in
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.shapes import Named, Node, Requirement, Taint
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.contract import Permission


class PoolNotReady(Exception):
    """A launch has to wait for its pool. It is tried again until the command's timeout."""


class OverLimit(PoolNotReady):
    """The pool has filled up since admission, and may empty again."""


class LabelChoices(Protocol):
    """What the labels of a machine that is yet to be launched may turn out to be."""

    def can_meet(self, requirements: Sequence[Requirement]) -> bool: ...

    def values(self, key: str) -> list[str] | None:
        """All that the label may be, or None if these are not listed."""


@dataclass(frozen=True)
class LaunchPlan:
    """How one candidate would be replaced."""

    shape: Shape
    # The tries, best first.
    choices: list[Choice]
    constraints: LabelChoices
    # What the first try is likely to give.
    labels: dict[str, str]
    taints: list[Taint]
    # The same, as a dry run shows it.
    preview: PlannedClaim
    pool: str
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

    def plan(self, lookups: Lookups, command: Status, candidate: Candidate) -> LaunchPlan | None:
        """None if the replacement is not this provider's to make. Raises TerminalError if it is, and cannot be made."""

    def limits(self, lookups: Lookups, plans: Mapping[str, LaunchPlan]) -> list[Quota]:
        """The shares of its pools' limits that these plans, by candidate, would take."""

    def label_choices(self, lookups: Lookups, labels: Mapping[str, str]) -> Iterable[LabelChoices]:
        """For each of its pools, what it could make in place of a node with these labels."""

    def shape_of(self, lookups: Lookups, candidate: Candidate) -> Shape: ...

    def launch(self, scope: Scope, replacement: NodeResult, shape: Callable[[], Shape]) -> Instance | None:
        """Makes the machine of the replacement's name, unless it exists. That name is stored before this is called.

        Raises PoolNotReady to be called again, or TerminalError.
        """

    def can_launch(
        self, lookups: Lookups, command: Status, old: NodeResult, shape: Shape, choice: Choice, too_small: Sequence[str]
    ) -> bool:
        """Whether the pool of `old` could make this choice without those instance types."""

    def describe_try(self, replacement: NodeResult) -> str:
        """What its present try asks for."""

    def substitutes(self, scope: Scope, replacement: NodeResult) -> Iterator[NodeResult]:
        """Initialized machines that the provider has launched by itself since the commit, and that would do as well."""

    def discard(self, cluster: Cluster, instance: Instance) -> None:
        """Ends a replacement that is not needed. Raises Conflict if it has changed since it was read."""

    def restore_pools(self, scope: Scope, is_kept: Callable[[NodeResult], bool]) -> None:
        """Undoes what `launch` did to pools, but leaves room for each replacement that `is_kept`."""


class Provider(Protocol):
    name: str
    # Whether it drains a node by itself when told to end the machine. Otherwise we do so first.
    drains: bool
    # The labels that name a node's pool and capacity type. A node with the first is this provider's.
    pool_label: str | None
    capacity_type_label: str | None
    launcher: Launcher | None
    watches: tuple[Watch[Any, Any], ...]
    permissions: tuple[Permission, ...]

    def owns(self, result: NodeResult) -> bool:
        """Whether a machine that a command has stored is this provider's."""

    def find_by_name(self, cluster: Cluster, name: str, node: Node | None) -> Instance | None:
        """By a live read. `node` is the Node of that name."""

    def find_by_provider_id(self, cluster: Cluster, provider_id: str) -> Instance | None:
        """By a live read."""

    def observe(self, cluster: Cluster, result: NodeResult, live: bool) -> Instance | None:
        """The instance that has the stored name, which may be a namesake."""

    def terminate(self, cluster: Cluster, machine: Machine) -> bool:
        """Ends this very machine. Returns False if it was gone already."""

    def termination_warning(self, machine: Machine) -> str | None:
        """What a dry run should say about how the provider would end it, as a phrase that follows its name."""

    def pool(self, lookups: Lookups, name: str, command: Options, now: datetime) -> Pool | None: ...

    def instances(self, cluster: Cluster, pool: str, live: bool) -> list[Instance]: ...

    def leftovers(self, cluster: Cluster, command_id: str) -> Leftovers:
        """From the cache."""

    def release_pool(self, cluster: Cluster, pool: str, command_id: str) -> None:
        """Takes back whatever a finished command has left on the pool."""

    def warnings(self, api: KubeApi, rolling: Collection[str]) -> list[str]:
        """For `orchestrator doctor`. `rolling` names the pools that have nodes in a rollout."""
