"""Live reads of the candidates' pods and of what owns and protects them. Each object is read once."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.checks import blockers
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, PDB, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import controller_of, uid_of
from orchestrator.kube.objects.pods import is_finished, is_mirror, owner_key
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import Cluster


@dataclass(frozen=True)
class Candidate:
    """A candidate as it is now."""

    result: NodeResult
    machine: Machine
    pods: list[Object]
    # The UIDs of those that are left to finish first.
    awaited: set[str]

    @property
    def affected(self) -> list[Object]:
        return [pod for pod in self.pods if uid_of(pod) not in self.awaited]


class Lookups:
    def __init__(self, cluster: Cluster, options: Options) -> None:
        self.cluster = cluster
        self._options = options
        self.get = cache(cluster.live)
        self.items = cache(cluster.live_items)
        self.pods_by_owner = cache(self._pods_by_owner)

    def candidate(self, result: NodeResult, machine: Machine) -> Candidate:
        options = self._options
        awaited = pods_on(self.cluster, machine, options.wait_for_pods) if options.wait_for_pods else []
        pods = pods_on(self.cluster, machine, options.pod_selector)
        return Candidate(result, machine, pods, {uid_of(pod) for pod in awaited if not is_finished(pod)})

    def owner(self, obj: Object, kind: Kind) -> Object | None:
        """The object's controller, if that is of this kind and still exists."""
        owner = controller_of(obj)
        if owner is None or not kind.is_kind_of(owner):
            return None
        return self.get(kind, owner["name"], obj["metadata"]["namespace"])

    def pool_of(self, candidate: Candidate) -> Object | None:
        name = candidate.result.node_pool
        return self.get(NODE_POOL, name) if name and candidate.machine.claim else None

    def pdbs_beside(self, pod: Object) -> list[Object]:
        return self.items(PDB, pod["metadata"]["namespace"])

    def deployment(self, pod: Object) -> Object | None:
        replica_set = self.owner(pod, REPLICA_SET)
        return replica_set and self.owner(replica_set, DEPLOYMENT)

    def to_evict(self, pods: list[Object]) -> tuple[list[Object], list[Blocker]]:
        """The pods that our own drain removes, and the reasons for which it may not."""
        evicted, found = [], []
        for pod in pods:
            is_daemon = DAEMON_SET.is_kind_of(controller_of(pod) or {})
            if is_mirror(pod) or (is_daemon and self.owner(pod, DAEMON_SET)):
                continue
            evicted.append(pod)
            if blocker := blockers.drain_blocker(pod, self._options, daemon_set_is_gone=is_daemon):
                found.append(blocker)
        return evicted, found

    def _pods_by_owner(self, namespace: str) -> dict[str, list[Object]]:
        found = defaultdict(list)
        for pod in self.items(POD, namespace):
            found[owner_key(pod)].append(pod)
        return found
