"""Reads the nodes and pods that the rules between pods depend on. Most pods have no such rule, and cost no read."""

from collections.abc import Collection, Sequence
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.markers import command_of_placeholder
from orchestrator.controllers.disruption.placement.topology import Profile, Topology, obeys, selects, terms_of
from orchestrator.controllers.disruption.pods.cached_pods import (
    ANY_NAMESPACE,
    BY_AVOIDED_NAMESPACE,
    PODS,
    CachedPod,
    anti_affinity_of,
    namespaces_in,
)
from orchestrator.controllers.disruption.pods.needs import Needs, when_open
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import Node


class Neighbours:
    def __init__(self, lookups: Lookups, needs: Sequence[Needs]) -> None:
        self._lookups = lookups
        self._pods = [each.pod for each in needs]
        find = partial(lookups.cluster.find_cached, PODS, BY_AVOIDED_NAMESPACE)
        self._avoiding = {
            uid_of(other): other
            for namespace in {ANY_NAMESPACE, *map(namespace_of, self._pods)}
            for other in lookups.shared.once(("avoiding", namespace), partial(find, namespace))
        }

    @cached_property
    def matter(self) -> bool:
        labels, profiles = self._lookups.namespace_labels, list(map(Profile.of, self._pods))
        return any(map(terms_of, self._pods)) or any(
            selects(term, namespace_of(other), profile, labels)
            for other in self._avoiding.values()
            for term in anti_affinity_of(other)
            for profile in profiles
        )

    def topology(self, going: Collection[str], leaving: Collection[str], coming: Sequence[Node] = ()) -> Topology:
        """Without the nodes of these names and the pods of these UIDs, and with the nodes that are `coming`."""
        lookups = self._lookups
        if not self.matter:
            return Topology([], lookups.namespace_labels)
        nodes = [node for node in lookups.items(NODE) if name_of(node) not in going]
        topology = Topology([*nodes, *coming], lookups.namespace_labels)
        namespaces = {name for pod in self._pods for name in namespaces_in(terms_of(pod), namespace_of(pod))}

        def add(pod: CachedPod, labels: dict[str, str]) -> None:
            if is_active(pod) and uid_of(pod) not in leaving and not command_of_placeholder(pod):
                topology.add(Profile(namespace_of(pod), labels, anti_affinity_of(pod)), pod["spec"].get("nodeName", ""))

        for namespace in [None] if ANY_NAMESPACE in namespaces else namespaces:
            for pod in lookups.items(POD, namespace):
                add(pod, labels_of(pod))
        for other in self._avoiding.values():
            # No term of ours selects from its namespace, so its labels do not matter.
            if ANY_NAMESPACE not in namespaces and namespace_of(other) not in namespaces:
                add(other, {})
        return topology


def tied(lookups: Lookups, candidates: Sequence[Candidate], needs: Sequence[Needs]) -> set[str]:
    """The UIDs of the pods that no other node would take, whatever room it had. In a reboot they wait for their own."""
    if not needs:
        return set()
    homes = {each.result.node or "" for each in candidates}
    nodes = lookups.shared.once("open", lambda: list(map(when_open, lookups.items(NODE))))
    topology = Neighbours(lookups, needs).topology(homes, ())
    found = set()
    for each in needs:
        rules = list(topology.anti_affinity(Profile.of(each.pod)))
        if not any(name_of(node) not in homes and each.accepts(node) and obeys(node, rules) for node in nodes):
            found.add(each.uid)
    return found
