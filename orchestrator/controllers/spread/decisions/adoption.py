"""Which subset a pod that was never given one belongs to, going by the node that it runs on."""

from collections.abc import Container, Sequence
from contextlib import suppress

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import Subset
from orchestrator.controllers.spread.decisions.injection import REQUIRED, as_given, placed
from orchestrator.kube.objects import selectors
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.kube.objects.strategic_merge import patch_pod


def candidates(pod: Object, node: Object, subsets: Sequence[Subset]) -> list[Subset]:
    return [subset for subset in subsets if _could_have_placed(placed(pod["spec"], subset), node, subset)]


def best(pod: Object, node: Object, subsets: Sequence[Subset], with_room: Container[str]) -> Subset | None:
    """`pod` is whole, not trimmed."""

    def score(subset: Subset) -> int:
        preferred = as_given(subset.preferred_node_selector_terms)
        weight = sum(term["weight"] for term in preferred if selectors.node_matches(term["preference"], node))
        return int(100 * weight + 10 * _already_has_patch(pod, subset) + (subset.name in with_room))

    return max(candidates(pod, node, subsets), key=score, default=None)


def _could_have_placed(spec: Object, node: Object, subset: Subset) -> bool:
    hard_taints = [taint for taint in taints_of(node) if taint["effect"] != "PreferNoSchedule"]
    if not all(any(_covers(each, taint) for each in spec.get("tolerations") or []) for taint in hard_taints):
        return False
    if not any(as_given([subset.required_node_selector_term])):
        return True
    terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return any(selectors.node_matches(term, node) for term in terms)


def _covers(toleration: Object, taint: Object) -> bool:
    return all(toleration.get(field) in (None, "", taint[field]) for field in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def _already_has_patch(pod: Object, subset: Subset) -> bool:
    def without_annotations(obj: Object) -> Object:
        return {**obj, "metadata": {**obj["metadata"], "annotations": None}}

    with suppress(InvalidInput, LookupError, TypeError):
        return bool(subset.patch) and without_annotations(patch_pod(pod, subset.patch)) == without_annotations(pod)
    return False
