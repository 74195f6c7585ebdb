"""Finds the pods that a rule between pods is about, without judging every pod of a namespace. Pure decisions."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from orchestrator.controllers.disruption.pods.needs import required_terms
from orchestrator.kube.objects.meta import labels_of, namespace_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Pod, PodAffinityTerm

NamespaceLabels = Callable[[str], Mapping[str, str]]
# A key and its value. None stands for any labels at all.
_Label = tuple[str, str] | None


class Profile(NamedTuple):
    """All that other pods' scheduling depends on."""

    namespace: str
    labels: dict[str, str]
    anti_affinity: list[PodAffinityTerm]

    @classmethod
    def of(cls, pod: Pod) -> "Profile":
        return cls(namespace_of(pod), labels_of(pod), required_terms(pod, "podAntiAffinity"))


def selects(term: PodAffinityTerm, namespace: str, other: Profile, namespace_labels: NamespaceLabels) -> bool:
    """`namespace` is that of the pod that has the term."""
    if not matches(term.get("labelSelector"), other.labels):
        return False
    named, selector = term.get("namespaces"), term.get("namespaceSelector")
    if selector is None:
        return other.namespace in (named or [namespace])
    return not selector or other.namespace in (named or []) or matches(selector, namespace_labels(other.namespace))


class Fellows(NamedTuple):
    """The pods that have one profile."""

    profile: Profile
    # Each one's UID and the name of its node.
    places: list[tuple[str, str]]


class Residents:
    """Pods that have a node."""

    def __init__(self) -> None:
        self._by_profile: dict[str, Fellows] = {}
        self._by_label: dict[_Label, list[Fellows]] = defaultdict(list)
        self._by_avoided_label: dict[_Label, list[tuple[Fellows, PodAffinityTerm]]] = defaultdict(list)

    def add(self, profile: Profile, node: str, uid: str = "") -> None:
        key = repr(profile)
        if key not in self._by_profile:
            fellows = self._by_profile[key] = Fellows(profile, [])
            for label in (None, *profile.labels.items()):
                self._by_label[label].append(fellows)
            for term in profile.anti_affinity:
                self._by_avoided_label[_required_label(term)].append((fellows, term))
        self._by_profile[key].places.append((uid, node))

    def selected_by(
        self, term: PodAffinityTerm, namespace: str, namespace_labels: NamespaceLabels
    ) -> Iterator[Fellows]:
        """`namespace` is that of the pod that has the term."""
        for fellows in self._by_label.get(_required_label(term), ()):
            if selects(term, namespace, fellows.profile, namespace_labels):
                yield fellows

    def avoiding(
        self, profile: Profile, namespace_labels: NamespaceLabels
    ) -> Iterator[tuple[Fellows, PodAffinityTerm]]:
        """Each with the term of its anti-affinity that selects the profile."""
        for label in (None, *profile.labels.items()):
            for fellows, term in self._by_avoided_label.get(label, ()):
                if selects(term, fellows.profile.namespace, profile, namespace_labels):
                    yield fellows, term


def _required_label(term: PodAffinityTerm) -> _Label:
    """One that every pod has which the term selects."""
    selector = term.get("labelSelector") or {}
    for label in (selector.get("matchLabels") or {}).items():
        return label
    for each in selector.get("matchExpressions") or []:
        if each["operator"] == "In" and len(values := each.get("values") or []) == 1:
            return each["key"], values[0]
    return None
