"""Where the stand-in expects a pod to fit. It knows nothing of volumes or of topology spread."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from orchestrator.kube.objects.meta import labels_of, namespace_of
from orchestrator.kube.objects.pods import Resources, fits, host_ports_of, requests_of, tolerates, total
from orchestrator.kube.objects.selectors import matches, node_matches
from orchestrator.kube.objects.shapes import JsonObject, Labelled, Pod, PodTemplate, Taint

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Host:
    """A node that exists, is on its way, or could be added."""

    name: str
    labels: dict[str, str]
    taints: list[Taint]
    allocatable: Resources
    pods: list[Pod] = field(default_factory=list)
    # What DaemonSets will ask of a node that has no pods yet.
    reserved: Resources = field(default_factory=dict)

    def admits(self, pod: PodTemplate) -> bool:
        node = cast(Labelled, {"metadata": {"name": self.name, "labels": self.labels}})
        required = _required(pod, "nodeAffinity")
        barring = (each for each in self.taints if each["effect"] != "PreferNoSchedule")
        return (
            pod["spec"].get("nodeSelector", {}).items() <= self.labels.items()
            and (not required or any(node_matches(term, node) for term in required["nodeSelectorTerms"]))
            and all(tolerates(pod, each["key"], each.get("value", ""), each["effect"]) for each in barring)
        )

    def has_room(self, pod: Pod) -> bool:
        wanted = total([self.reserved, *map(requests_of, [*self.pods, pod])])
        is_port_taken = any(_ports(pod) & _ports(other) for other in self.pods)
        return fits({name: wanted[name] for name in requests_of(pod)}, self.allocatable) and not is_port_taken


def can_run(pod: Pod, host: Host, cluster: Sequence[Host]) -> bool:
    return host.admits(pod) and host.has_room(pod) and _suits_neighbours(pod, host, cluster)


def _suits_neighbours(pod: Pod, host: Host, cluster: Sequence[Host]) -> bool:
    def found(term: JsonObject) -> Iterator[Host]:
        return (each for each in cluster if any(_selects(pod, term, other) for other in each.pods))

    def is_near(other: Host, term: JsonObject) -> bool:
        key = term["topologyKey"]
        return key in host.labels and other.labels.get(key) == host.labels[key]

    def is_met(term: JsonObject) -> bool:
        # The first of a set of pods that seek each other may go anywhere.
        is_first = _selects(pod, term, pod) and not any(found(term))
        return is_first or any(is_near(each, term) for each in found(term))

    repels = any(is_near(each, term) for term in _required(pod, "podAntiAffinity") for each in found(term))
    is_repelled = any(
        is_near(each, term) and _selects(other, term, pod)
        for each in cluster
        for other in each.pods
        for term in _required(other, "podAntiAffinity")
    )
    return not repels and not is_repelled and all(map(is_met, _required(pod, "podAffinity")))


def _selects(owner: Pod, term: JsonObject, pod: Pod) -> bool:
    namespace, selector = namespace_of(pod), term.get("namespaceSelector")
    listed = term.get("namespaces") or ([namespace_of(owner)] if selector is None else [])
    # Of a namespace's labels, only the one that every namespace has is known here.
    is_in_scope = namespace in listed or matches(selector, {"kubernetes.io/metadata.name": namespace})
    return is_in_scope and matches(term.get("labelSelector"), labels_of(pod))


def _required(pod: PodTemplate, affinity: str) -> Any:
    return cast(JsonObject, pod["spec"].get("affinity", {})).get(affinity, {}).get(_REQUIRED, [])


def _ports(pod: Pod) -> set[tuple[int, str]]:
    return {(each["hostPort"], each.get("protocol", "TCP")) for each in host_ports_of(pod)}
