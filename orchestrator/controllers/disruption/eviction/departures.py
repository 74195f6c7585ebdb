"""What the loop is told of a pod that is on a candidate."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.pods.losses import Loss
from orchestrator.controllers.disruption.pods.pdbs import is_held_by
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Deployment, Pdb


class Way(StrEnum):
    # A daemon, or a pod that a mark tells us to leave alone.
    STAY = "stay"
    # A successor that came back past the cordon. It would do so again, and is left alone too.
    RETURNED = "returned"
    # The new pod comes first.
    SURGE = "surge"
    # The old pod goes first.
    EVICT = "evict"
    # Its successor has to wait for this very node.
    PARK = "park"
    # Its successor will never run, since its volume is lost with the machine.
    ABANDON = "abandon"
    # It is down already, so there is nothing to keep up and nothing to wait for.
    DOWN = "down"
    # It has no successor.
    DROP = "drop"


@dataclass(frozen=True)
class Departure:
    pod: Pod
    way: Way
    workload: Workload | None = None
    # The PodDisruptionBudgets that have a say in its eviction.
    pdbs: Sequence[Pdb] = ()
    losses: Sequence[Loss] = ()
    # The Deployment, if its pod may be doubled. Otherwise `obstacle` may say why not.
    deployment: Deployment | None = None
    obstacle: str | None = None
    # How many of that Deployment's pods may be doubled at once.
    allowance: int = 1
    # From a rule of its provider's. Lower goes first.
    order: int = 0
    # The titles of the workloads that it must be near, and so cannot move before.
    leaders: frozenset[str] = frozenset()
    # Its machine is dead and will be ended, whether or not the pod can be evicted.
    is_moot: bool = False

    @property
    def uid(self) -> str:
        return uid_of(self.pod)

    @property
    def node(self) -> str:
        return self.pod["spec"]["nodeName"]

    @property
    def title(self) -> str | None:
        return self.workload.title if self.workload else None

    @property
    def holds_node(self) -> bool:
        """Whether its node is not empty while it is there."""
        return self.way not in (Way.STAY, Way.RETURNED) and not self.is_moot and not pods.has_stopped(self.pod)

    @property
    def is_held(self) -> bool:
        """Whether a PodDisruptionBudget would deny its eviction now."""
        return any(is_held_by(self.pod, pdb) for pdb in self.pdbs)

    @property
    def turn(self) -> tuple[int, int]:
        """What cannot be undone follows what can. Agents and critical pods serve the others, and so go last."""
        if pods.is_critical(self.pod):
            return self.order, 3
        if pods.is_agent(self.pod):
            return self.order, 2
        return self.order, int(self.way in (Way.PARK, Way.ABANDON, Way.DROP))
