"""What a subset does to a pod. A patch may touch any field, so here a pod is plain JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.api.model import Model
from orchestrator.api.spread import Subset
from orchestrator.kube.objects import selectors
from orchestrator.kube.objects.shapes import JsonObject, LabelSelector
from orchestrator.kube.objects.spreads import MARK, Mark
from orchestrator.kube.objects.strategic_merge import patch_pod

REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def as_given(parts: Sequence[Model]) -> list[JsonObject]:
    return [part.model_dump(mode="json", exclude_defaults=True) for part in parts]


def placed(spec: Mapping[str, Any], subset: Subset) -> JsonObject:
    """A pod's spec with the subset's tolerations and node affinity."""
    spec, nodes = dict(spec), dict((spec.get("affinity") or {}).get("nodeAffinity") or {})
    if subset.tolerations:
        spec["tolerations"] = [*(spec.get("tolerations") or []), *as_given(subset.tolerations)]
    if subset.preferred_node_selector_terms:
        nodes[PREFERRED] = [*(nodes.get(PREFERRED) or []), *as_given(subset.preferred_node_selector_terms)]
    (ours,) = as_given([subset.required_node_selector_term])
    if ours:
        # The pod's terms are alternatives, so each must demand the subset.
        terms = (nodes.get(REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
        narrowed = [term | {field: [*(term.get(field) or []), *ours[field]] for field in ours} for term in terms]
        nodes[REQUIRED] = {"nodeSelectorTerms": narrowed}
    if nodes:
        spec["affinity"] = (spec.get("affinity") or {}) | {"nodeAffinity": nodes}
    return spec


def unplaced(spec: Mapping[str, Any], subset: Subset) -> JsonObject:
    """Without the subset's tolerations, required affinity and node selector. An adopted pod never had them."""
    spec, nodes = dict(spec), dict((spec.get("affinity") or {}).get("nodeAffinity") or {})
    tolerations, (ours,) = as_given(subset.tolerations), as_given([subset.required_node_selector_term])
    spec["tolerations"] = _without(spec.get("tolerations") or [], tolerations)
    selected = (subset.patch.get("spec") or {}).get("nodeSelector") or {}
    spec["nodeSelector"] = dict(_without(list((spec.get("nodeSelector") or {}).items()), list(selected.items())))
    terms = [
        {field: left for field, listed in term.items() if (left := _without(listed, ours.get(field, [])))}
        for term in (nodes.pop(REQUIRED, None) or {}).get("nodeSelectorTerms") or []
    ]
    if terms and all(terms):
        nodes[REQUIRED] = {"nodeSelectorTerms": terms}
    return spec | {"affinity": (spec.get("affinity") or {}) | {"nodeAffinity": nodes}}


def _without(items: Sequence[Any], added: Sequence[Any]) -> list[Any]:
    """Once each, since the pod may have had the same of its own."""
    left = list(items)
    for each in added:
        if each in left:
            left.remove(each)
    return left


def injected(pod: Mapping[str, Any], subset: Subset, mark: Mark) -> JsonObject:
    """Raises InvalidInput if the subset's patch is malformed."""
    result = patch_pod({**pod, "spec": placed(pod["spec"], subset)}, subset.patch)
    spec, metadata = dict(result.get("spec") or {}), result.get("metadata") or {}
    if spec.get("priorityClassName") != pod["spec"].get("priorityClassName"):
        # The API server has already derived these from the old class, and does so again if they are absent.
        spec.pop("priority", None)
        if "preemptionPolicy" not in (subset.patch.get("spec") or {}):
            spec.pop("preemptionPolicy", None)
    annotations = (metadata.get("annotations") or {}) | {MARK: mark.text()}
    return {**result, "spec": spec, "metadata": {**metadata, "annotations": annotations}}


def labels_in(pod: Mapping[str, Any]) -> dict[str, str]:
    return pod["metadata"].get("labels") or {}


def would_orphan(before: Mapping[str, Any], after: JsonObject, selector: LabelSelector | None) -> bool:
    """A workload lets go of a pod that it no longer selects, and creates another, without end."""
    return selectors.matches(selector, labels_in(before)) and not selectors.matches(selector, labels_in(after))


def json_patch(before: Mapping[str, Any], after: JsonObject) -> list[JsonObject]:
    """Field by field of `metadata` and `spec`."""
    operations = []
    for part in ("metadata", "spec"):
        for field in sorted(before[part].keys() | after[part].keys()):
            path = f"/{part}/{field.replace('~', '~0').replace('/', '~1')}"
            if field not in after[part]:
                operations.append({"op": "remove", "path": path})
            elif after[part][field] != before[part].get(field):
                operations.append({"op": "add", "path": path, "value": after[part][field]})
    return operations
