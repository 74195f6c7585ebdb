"""What runs on the fleet, and where each pod starts."""

import math
import random
from dataclasses import dataclass, replace

from orchestrator.kube.objects.kinds import DEPLOYMENT, PDB, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import full_name
from orchestrator.sandbox.simulation import PREFIX

NAMESPACE_PREFIX = "team-"
# Of a node's 3,900 or 4,000, so that one pod more never fits.
_MILLICORES = 3800
_NODES_PER_COPY = 12


@dataclass(frozen=True)
class Workload:
    name: str
    replicas: int
    # Its PodDisruptionBudget's, if it has one.
    max_unavailable: int | str | None = None
    kind: Kind = DEPLOYMENT
    namespace: str = ""

    @property
    def key(self):
        return full_name(self.name, self.namespace)

    @property
    def can_be_doubled(self):
        return self.kind is DEPLOYMENT


_DEPLOYMENTS = (
    Workload("web", 24, "25%"),
    Workload("api", 8, 1),
    Workload("search", 8, 1),
    Workload("queue", 6, 1),
    *(Workload(f"pair-{number}", 2) for number in range(1, 5)),
    *(Workload(f"single-{number}", 1) for number in range(1, 7)),
)
# One more pod for each node.
_STATEFUL_SETS = (
    *(Workload(f"database-{number}", 3, 1, STATEFUL_SET) for number in range(1, 4)),
    Workload("cache", 2, kind=STATEFUL_SET),
    Workload("ledger", 1, kind=STATEFUL_SET),
)


@dataclass(frozen=True)
class Fleet:
    nodes: int = _NODES_PER_COPY
    # What each 12 nodes run, in a namespace of their own.
    copied: tuple[Workload, ...] = _DEPLOYMENTS
    # How many pods fit on a node.
    room: int = 5
    boot: float = 10
    pull: float = 5
    start: float = 3
    stop: float = 2

    @property
    def pods_per_node(self):
        return sum(each.replicas for each in self.copied) // _NODES_PER_COPY

    def workloads(self):
        """The last copy is cut short if the nodes are no multiple of 12."""
        made, left = [], self.nodes * self.pods_per_node
        for copy in range(math.ceil(self.nodes / _NODES_PER_COPY)):
            for each in self.copied:
                if left:
                    made.append(
                        replace(each, namespace=f"{NAMESPACE_PREFIX}{copy + 1}", replicas=min(each.replicas, left))
                    )
                    left -= made[-1].replicas
        return made

    def places(self, nodes, seed):
        """The nodes of each workload's pods, by its key."""
        slots = list(nodes) * self.pods_per_node
        random.Random(seed).shuffle(slots)
        return {each.key: [slots.pop() for _ in range(each.replicas)] for each in self.workloads()}

    def manifests(self, workload):
        """Pairs of a kind and an object."""
        metadata, labels = {"name": workload.name, "namespace": workload.namespace}, {"app": workload.name}
        container = {
            "name": "main",
            "image": f"registry.example/{workload.key}:" + (f"pull-{self.pull:g}s" if self.pull else "1"),
            "resources": {"requests": {"cpu": f"{_MILLICORES // self.room}m"}},
            "readinessProbe": {"httpGet": {"port": 8080}},
        }
        delays = {PREFIX + "start-delay": f"{self.start:g}s", PREFIX + "stop-delay": f"{self.stop:g}s"}
        template = {"metadata": {"labels": labels, "annotations": delays}, "spec": {"containers": [container]}}
        selector = {"matchLabels": labels}
        spec = {"replicas": workload.replicas, "selector": selector, "template": template}
        yield workload.kind, workload.kind.new(metadata, spec=spec)
        if workload.max_unavailable:
            yield PDB, PDB.new(metadata, spec={"selector": selector, "maxUnavailable": workload.max_unavailable})


VARIANTS = {
    "plain": Fleet(),
    "statefulsets": Fleet(copied=(*_DEPLOYMENTS, *_STATEFUL_SETS), room=6),
    "no-pull": Fleet(pull=0),
    "slack": Fleet(room=8),
}
