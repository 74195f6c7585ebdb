"""Turns the rules between pods into rules about node labels, for the cluster as it will be after the move.

The scheduler cannot judge these from a placeholder, which has neither the pod's namespace nor its labels, and it
would count the very pods that are about to leave. Pure decisions.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from orchestrator.controllers.disruption.pods.needs import meets, own_terms, required_terms
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of, pick
from orchestrator.kube.objects.pods import is_active, tolerates_node
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Node, Pod, PodAffinityTerm, Requirement, SpreadConstraint
from orchestrator.kube.objects.trimming import subset

NamespaceLabels = Callable[[str], Mapping[str, str]]


class Profile(NamedTuple):
    """All that other pods' scheduling depends on."""

    namespace: str
    labels: dict[str, str]
    anti_affinity: list[PodAffinityTerm]

    @classmethod
    def of(cls, pod: Pod) -> "Profile":
        return cls(namespace_of(pod), labels_of(pod), required_terms(pod, "podAntiAffinity"))


class Rule(NamedTuple):
    source: str
    requirement: Requirement


def obeys(node: Node, rules: Iterable[Rule]) -> bool:
    return matches({"matchExpressions": [rule.requirement for rule in rules]}, labels_of(node))


def hard_spread(pod: Pod) -> list[SpreadConstraint]:
    constraints = pod["spec"].get("topologySpreadConstraints", [])
    return [each for each in constraints if each["whenUnsatisfiable"] == "DoNotSchedule"]


def terms_of(pod: Pod) -> list[PodAffinityTerm]:
    """Every term by which the pod's place depends on other pods. A spread selects them as an affinity would."""
    spread = (subset(each, PodAffinityTerm) for each in hard_spread(pod))
    return [*required_terms(pod, "podAffinity"), *required_terms(pod, "podAntiAffinity"), *spread]


def selects(term: PodAffinityTerm, namespace: str, other: Profile, namespace_labels: NamespaceLabels) -> bool:
    """`namespace` is that of the pod that has the term."""
    if not matches(term.get("labelSelector"), other.labels):
        return False
    named, selector = term.get("namespaces"), term.get("namespaceSelector")
    if selector is None:
        return other.namespace in (named or [namespace])
    return not selector or other.namespace in (named or []) or matches(selector, namespace_labels(other.namespace))


def spread_domains(pod: Pod, constraint: SpreadConstraint, nodes: Iterable[Node]) -> dict[str, str]:
    """For each node that the constraint counts, by name, its domain."""
    keys, terms = {each["topologyKey"] for each in hard_spread(pod)}, own_terms(pod)
    return {
        name_of(node): labels_of(node)[constraint["topologyKey"]]
        for node in nodes
        if keys <= labels_of(node).keys()
        and (constraint.get("nodeAffinityPolicy") == "Ignore" or meets(terms, node))
        and (constraint.get("nodeTaintsPolicy") != "Honor" or tolerates_node(pod, node))
    }


def is_held_up_by(pod: Pod, going: Collection[str], nodes: Collection[Node]) -> bool:
    """Whether some domain of its spread consists of these nodes alone.

    Emptied, such a domain holds the minimum at zero, so the pod may have no place until the nodes are gone.
    """
    for constraint in hard_spread(pod):
        domains = spread_domains(pod, constraint, nodes)
        if set(domains.values()) - {domain for name, domain in domains.items() if name not in going}:
            return True
    return False


def most_pending(pod: Pod, going: Collection[str], nodes: Collection[Node], neighbours: Iterable[Pod]) -> int:
    """At best, how many of its fellows are without a node when the last has left the domains that are `going`."""
    present = [each for each in neighbours if is_active(each)]
    worst = 0
    for constraint in hard_spread(pod):
        domains = spread_domains(pod, constraint, nodes)
        staying = Counter({domain: 0 for name, domain in domains.items() if name not in going})
        leaving = Counter({domain: 0 for domain in domains.values() if domain not in staying})
        for each in present:
            domain = domains.get(each["spec"].get("nodeName", ""))
            if domain is not None and _is_counted(labels_of(each), pod, constraint):
                (staying if domain in staying else leaving)[domain] += 1
        pending = 0
        while staying and leaving.total():
            leaving[leaving.most_common(1)[0][0]] -= 1
            pending += 1
            while pending and min(staying.values()) + 1 - min(leaving.values()) <= constraint["maxSkew"]:
                staying[min(staying, key=staying.__getitem__)] += 1
                pending -= 1
            worst = max(worst, pending)
    return worst


def _is_counted(labels: Mapping[str, str], pod: Pod, constraint: SpreadConstraint) -> bool:
    """Whether the pod's spread counts a neighbour with these labels."""
    same = pick(labels_of(pod), *constraint.get("matchLabelKeys", []))
    return matches(constraint.get("labelSelector"), labels) and same.items() <= labels.items()


class Topology:
    def __init__(self, nodes: Iterable[Node], namespace_labels: NamespaceLabels) -> None:
        self._nodes = {name_of(node): node for node in nodes}
        self._namespace_labels = namespace_labels
        self._placed: list[tuple[Profile, str]] = []

    def add(self, profile: Profile, node: str) -> None:
        if node in self._nodes:
            self._placed.append((profile, node))

    def rules_for(self, pod: Pod) -> list[Rule]:
        profile = Profile.of(pod)
        return [*self._affinity(pod, profile), *self.anti_affinity(profile), *self._spread(pod, profile)]

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        """Whether where `other` goes bears on where `pod` may go."""
        return any(
            selects(term, namespace_of(holder), Profile.of(target), self._namespace_labels)
            for holder, target, terms in (
                (pod, other, terms_of(pod)),
                (other, pod, required_terms(other, "podAntiAffinity")),
            )
            for term in terms
        )

    def _affinity(self, pod: Pod, profile: Profile) -> Iterator[Rule]:
        terms = required_terms(pod, "podAffinity")

        def is_wanted(other: Profile) -> bool:
            return all(selects(term, profile.namespace, other, self._namespace_labels) for term in terms)

        hosts = [node for other, node in self._placed if is_wanted(other)] if terms else []
        for key in (term["topologyKey"] for term in terms):
            if domains := self._domains(key, hosts):
                yield Rule("its pod affinity", {"key": key, "operator": "In", "values": domains})
                continue
            # The first of a group that keeps together may go anywhere. Any other pod has nowhere to go.
            for operator in ("Exists",) if is_wanted(profile) else ("Exists", "DoesNotExist"):
                yield Rule("its pod affinity", {"key": key, "operator": operator})

    def anti_affinity(self, profile: Profile) -> Iterator[Rule]:
        avoided: dict[tuple[str, str], list[str]] = {}
        for other, node in self._placed:
            for source, holder, target in (
                ("its pod anti-affinity", profile, other),
                ("another pod's anti-affinity", other, profile),
            ):
                for term in holder.anti_affinity:
                    if selects(term, holder.namespace, target, self._namespace_labels):
                        avoided.setdefault((source, term["topologyKey"]), []).append(node)
        for (source, key), hosts in sorted(avoided.items()):
            if domains := self._domains(key, hosts):
                yield Rule(source, {"key": key, "operator": "NotIn", "values": domains})

    def _spread(self, pod: Pod, profile: Profile) -> Iterator[Rule]:
        for constraint in hard_spread(pod):
            key, selector = constraint["topologyKey"], constraint.get("labelSelector")
            domains = spread_domains(pod, constraint, self._nodes.values())
            counts = Counter(dict.fromkeys(domains.values(), 0))
            counts.update(
                domains[node]
                for other, node in self._placed
                if node in domains
                and other.namespace == profile.namespace
                and _is_counted(other.labels, pod, constraint)
            )
            least = min(counts.values()) if len(counts) >= constraint.get("minDomains", 1) else 0
            most = least + constraint["maxSkew"] - matches(selector, profile.labels)
            yield Rule("its topology spread", {"key": key, "operator": "Exists"})
            if full := sorted(domain for domain, count in counts.items() if count > most):
                yield Rule("its topology spread", {"key": key, "operator": "NotIn", "values": full})

    def _domains(self, key: str, hosts: Iterable[str]) -> list[str]:
        return sorted({labels[key] for name in hosts if key in (labels := labels_of(self._nodes[name]))})
