"""What a subset does to a pod."""

from collections.abc import Sequence

from orchestrator.api.model import Model
from orchestrator.api.spread import Subset
from orchestrator.controllers.spread.pods import MARK, Mark
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.kube.objects.strategic_merge import patch_pod

REQUIRED, PREFERRED = (
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)


def as_given(parts: Sequence[Model]) -> list[Object]:
    return [part.model_dump(mode="json", exclude_defaults=True) for part in parts]


def placed(spec: Object, subset: Subset) -> Object:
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


def injected(pod: Object, subset: Subset, mark: Mark) -> Object:
    """Raises InvalidInput if the subset's patch is malformed."""
    result = patch_pod({**pod, "spec": placed(pod["spec"], subset)}, subset.patch)
    spec, metadata = dict(result.get("spec") or {}), result.get("metadata") or {}
    if spec.get("priorityClassName") != pod["spec"].get("priorityClassName"):
        # The API server has already derived these from the old class, and does so again if they are absent.
        spec.pop("priority", None)
        if "preemptionPolicy" not in (subset.patch.get("spec") or {}):
            spec.pop("preemptionPolicy", None)
    annotations = annotations_of({"metadata": metadata}) | {MARK: mark.text()}
    return {**result, "spec": spec, "metadata": {**metadata, "annotations": annotations}}


def json_patch(before: Object, after: Object) -> list[Object]:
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
