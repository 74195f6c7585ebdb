"""Live reads of the candidates' pods and of what owns and protects them. Each object is read once."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.checks import blockers
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, PDB, POD, REPLICA_SET, VOLUME, VOLUME_CLAIM, Kind
from orchestrator.kube.objects.meta import controller_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_finished, is_mirror, owner_key
from orchestrator.kube.objects.shapes import Named, Owned, Pod
from orchestrator.kube.objects.workload_shapes import Deployment, Pdb, Volume
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.trimming import Whole


@dataclass(frozen=True)
class Candidate:
    """A node that the command retires, as it is now."""

    result: NodeResult
    machine: Machine
    pods: list[Pod]
    # The UIDs of those that are left to finish first.
    awaited: set[str]

    @property
    def affected(self) -> list[Pod]:
        return [pod for pod in self.pods if uid_of(pod) not in self.awaited]


class Lookups:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self.cluster = cluster
        self._options = options
        self._get: Callable[..., Any] = cache(cluster.live)
        self._items: Callable[..., Any] = cache(cluster.live_items)
        self.pods_by_owner = cache(self._pods_by_owner)

    def get(self, kind: Kind[Whole], name: str, namespace: str | None = None) -> Whole | None:
        return cast("Whole | None", self._get(kind, name, namespace))

    def items(self, kind: Kind[Whole], namespace: str | None = None) -> list[Whole]:
        return cast("list[Whole]", self._items(kind, namespace))

    def candidate(self, result: NodeResult, machine: Machine) -> Candidate:
        options = self._options
        awaited = pods_on(self.cluster, machine, options.wait_for_pods) if options.wait_for_pods else []
        pods = pods_on(self.cluster, machine, options.pod_selector)
        return Candidate(result, machine, pods, {uid_of(pod) for pod in awaited if not is_finished(pod)})

    def owner(self, obj: Owned, kind: Kind[Whole]) -> Whole | None:
        """The object's controller, if that is of this kind and still exists."""
        owner = controller_of(obj)
        return self.get(kind, owner["name"], namespace_of(obj)) if owner and kind.is_kind_of(owner) else None

    def pdbs_beside(self, pod: Named) -> list[Pdb]:
        return self.items(PDB, namespace_of(pod))

    def deployment(self, pod: Pod) -> Deployment | None:
        replica_set = self.owner(pod, REPLICA_SET)
        return self.owner(replica_set, DEPLOYMENT) if replica_set else None

    def volume(self, claim_name: str, namespace: str) -> Volume | None:
        """The one that a PersistentVolumeClaim is bound to."""
        claim = self.get(VOLUME_CLAIM, claim_name, namespace)
        name = claim["spec"].get("volumeName") if claim else None
        return self.get(VOLUME, name) if name else None

    def to_evict(self, pods: list[Pod]) -> tuple[list[Pod], list[Blocker]]:
        """The pods that our own drain removes, and the reasons for which it may not."""
        evicted, found = [], []
        for pod in pods:
            is_daemon = DAEMON_SET.is_kind_of(controller_of(pod))
            if is_mirror(pod) or (is_daemon and self.owner(pod, DAEMON_SET)):
                continue
            evicted.append(pod)
            if blocker := blockers.drain_blocker(pod, self._options, daemon_set_is_gone=is_daemon):
                found.append(blocker)
        return evicted, found

    def _pods_by_owner(self, namespace: str) -> dict[str, list[Pod]]:
        found = defaultdict(list)
        for pod in self.items(POD, namespace):
            found[owner_key(pod)].append(pod)
        return found
