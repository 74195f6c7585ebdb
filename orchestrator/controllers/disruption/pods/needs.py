"""Which pods will be recreated elsewhere, and what each of them asks of a node."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import product
from typing import Final, Literal

from orchestrator.api.caching import cached_property
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.markers import JOINING_TAINT, TAINTS
from orchestrator.controllers.disruption.pods.subsets import as_successors
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, controller_of, full_name_of, labels_of, namespace_of, uid_of
from orchestrator.kube.objects.nodes import HOSTNAME, ZONE, taints_of
from orchestrator.kube.objects.selectors import matches, node_matches
from orchestrator.kube.objects.shapes import (
    Node,
    NodeAffinity,
    NodeSelector,
    NodeSelectorTerm,
    Pod,
    PodAffinityTerm,
    PodTemplate,
    Requirement,
)

DEFAULT_SCHEDULER = "default-scheduler"
# A refusal can pass: a taint is lifted, a pod finishes, another command lets its room go.
PATIENCE = timedelta(seconds=15)
_REQUIRED: Final = "requiredDuringSchedulingIgnoredDuringExecution"
# How volumes that predate node affinity name their zones.
_VOLUME_LABELS = (ZONE, "topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/zone")
_MOST_TERMS = 64
# The labels and annotations that put a pod in a gang: Volcano's, and the coscheduling plugin's new and old one.
_GANG_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
)
# Which of its keys Kueue puts on a pod depends on the pod's owner and on Kueue's version.
_KUEUE = "kueue.x-k8s.io/"

# Terms of node affinity, of which a node must meet one. Here an empty term is met by every node.
Terms = list[NodeSelectorTerm]
# These say that a node is closed for now, as while another command reboots it.
_PASSING_TAINTS = (*TAINTS, "node.kubernetes.io/")


@dataclass(frozen=True)
class Needs:
    pod: Pod
    # From its node selector, its node affinity and its volumes.
    terms: Terms

    @property
    def uid(self) -> str:
        return uid_of(self.pod)

    @property
    def is_selective(self) -> bool:
        return all(self.terms)

    @cached_property
    def requests(self) -> pods.Resources:
        return pods.requests_of(self.pod)

    def accepts(self, node: Node) -> bool:
        """By labels and taints alone. Our taint on a node that is joining is gone before any pod moves."""
        lasting = [each for each in taints_of(node) if each["key"] != JOINING_TAINT]
        opened: Node = {**node, "spec": {**node["spec"], "taints": lasting}}
        return meets(self.terms, node) and pods.tolerates_node(self.pod, opened)


def meets(terms: Terms, node: Node) -> bool:
    return any(not term or node_matches(term, node) for term in terms)


def will_be_recreated(pod: Pod) -> bool:
    return pods.is_tenant(pod) and pods.is_active(pod) and controller_of(pod) is not None


def needs_of(lookups: Lookups, candidates: Iterable[Candidate]) -> list[Needs]:
    homes = [(pod, each.machine.node) for each in candidates for pod in each.affected if will_be_recreated(pod)]
    successors = as_successors(lookups, [pod for pod, _ in homes])
    return [
        Needs(pod, _all_of([own_terms(pod), *_volume_terms(lookups, pod), *_group_terms(lookups, pod)], node))
        for pod, (_, node) in zip(successors, homes, strict=True)
    ]


def hardest_first(needs: Iterable[Needs], first: Collection[str] = ()) -> list[Needs]:
    """So that a pod that fits anywhere does not take the one place of a pod that is hard to please."""

    def ease(each: Needs) -> tuple[object, ...]:
        is_special = each.is_selective or pods.host_ports_of(each.pod) or any("/" in name for name in each.requests)
        follows = bool(required_terms(each.pod, "podAffinity"))
        size = (-each.requests.get(name, 0) for name in ("cpu", "memory"))
        return follows, each.uid not in first, not is_special, *size, each.uid

    return sorted(needs, key=ease)


def required_terms(pod: Pod, kind: Literal["podAffinity", "podAntiAffinity"]) -> list[PodAffinityTerm]:
    return pod["spec"].get("affinity", {}).get(kind, {}).get(_REQUIRED) or []


def node_affinity(terms: Terms) -> NodeAffinity:
    return {_REQUIRED: {"nodeSelectorTerms": terms}} if all(terms) else {}


def template_terms(template: PodTemplate) -> Terms:
    """From its node selector and node affinity."""
    spec = template["spec"]
    selected = [
        Requirement(key=key, operator="In", values=[value]) for key, value in spec.get("nodeSelector", {}).items()
    ]
    return narrowed(_listed(spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED)), selected)


def own_terms(pod: Pod) -> Terms:
    """Leaving its volumes aside. A pod whose template names a node is tied to that node."""
    owner = controller_of(pod)
    if owner and owner["kind"] in pods.TEMPLATED and pods.was_born_bound(pod):
        return narrowed(template_terms(pod), (), [node_name_is("In", pod["spec"]["nodeName"])])
    return template_terms(pod)


def node_name_is(operator: str, name: str) -> Requirement:
    return {"key": "metadata.name", "operator": operator, "values": [name]}


def narrowed(terms: Terms, labels: Sequence[Requirement], fields: Sequence[Requirement] = ()) -> Terms:
    return [_joined([term, {"matchExpressions": list(labels), "matchFields": list(fields)}]) for term in terms]


def _listed(selector: NodeSelector | None) -> Terms:
    """To Kubernetes an empty term matches nothing."""
    return [term for term in selector["nodeSelectorTerms"] if any(term.values())] or [{}] if selector else [{}]


def _joined(terms: Sequence[NodeSelectorTerm]) -> NodeSelectorTerm:
    joined = NodeSelectorTerm()
    if labels := [each for term in terms for each in term.get("matchExpressions") or []]:
        joined["matchExpressions"] = labels
    if fields := [each for term in terms for each in term.get("matchFields") or []]:
        joined["matchFields"] = fields
    return joined


def _all_of(alternatives: Sequence[Terms], present_node: Node | None) -> Terms:
    """Past a limit, only the terms that its present node meets are kept, which errs on the safe side."""
    terms: Terms = [{}]
    for position, others in enumerate(alternatives):
        if others not in alternatives[:position]:
            terms = [_joined(pair) for pair in product(terms, others)]
        if len(terms) > _MOST_TERMS:
            terms = sorted(terms, key=lambda term: not (present_node and node_matches(term, present_node)))
            del terms[_MOST_TERMS:]
    return terms


def _volume_terms(lookups: Lookups, pod: Pod) -> Iterator[Terms]:
    for name in pods.claim_names_of(pod):
        if volume := lookups.volume(name, namespace_of(pod)):
            zones = [
                Requirement(key=ZONE if key.endswith("/zone") else key, operator="In", values=value.split("__"))
                for key, value in labels_of(volume).items()
                if key in _VOLUME_LABELS
            ]
            yield narrowed(_listed(volume["spec"].get("nodeAffinity", {}).get("required")), zones)


def _group_terms(lookups: Lookups, pod: Pod) -> Iterator[Terms]:
    """A group that keeps together moves a pod at a time, so each must find a place beside those that have yet to."""
    for term in required_terms(pod, "podAffinity"):
        key, selector = term["topologyKey"], term.get("labelSelector")
        if not matches(selector, labels_of(pod)):
            continue
        fellows = (each for each in lookups.items(POD, namespace_of(pod)) if matches(selector, labels_of(each)))
        hosts = {
            each["spec"]["nodeName"]
            for each in fellows
            # A pod that is alone on its node leaves before its successor comes.
            if pods.is_active(each) and "nodeName" in each["spec"] and (key != HOSTNAME or uid_of(each) != uid_of(pod))
        }
        nodes = filter(None, (lookups.get(NODE, name) for name in hosts))
        if domains := sorted({labels_of(node)[key] for node in nodes if key in labels_of(node)}):
            yield narrowed([{}], [Requirement(key=key, operator="In", values=domains)])


def unproved(needs: Sequence[Needs]) -> list[str]:
    """What a placeholder cannot stand for: one line for each kind of thing."""
    found: dict[str, list[str]] = {}
    for each in needs:
        for what in _beyond_proof(each.pod):
            found.setdefault(what, []).append(full_name_of(each.pod))
    return [f"pod {names[0]}{and_more(len(names))} {what}" for what, names in found.items()]


def _beyond_proof(pod: Pod) -> Iterator[str]:
    spec = pod["spec"]
    if (scheduler := spec.get("schedulerName", DEFAULT_SCHEDULER)) != DEFAULT_SCHEDULER:
        yield f"is placed by {scheduler}, and only the default scheduler was asked"
    keys = [*labels_of(pod), *annotations_of(pod)]
    # Kubernetes 1.35 has `workloadRef` in place of `schedulingGroup`.
    if spec.get("schedulingGroup") or spec.get("workloadRef") or any(key in _GANG_KEYS for key in keys):
        yield "is scheduled with its pod group, and was given a place on its own"
    if any(key.startswith(_KUEUE) for key in keys):
        yield "is admitted by Kueue, whose quota and pod groups were left out"
    if spec.get("resourceClaims"):
        yield "has dynamic resource claims, which were left out"
    if pods.claim_names_of(pod):
        yield "has volumes, whose nodes were checked, but not how many a node can attach"
    if any("ephemeral" in volume for volume in spec.get("volumes", [])):
        yield "needs a new volume, which was left out"


def when_open(node: Node) -> Node:
    return {
        **node,
        "spec": {"taints": [each for each in taints_of(node) if not each["key"].startswith(_PASSING_TAINTS)]},
    }
