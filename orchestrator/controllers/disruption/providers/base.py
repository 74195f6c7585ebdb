"""What a source of machines offers. Stages, checks, placement and rollouts know providers by this alone.

A provider overrides only what it has. Any of its writes may be repeated, or may arrive after the command has ended. So
each names the one machine that it is about, or fails once the thing that it changes has changed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker, PlannedClaim
from orchestrator.api.disruption.status import NodeResult, Reason, Shape
from orchestrator.controllers.disruption.nodes.budgets import Budget
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.providers.launch_tries import Choice
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import Named, Node, Quantities, Requirement, Taint
from orchestrator.sdk import Cluster


class NotConfigured(Exception):
    """A node looks like the provider's, but the provider has not been given the means to reach its machines."""


class ProviderError(KubeError):
    """A failed call to a provider's own API. A pass treats it like one to the API server, and is repeated."""


# Whether the labels of a machine that is yet to be launched could turn out to meet these.
CanMeet = Callable[[Sequence[Requirement]], bool]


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
    # It blocks too, unless it is an open command of ours that has protected the machine.
    protection: Blocker | None = None
    can_reboot: bool = False

    @classmethod
    def refusing(cls, message: str, reason: Reason = Reason.CANNOT_TERMINATE) -> "Description":
        return cls(blockers=[Blocker(reason=reason, message=message)])


@dataclass(frozen=True)
class LaunchPlan:
    """How one candidate would be replaced."""

    provider: str
    pool: str
    shape: Shape
    # The tries, best first.
    choices: list[Choice]
    can_meet: CanMeet
    # What the first try is likely to give.
    labels: dict[str, str]
    taints: list[Taint]
    # All the instance types that it may have, if these are listed.
    allowed_types: Sequence[str] = ()
    # The NodeClaim that a dry run shows.
    preview: PlannedClaim | None = None
    blockers: tuple[Blocker, ...] = ()


@dataclass(frozen=True)
class Pool:
    """A group of machines that share a budget."""

    obj: Named
    # Those that apply to the command now, and could hold it back.
    budgets: list[Budget]
    # The most that it may have of each resource, and how much it last said that it has.
    limits: Quantities = field(default_factory=dict)
    used: Quantities = field(default_factory=dict)


class Provider(ABC):
    name: str
    # Its machines are no objects that we watch. They are polled, and each is ended before its Node is deleted.
    is_external = False
    # Whether a command has to name it. Otherwise it is found from the node.
    must_be_named = False
    permissions: tuple[Permission, ...] = ()

    def recognizes(self, node: CachedNode) -> bool:
        """Whether the Node alone suggests that it is this provider's."""
        return False

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        """For a Node that has no instance. None if it is not this provider's after all. Raises NotConfigured."""
        return None

    def drain_rules(self, api: KubeApi, node: Node) -> list[DrainRule]:
        """What its own drain would heed on a node that it `recognizes`, in order of precedence."""
        return []

    def pool(self, lookups: Lookups, name: str) -> Pool | None:
        return None

    def label_choices(self, lookups: Lookups, labels: Mapping[str, str]) -> Iterable[CanMeet]:
        """For each of its pools, what it could make in place of a node with these labels."""
        return []

    def plan(self, lookups: Lookups, candidate: Candidate) -> LaunchPlan | None:
        """None if the replacement is not this provider's to make. Raises TerminalError if it is, and cannot be made."""
        return None

    def launch(self, cluster: Cluster, order: Order) -> Answer:
        """Adds one machine for a replacement that it has planned, and is done once it knows which.

        Raises TerminalError if it never will.
        """
        raise NotImplementedError

    def observe(self, cluster: Cluster, order: Order) -> Answer:
        """What has become of an external machine that the command has had made."""
        return order.done()

    def guard(self, cluster: Cluster, order: Order) -> Answer:
        """Keeps the provider from ending, by its own choice, a machine that it would not have ended without us.

        The order's stage does not go on until this is done. At the stage OVER it takes back all that it has left.
        """
        return order.done()

    @abstractmethod
    def end(self, cluster: Cluster, order: Order) -> Answer:
        """Ends this very machine, or for a replacement whatever has come of its launch. Raises TerminalError.

        An external provider is done once the machine has ended, and any other once it has deleted its object.
        """

    def reboot(self, machine: NodeResult) -> None:
        """Asks for it, and does not wait. Raises TerminalError if it will never be done."""
        raise NotImplementedError

    def sweep(self, cluster: Cluster, command_id: str) -> None:
        """Takes back what its cached objects still show of a finished or unknown command."""
        return
