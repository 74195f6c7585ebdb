"""Live reads of the candidates' pods and of what owns and protects them. Each object is read once."""

from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from orchestrator.api.disruption.status import NodeResult, Status
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.nodes.readiness import is_dead
from orchestrator.kube.objects.kinds import NAMESPACE, PDB, VOLUME, VOLUME_CLAIM, Kind
from orchestrator.kube.objects.meta import controller_of, labels_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Named, Owned, Pod
from orchestrator.kube.objects.trimming import Whole
from orchestrator.kube.objects.workload_shapes import Pdb, Volume
from orchestrator.sdk import Cluster

Made = TypeVar("Made")


@dataclass(frozen=True)
class Candidate:
    """A node that the command retires, as it is now."""

    result: NodeResult
    machine: Machine
    pods: list[Pod]
    # Those that are left to finish first.
    awaited: list[Pod]
    is_dead: bool = False

    @property
    def affected(self) -> list[Pod]:
        awaited = set(map(uid_of, self.awaited))
        return [pod for pod in self.pods if uid_of(pod) not in awaited]


@dataclass
class Shared:
    """What the checks of many nodes at once have in common."""

    # The names of the Nodes that a rollout would queue.
    queued: Collection[str] = ()
    _made: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return cast(Made, self._made[key])


class Lookups:
    def __init__(self, cluster: Cluster, command: Status, shared: Shared | None = None) -> None:
        self.shared = shared or Shared()
        self.cluster = cluster
        self.command = command

    def get(self, kind: Kind[Whole], name: str, namespace: str | None = None) -> Whole | None:
        return self.shared.once((kind, name, namespace), lambda: self.cluster.live(kind, name, namespace))

    def items(self, kind: Kind[Whole], namespace: str | None = None) -> list[Whole]:
        return self.shared.once((kind, namespace), lambda: self.cluster.live_items(kind, namespace))

    def candidate(self, result: NodeResult, machine: Machine) -> Candidate:
        command, now = self.command, self.cluster.now()
        is_chosen = result.was_down or not (command.admitted_at or command.rollout)
        dead = machine.node is not None and is_dead(machine.node, now if is_chosen else None, now)
        awaited = pods_on(self.cluster, machine, command.wait_for_pods) if command.wait_for_pods and not dead else []
        pods = pods_on(self.cluster, machine, command.pod_selector)
        return Candidate(result, machine, pods, [pod for pod in awaited if not is_finished(pod)], dead)

    def owner(self, obj: Owned, kind: Kind[Whole]) -> Whole | None:
        """The object's controller, if that is of this kind and still exists."""
        owner = controller_of(obj)
        return self.get(kind, owner["name"], namespace_of(obj)) if owner and kind.is_kind_of(owner) else None

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get(NAMESPACE, name)
        return labels_of(namespace) if namespace else {}

    def pdbs_beside(self, pod: Named) -> list[Pdb]:
        return self.items(PDB, namespace_of(pod))

    def volume(self, claim_name: str, namespace: str) -> Volume | None:
        """The one that a PersistentVolumeClaim is bound to."""
        claim = self.get(VOLUME_CLAIM, claim_name, namespace)
        name = claim["spec"].get("volumeName") if claim else None
        return self.get(VOLUME, name) if name else None
