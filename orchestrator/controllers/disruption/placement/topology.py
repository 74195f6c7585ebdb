"""Turns the rules between pods into rules about node labels, for the cluster as it will be after the move.

The scheduler cannot judge these from a placeholder, which has neither the pod's namespace nor its labels, and it
would count the very pods that are about to leave. Pure decisions.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from orchestrator.controllers.disruption.placement.residents import (
    Fellows,
    NamespaceLabels,
    Profile,
    Residents,
    selects,
)
from orchestrator.controllers.disruption.pods.needs import meets, own_terms, required_terms
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of, pick
from orchestrator.kube.objects.pods import is_active, tolerates_node
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Node, NodeSelectorTerm, Pod, PodAffinityTerm, Requirement, SpreadConstraint
from orchestrator.kube.objects.trimming import subset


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


class Domains(NamedTuple):
    """Those of one constraint of a spread."""

    # For each node that it counts, by name.
    of_node: dict[str, str]
    # How many nodes each has.
    sizes: Counter[str]

    def gone_with(self, names: Collection[str]) -> set[str]:
        """Those that consist of these nodes alone."""
        counts = Counter(self.of_node[name] for name in set(names) if name in self.of_node)
        return {domain for domain, count in counts.items() if count == self.sizes[domain]}


class Nodes:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_name = {name_of(node): node for node in nodes}
        self._domains: dict[str, Domains] = {}

    def domains(self, pod: Pod, constraint: SpreadConstraint) -> Domains:
        """Most pods of a cluster have the same few, so each is worked out once."""
        key, keys = constraint["topologyKey"], {each["topologyKey"] for each in hard_spread(pod)}
        terms = [NodeSelectorTerm()] if constraint.get("nodeAffinityPolicy") == "Ignore" else own_terms(pod)
        heeds_taints = constraint.get("nodeTaintsPolicy") == "Honor"
        question = repr((key, sorted(keys), terms, heeds_taints and pod["spec"].get("tolerations", [])))
        if question not in self._domains:
            of_node = {
                name: labels_of(node)[key]
                for name, node in self.by_name.items()
                if keys <= labels_of(node).keys()
                and meets(terms, node)
                and (not heeds_taints or tolerates_node(pod, node))
            }
            self._domains[question] = Domains(of_node, Counter(of_node.values()))
        return self._domains[question]


def is_held_up_by(pod: Pod, going: Collection[str], nodes: Nodes) -> bool:
    """Whether some domain of its spread consists of these nodes alone.

    Emptied, such a domain holds the minimum at zero, so the pod may have no place until the nodes are gone.
    """
    return any(nodes.domains(pod, constraint).gone_with(going) for constraint in hard_spread(pod))


def most_pending(pod: Pod, going: Collection[str], nodes: Nodes, neighbours: Iterable[Pod]) -> int:
    """At best, how many of its fellows are without a node when the last has left the domains that are `going`."""
    present = [each for each in neighbours if is_active(each)]
    worst = 0
    for constraint in hard_spread(pod):
        domains = nodes.domains(pod, constraint).of_node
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
    def __init__(
        self,
        nodes: Nodes,
        residents: Iterable[Residents],
        namespace_labels: NamespaceLabels,
        going: Collection[str] = (),
        leaving: Collection[str] = (),
        coming: Iterable[Node] = (),
    ) -> None:
        """The nodes and residents are as they are now, and are not changed. `leaving` has the UIDs of pods."""
        self._nodes, self._coming = nodes, Nodes(coming)
        # One that is coming may be there already, and must not count twice.
        self._going, self._leaving = {*going, *self._coming.by_name}, leaving
        self._added = Residents()
        self._residents = [*residents, self._added]
        self._namespace_labels = namespace_labels

    def add(self, profile: Profile, node: str) -> None:
        self._added.add(profile, node)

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

        wanted = [each for each in self._selected_by(terms[0], profile) if is_wanted(each.profile)] if terms else []
        for key in (term["topologyKey"] for term in terms):
            if domains := self._domains(key, wanted):
                yield Rule("its pod affinity", {"key": key, "operator": "In", "values": domains})
                continue
            # The first of a group that keeps together may go anywhere. Any other pod has nowhere to go.
            for operator in ("Exists",) if is_wanted(profile) else ("Exists", "DoesNotExist"):
                yield Rule("its pod affinity", {"key": key, "operator": operator})

    def anti_affinity(self, profile: Profile) -> Iterator[Rule]:
        avoided: dict[tuple[str, str], list[Fellows]] = defaultdict(list)
        for term in profile.anti_affinity:
            avoided["its pod anti-affinity", term["topologyKey"]] += self._selected_by(term, profile)
        for residents in self._residents:
            for fellows, term in residents.avoiding(profile, self._namespace_labels):
                avoided["another pod's anti-affinity", term["topologyKey"]].append(fellows)
        for source, key in sorted(avoided):
            if domains := self._domains(key, avoided[source, key]):
                yield Rule(source, {"key": key, "operator": "NotIn", "values": domains})

    def _spread(self, pod: Pod, profile: Profile) -> Iterator[Rule]:
        for constraint in hard_spread(pod):
            key, selector = constraint["topologyKey"], constraint.get("labelSelector")
            present, coming = self._nodes.domains(pod, constraint), self._coming.domains(pod, constraint)
            selected = self._selected_by(subset(constraint, PodAffinityTerm), profile)
            counts = Counter[str]()
            for name in self._hosts(each for each in selected if _is_counted(each.profile.labels, pod, constraint)):
                domains = coming if name in self._going else present
                if name in domains.of_node:
                    counts[domains.of_node[name]] += 1
            gone = present.gone_with(self._going)
            new = [each for each in coming.sizes if each in gone or each not in present.sizes]
            total = len(present.sizes) - len(gone) + len(new)
            least = min(counts.values()) if len(counts) == total >= constraint.get("minDomains", 1) else 0
            most = least + constraint["maxSkew"] - matches(selector, profile.labels)
            yield Rule("its topology spread", {"key": key, "operator": "Exists"})
            if full := sorted(domain for domain, count in counts.items() if count > most):
                yield Rule("its topology spread", {"key": key, "operator": "NotIn", "values": full})

    def _selected_by(self, term: PodAffinityTerm, holder: Profile) -> Iterator[Fellows]:
        for residents in self._residents:
            yield from residents.selected_by(term, holder.namespace, self._namespace_labels)

    def _hosts(self, pods: Iterable[Fellows]) -> Iterator[str]:
        """The name of the node of each that stays."""
        return (node for fellows in pods for uid, node in fellows.places if uid not in self._leaving)

    def _domains(self, key: str, pods: Iterable[Fellows]) -> list[str]:
        nodes = ((self._coming if name in self._going else self._nodes).by_name.get(name) for name in self._hosts(pods))
        return sorted({labels[key] for node in nodes if node and key in (labels := labels_of(node))})
