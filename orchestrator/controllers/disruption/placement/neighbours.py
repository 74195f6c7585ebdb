"""Reads the nodes and pods that the rules between pods depend on. Most pods have no such rule, and cost no read."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.placement.needs import Needs, required_terms
from orchestrator.controllers.disruption.placement.topology import NamespaceLabels, Profile, Topology, selects, terms_of
from orchestrator.kube.objects.kinds import NAMESPACE, NODE, POD
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import Object

# An index of the cached pods.
BY_SHUNNED_NAMESPACE = "shuns"
_ANY_NAMESPACE = "*"


def shunned_namespaces(pod: Object) -> set[str]:
    """Those whose pods this one's anti-affinity may keep away."""
    terms = required_terms(pod, "podAntiAffinity") if pod["spec"].get("nodeName") and is_active(pod) else []
    return _namespaces(pod, terms)


def _namespaces(pod: Object, terms: Iterable[Object]) -> set[str]:
    return {
        name
        for term in terms
        for name in ([_ANY_NAMESPACE] if "namespaceSelector" in term else term.get("namespaces") or [namespace_of(pod)])
    }


def namespace_labels(lookups: Lookups) -> NamespaceLabels:
    def labels(name: str) -> Mapping[str, str]:
        namespace = lookups.get(NAMESPACE, name)
        return labels_of(namespace) if namespace else {}

    return labels


class Neighbours:
    def __init__(self, lookups: Lookups, needs: Sequence[Needs]) -> None:
        self._lookups = lookups
        self._pods = [each.pod for each in needs]
        self._shunning = {
            uid_of(other): other
            for namespace in {_ANY_NAMESPACE, *map(namespace_of, self._pods)}
            for other in lookups.cluster.find_cached(POD, BY_SHUNNED_NAMESPACE, namespace)
        }

    @property
    def matter(self) -> bool:
        labels, profiles = namespace_labels(self._lookups), list(map(Profile.of, self._pods))
        return any(map(terms_of, self._pods)) or any(
            selects(term, namespace_of(other), profile, labels)
            for other in self._shunning.values()
            for term in required_terms(other, "podAntiAffinity")
            for profile in profiles
        )

    def topology(self, going: Collection[str], leaving: Collection[str], coming: Sequence[Object] = ()) -> Topology:
        """Without the nodes of these names and the pods of these UIDs, and with the nodes that are `coming`."""
        lookups = self._lookups
        nodes = [node for node in lookups.items(NODE) if name_of(node) not in going]
        topology = Topology([*nodes, *coming], namespace_labels(lookups))
        namespaces = {name for pod in self._pods for name in _namespaces(pod, terms_of(pod))}
        if _ANY_NAMESPACE in namespaces:
            found = lookups.items(POD)
        else:
            found = [pod for pod in self._shunning.values() if namespace_of(pod) not in namespaces]
            found += [pod for name in namespaces for pod in lookups.items(POD, name)]
        for pod in found:
            if is_active(pod) and uid_of(pod) not in leaving:
                topology.add(Profile.of(pod), pod["spec"].get("nodeName", ""))
        return topology
