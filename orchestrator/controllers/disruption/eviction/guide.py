"""A guide is a pod on the candidate whose only job is to have affinity rules, which the scheduler applies both ways.

Its anti-affinity keeps the successors off every node that a rollout has queued. A hard taint would keep all other pods
off them too, for days. Its affinity draws them to the replacement, where their room is held and their images are.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.eviction.departures import Departure, Way
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods.workloads import Group, is_shared_label
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import created_at, labels_of, name_of, namespace_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import JsonObject, Named, Node, Pod

# Its kubelet ends it after this long, so that it binds nobody if no worker is left to remove it.
_LIFETIME = timedelta(minutes=10)
# A successor can be refused for a moment, until the scheduler sees that its placeholder has gone.
_PATIENCE = timedelta(seconds=4)
_KEPT_OUT = "existing pods anti-affinity"


class Guidance:
    def __init__(self, lookups: Lookups, record: Named | None, present: Pod | None) -> None:
        self._cluster, self._command = lookups.cluster, lookups.command
        self._record, self._present = record, present
        self._is_off = False

    def keep(
        self,
        candidates: Sequence[Candidate],
        departures: Sequence[Departure],
        groups: Mapping[str, Group],
        workloads: Sequence[Workload],
    ) -> None:
        """There is one from when the first batch begins until the last has ended."""
        moving = {each.title for each in workloads if each.is_moving}
        placed = [each for each in departures if each.title and each.way in (Way.SURGE, Way.EVICT, Way.DOWN)]
        titles = moving | {each.title for each in placed if pods.is_active(each.pod)}
        home = next((each for each in candidates if each.machine.node and not each.is_dead), None)
        if self._is_off:
            return
        if any(self._is_kept_out(pod) for title in titles if title for pod in groups[title].active):
            # It is better moved twice than not running, and any other command's guide may keep it out too.
            placeholders.remove(self._cluster, placeholders.listed(self._cluster, label=markers.GUIDE))
            self._is_off = True
        elif self._present and (not titles or self._present["status"].get("reason") == "DeadlineExceeded"):
            placeholders.remove(self._cluster, [self._present])
            self._present = None
        if moving and home and not self._present and not self._is_off:
            self._create(home, [each.pod for each in placed])

    def _is_kept_out(self, pod: Pod) -> bool:
        return _KEPT_OUT in (pods.refusal_of(pod) or "") and self._cluster.now() >= created_at(pod) + _PATIENCE

    def _create(self, home: Candidate, leaving: Sequence[Pod]) -> None:
        cluster, command, node = self._cluster, self._command, home.machine.node
        terms = list({str(term): term for pod in leaving if (term := _term(pod))}.values())
        self._is_off = node is None or not terms or _is_full(node, home.pods)
        if node is None or self._is_off:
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
        self._is_off = True
        try:
            with suppress(Conflict):
                self._present, self._is_off = cluster.create(POD, manifest), False
        except KubeError as error:
            if error.is_general:
                raise
            command.note_warning("pods may move to queued nodes, since the cluster refuses the pod that keeps them off")


def _is_full(node: Node, present: Sequence[Pod]) -> bool:
    """Its kubelet would reject one more pod."""
    most = pods.parse_resources(node["status"].get("allocatable")).get("pods")
    return most is not None and sum(not pods.is_finished(pod) for pod in present) >= most


def _term(pod: Pod) -> JsonObject | None:
    labels = {key: value for key, value in sorted(labels_of(pod).items()) if is_shared_label(key)}
    return {"labelSelector": {"matchLabels": labels}, "namespaces": [namespace_of(pod)]} if labels else None


def _affinity(terms: Sequence[JsonObject]) -> JsonObject:
    # With the least weight, so that whatever a workload prefers itself counts for more.
    drawing = [{"weight": 1, "podAffinityTerm": {**each, "topologyKey": markers.PAIR_LABEL}} for each in terms]
    barring = [{**each, "topologyKey": markers.QUEUED_LABEL} for each in terms]
    return {
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": drawing},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": barring},
    }
