"""A guide is a pod on the candidate whose only job is to have affinity rules, which the scheduler applies both ways.

Its anti-affinity keeps the successors off every node that a rollout has queued. A hard taint would keep all other pods
off them too, for days. Its affinity draws them to the replacement, where their room is held and their images are.
"""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.api.disruption.moves import Workload
from orchestrator.api.moments import earliest
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods.cached_pods import BY_KEPT_OUT, PODS, CachedPod, anti_affinity_of
from orchestrator.controllers.disruption.pods.workloads import is_shared_label
from orchestrator.controllers.disruption.storage import topics
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import cached_labels, created_at, labels_of, name_of, namespace_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import JsonObject, Named, Node, Pod, PodAffinityTerm

# Its kubelet ends it after this long, so that it binds nobody if no worker is left to remove it.
_LIFETIME = timedelta(minutes=10)
# A successor can be refused for a moment, until the scheduler sees that its placeholder has gone.
_PATIENCE = timedelta(seconds=4)


class Guidance:
    def __init__(self, lookups: Lookups, record: Named | None, present: Pod | None) -> None:
        self._cluster, self._command = lookups.cluster, lookups.command
        self._record, self._present = record, present
        self._has_tried = False
        # When a pod that the guide keeps out will have waited too long.
        self.look_by: datetime | None = None

    @property
    def topics(self) -> set[str]:
        terms = anti_affinity_of(self._present) if self._present else []
        return {topics.of_kept_out(namespace) for term in terms for namespace in term["namespaces"]}

    def keep(
        self, candidates: Sequence[Candidate], departures: Sequence[Departure], workloads: Sequence[Workload]
    ) -> None:
        """There is one from the commit until the last batch has ended."""
        moving = {each.title for each in workloads if each.is_moving}
        placed = (each for each in departures if each.title and each.way in (Way.SURGE, Way.EVICT, Way.DOWN))
        leaving = [each.pod for each in placed if pods.is_active(each.pod) or each.title in moving]
        home = next((each for each in candidates if each.machine.node and not each.is_dead), None)
        if present := self._present:
            ended_by = present["status"].get("reason") if pods.is_finished(present) else None
            is_in_the_way = any(map(self._must_give_way, anti_affinity_of(present)))
            if is_in_the_way or ended_by == "DeadlineExceeded" or not (moving or leaving):
                placeholders.remove(self._cluster, [present])
                self._present = None
                if home and any(map(self._kept_out_by, anti_affinity_of(present))):
                    self._rouse_scheduler(home)
            if is_in_the_way:
                self._warn("some would otherwise have no node")
            elif pods.is_finished(present) and self._present:
                self._warn("its kubelet does not run the pod that keeps them off")
        if leaving and home and not self._present and not self._has_tried:
            self._has_tried = True
            terms = {str(term): term for pod in leaving if (term := _term(pod)) and not self._must_give_way(term)}
            self._create(home, list(terms.values()))

    def _must_give_way(self, term: PodAffinityTerm) -> bool:
        """A pod is better moved twice than not running. It need not be a successor, if it has the same labels."""
        due = min((created_at(pod) + _PATIENCE for pod in self._kept_out_by(term)), default=None)
        if due and self._cluster.now() >= due:
            return True
        self.look_by = earliest(self.look_by, due)
        return False

    def _kept_out_by(self, term: PodAffinityTerm) -> list[CachedPod]:
        beside = (pod for pod in self._kept_out if namespace_of(pod) in term["namespaces"])
        return [pod for pod in beside if matches(term["labelSelector"], cached_labels(pod))]

    def _rouse_scheduler(self, home: Candidate) -> None:
        """Up to Kubernetes 1.34, it would try such a pod again only after minutes, but does when a cordon is lifted."""
        node = self._cluster.live(NODE, home.result.node or "")
        for is_cordoned in (False, True):
            change = partial(markers.flip_cordon, command=self._command.id, is_cordoned=is_cordoned)
            node = node and self._cluster.edit(NODE, node, change)

    @cached_property
    def _kept_out(self) -> list[CachedPod]:
        return self._cluster.find_cached(PODS, BY_KEPT_OUT, "true")

    def _create(self, home: Candidate, terms: Sequence[PodAffinityTerm]) -> None:
        cluster, command, node = self._cluster, self._command, home.machine.node
        if node is None or not terms or _is_full(node, home.pods):
            return
        brought = (cluster.get(NODES, each.node) for each in command.with_role("replacement") if each.node)
        for each in (node, *filter(None, brought)):
            cluster.edit(NODE, each, partial(markers.pair, command=command.id))
        owners = [NODE.reference(node), *([DISRUPTION.reference(self._record)] if self._record else [])]
        manifest = placeholders.sleeper(cluster, command, "guide-" + digest(command.id, 20), owners)
        manifest["metadata"]["labels"][markers.GUIDE] = "true"
        manifest["spec"] |= {
            "nodeName": name_of(node),
            "activeDeadlineSeconds": int(_LIFETIME.total_seconds()),
            "tolerations": [{"operator": "Exists"}],
            "affinity": _affinity(terms),
        }
        try:
            with suppress(Conflict):
                self._present = cluster.create(POD, manifest)
        except KubeError as error:
            if error.is_general:
                raise
            self._warn("the cluster refuses the pod that keeps them off")

    def _warn(self, why: str) -> None:
        self._command.note_warning(f"pods may move to queued nodes, since {why}")


def _is_full(node: Node, present: Sequence[Pod]) -> bool:
    """Its kubelet would reject one more pod."""
    most = pods.parse_resources(node["status"].get("allocatable")).get("pods")
    return most is not None and sum(not pods.is_finished(pod) for pod in present) >= most


def _term(pod: Pod) -> PodAffinityTerm | None:
    """It bars the pod's successor from the queued nodes."""
    labels = {key: value for key, value in sorted(labels_of(pod).items()) if is_shared_label(key)}
    if not labels:
        return None
    return {
        "labelSelector": {"matchLabels": labels},
        "namespaces": [namespace_of(pod)],
        "topologyKey": markers.QUEUED_LABEL,
    }


def _affinity(terms: Sequence[PodAffinityTerm]) -> JsonObject:
    # With the least weight, so that whatever a workload prefers itself counts for more.
    drawing = [{"weight": 1, "podAffinityTerm": {**each, "topologyKey": markers.PAIR_LABEL}} for each in terms]
    return {
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": drawing},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms},
    }
