"""Reads the nodes and pods that the rules between pods depend on. Most pods have no such rule, and cost no read."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial

from orchestrator.api.caching import cached_property
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.markers import command_of_placeholder
from orchestrator.controllers.disruption.placement.residents import Profile, Residents
from orchestrator.controllers.disruption.placement.topology import Nodes, Topology, obeys, terms_of
from orchestrator.controllers.disruption.pods.cached_pods import (
    ANY_NAMESPACE,
    BY_AVOIDED_NAMESPACE,
    PODS,
    anti_affinity_of,
    namespaces_in,
)
from orchestrator.controllers.disruption.pods.needs import Needs, when_open
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import Node


class Neighbours:
    def __init__(self, lookups: Lookups, needs: Sequence[Needs]) -> None:
        self._lookups = lookups
        self._pods = [each.pod for each in needs]
        self._avoiding = [
            each
            for namespace in {ANY_NAMESPACE, *map(namespace_of, self._pods)}
            for each in lookups.shared.once(("avoiding", namespace), partial(_avoiding, lookups, namespace)).items()
        ]

    @cached_property
    def matter(self) -> bool:
        labels, profiles = self._lookups.namespace_labels, list(map(Profile.of, self._pods))
        return any(map(terms_of, self._pods)) or any(
            any(residents.avoiding(profile, labels)) for _, residents in self._avoiding for profile in profiles
        )

    def topology(self, going: Collection[str], leaving: Collection[str], coming: Sequence[Node] = ()) -> Topology:
        """Without the nodes of these names and the pods of these UIDs, and with the nodes that are `coming`."""
        lookups = self._lookups
        if not self.matter:
            return Topology(Nodes([]), [], lookups.namespace_labels)
        namespaces = {name for pod in self._pods for name in namespaces_in(terms_of(pod), namespace_of(pod))}
        residents = [
            lookups.shared.once(("residents", namespace), partial(_residents, lookups, namespace))
            for namespace in ([None] if ANY_NAMESPACE in namespaces else namespaces)
        ]
        if ANY_NAMESPACE not in namespaces:
            residents += [each for namespace, each in self._avoiding if namespace not in namespaces]
        return Topology(all_nodes(lookups), residents, lookups.namespace_labels, going, leaving, coming)


def all_nodes(lookups: Lookups) -> Nodes:
    return lookups.shared.once("nodes", lambda: Nodes(lookups.items(NODE)))


def _residents(lookups: Lookups, namespace: str | None) -> Residents:
    residents = Residents()
    # Page by page, since a rollout's plan comes to every namespace, and their pods would not fit in memory.
    for pod in (pod for page in lookups.cluster.api.pages(POD, namespace) for pod in page["items"]):
        if is_active(pod) and not command_of_placeholder(pod):
            residents.add(Profile.of(pod), pod["spec"].get("nodeName", ""), uid_of(pod))
    return residents


def _avoiding(lookups: Lookups, namespace: str) -> dict[str, Residents]:
    """The pods whose anti-affinity looks at this namespace, by their own. The cache does not have their labels."""
    found = defaultdict[str, Residents](Residents)
    for pod in lookups.cluster.find_cached(PODS, BY_AVOIDED_NAMESPACE, namespace):
        profile = Profile(namespace_of(pod), {}, anti_affinity_of(pod))
        found[profile.namespace].add(profile, pod["spec"].get("nodeName", ""), uid_of(pod))
    return found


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
