"""Which subset a pod that was never given one belongs to, going by the node that it runs on."""

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import Subset
from orchestrator.controllers.spread.nodes import CachedNode
from orchestrator.controllers.spread.pods import CachedPod
from orchestrator.kube.objects import selectors
from orchestrator.kube.objects.pods import tolerates
from orchestrator.kube.objects.shapes import JsonObject, Pod, PodTemplate
from orchestrator.kube.objects.spread_injection import REQUIRED, as_given, placed
from orchestrator.kube.objects.strategic_merge import patch_pod


def candidates(pod: CachedPod, node: CachedNode, subsets: Sequence[Subset]) -> list[Subset]:
    return [subset for subset in subsets if _could_have_placed(placed(pod["spec"], subset), node, subset)]


def best(pod: Pod, node: CachedNode, subsets: Sequence[Subset], with_room: Container[str]) -> Subset | None:
    def score(subset: Subset) -> int:
        preferred = as_given(subset.preferred_node_selector_terms)
        weight = sum(term["weight"] for term in preferred if selectors.node_matches(term["preference"], node))
        return int(100 * weight + 10 * _already_has_patch(pod, subset) + (subset.name in with_room))

    return max(candidates(pod, node, subsets), key=score, default=None)


def _could_have_placed(spec: JsonObject, node: CachedNode, subset: Subset) -> bool:
    # Not `tolerates_node`, which reads a field of the node that this cache drops.
    template = cast(PodTemplate, {"spec": spec})
    hard_taints = (taint for taint in node["spec"]["taints"] if taint["effect"] != "PreferNoSchedule")
    if not all(tolerates(template, each["key"], each.get("value", ""), each["effect"]) for each in hard_taints):
        return False
    if not any(as_given([subset.required_node_selector_term])):
        return True
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return any(selectors.node_matches(term, node) for term in terms)


def _already_has_patch(pod: Pod, subset: Subset) -> bool:
    def without_annotations(obj: Mapping[str, Any]) -> JsonObject:
        return {**obj, "metadata": {**obj["metadata"], "annotations": None}}

    with suppress(InvalidInput, LookupError, TypeError):
        if subset.patch:
            return without_annotations(patch_pod(dict(pod), subset.patch)) == without_annotations(pod)
    return False
