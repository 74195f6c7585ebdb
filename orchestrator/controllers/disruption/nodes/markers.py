"""What a command leaves on Nodes and NodeClaims, as pure functions from an object to a merge patch.

Markers only point to a record. A kubelet can write them, so they authorize nothing.
"""

from contextlib import suppress
from typing import Literal

from pydantic import Field, ValidationError

from orchestrator.api.model import Model
from orchestrator.controllers.disruption.providers.karpenter.api import DO_NOT_DISRUPT, POOL_LABEL
from orchestrator.kube.objects.meta import annotations_of, labels_of
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import Object

# Karpenter strips its own taint from nodes that it is not disrupting, so we cannot borrow that one.
TAINT = "orchestrator.dev/disrupting"
MARKER = "orchestrator.dev/marker"
# Outlives its command, until the node is released.
DRAINED = "orchestrator.dev/drained"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# Takes a node out of cloud load balancers. Its value tells ours from anyone else's.
NO_TRAFFIC = "node.kubernetes.io/exclude-from-external-load-balancers"
_OURS = "orchestrator"
# On a placeholder pod, with its command's id.
PLACEHOLDER = "orchestrator.dev/placeholder"
PLACEHOLDER_CLASS = "orchestrator-placeholder"


class Marker(Model):
    version: Literal[1] = 1
    command: str = Field(min_length=1, max_length=253)
    # The do-not-disrupt annotation is ours to remove, or to set back to the value it displaced.
    guard: bool = False
    displaced: str | None = None
    # The cordon is ours to lift.
    cordon: bool | None = None
    # Likewise Cluster Autoscaler's guard, which we set only on a node that is not Karpenter's.
    no_scale_down: bool | None = None
    # On a replacement that we launched: its candidate, by which its share of the pool's limits is known.
    replaces: str | None = None

    def text(self) -> str:
        return self.model_dump_json(exclude_none=True)


class _Versioned(Model):
    version: int


def marker_of(obj: Object, annotation: str = MARKER) -> Marker | None:
    text = annotations_of(obj).get(annotation)
    try:
        return Marker.model_validate_json(text) if text else None
    except ValidationError:
        return None


def newer_marker(obj: Object) -> str | None:
    """The name of an annotation of ours that a later release wrote."""
    for annotation in (MARKER, DRAINED):
        with suppress(ValidationError):
            if _Versioned.model_validate_json(annotations_of(obj).get(annotation, "")).version > 1:
                return annotation
    return None


def command_of_placeholder(pod: Object) -> str | None:
    """None for any other pod."""
    is_placeholder = pod["spec"].get("priorityClassName") == PLACEHOLDER_CLASS
    return labels_of(pod).get(PLACEHOLDER) or None if is_placeholder else None


def has_foreign_guard(node: Object) -> bool:
    marker = marker_of(node)
    return annotations_of(node).get(DO_NOT_DISRUPT) == "true" and not (marker and marker.guard)


def is_drained(node: Object) -> bool:
    return bool(node["spec"].get("unschedulable") and marker_of(node, DRAINED))


def _undrained(obj: Object) -> Marker | None:
    """The note on a node that someone has since uncordoned. Left there, it would claim the next cordon as ours."""
    return None if obj.get("spec", {}).get("unschedulable") else marker_of(obj, DRAINED)


def commands_marking(obj: Object) -> set[str]:
    commands = {taint["value"] for taint in taints_of(obj) if taint["key"] == TAINT and taint.get("value")}
    return commands | {marker.command for marker in (marker_of(obj), _undrained(obj)) if marker}


def guard_annotations(obj: Object, command: str, replaces: str | None = None) -> dict[str, str]:
    """The guard and its owner. The caller holds the claim, so another command's marker is a leftover."""
    marker = marker_of(obj) or Marker(command=command, replaces=replaces)
    marker.command = command
    if (value := annotations_of(obj).get(DO_NOT_DISRUPT)) != "true":
        marker.guard, marker.displaced = True, value
    is_plain = "nodeInfo" in obj.get("status", {}) and POOL_LABEL not in labels_of(obj)
    if is_plain and NO_SCALE_DOWN not in annotations_of(obj):
        marker.no_scale_down = True
    autoscalers = {NO_SCALE_DOWN: "true"} if marker.no_scale_down else {}
    return {DO_NOT_DISRUPT: "true", **autoscalers, MARKER: marker.text()}


def guard(obj: Object, command: str) -> Object | None:
    if newer_marker(obj):
        return None
    wanted = guard_annotations(obj, command)
    return None if wanted.items() <= annotations_of(obj).items() else {"metadata": {"annotations": wanted}}


def taint_and_guard(node: Object, command: str) -> Object | None:
    patch = guard(node, command) or {}
    ours = {"key": TAINT, "value": command, "effect": "NoSchedule"}
    if ours not in taints_of(node):
        patch["spec"] = {"taints": [*(taint for taint in taints_of(node) if taint["key"] != TAINT), ours]}
    return patch or None


def unmark(obj: Object, command: str) -> Object | None:
    """Removes what this command added, and nothing else."""
    patch: Object = {}
    marker = marker_of(obj)
    if marker and marker.command == command:
        annotations: dict[str, str | None] = {MARKER: None}
        if marker.guard and annotations_of(obj).get(DO_NOT_DISRUPT) == "true":
            annotations[DO_NOT_DISRUPT] = marker.displaced
        if marker.no_scale_down:
            annotations[NO_SCALE_DOWN] = None
        patch["metadata"] = {"annotations": annotations}
        if marker.cordon:
            patch["spec"] = {"unschedulable": None}
    if (stale := _undrained(obj)) and stale.command == command:
        patch.setdefault("metadata", {"annotations": {}})["annotations"][DRAINED] = None
    if patch and (labels := _resume_traffic(obj)) and not is_drained(obj):
        patch["metadata"] |= labels
    others = [taint for taint in taints_of(obj) if (taint["key"], taint.get("value")) != (TAINT, command)]
    if others != taints_of(obj):
        patch.setdefault("spec", {})["taints"] = others
    return patch or None


def _resume_traffic(node: Object) -> Object:
    return {"labels": {NO_TRAFFIC: None}} if labels_of(node).get(NO_TRAFFIC) == _OURS else {}


def cordon(node: Object, command: str, stop_traffic: bool = False) -> Object | None:
    is_open = not node["spec"].get("unschedulable")
    if newer_marker(node):
        return {"spec": {"unschedulable": True}} if is_open else None
    labels = {"labels": {NO_TRAFFIC: _OURS}} if stop_traffic and NO_TRAFFIC not in labels_of(node) else {}
    if not is_open and not labels:
        return None
    marker = marker_of(node) or Marker(command=command)
    marker.command, marker.cordon = command, is_open or marker.cordon
    return {"metadata": {"annotations": {MARKER: marker.text()}, **labels}, "spec": {"unschedulable": True}}


def leave_drained(node: Object, command: str) -> Object | None:
    """Hands the cordon from the command's marker, which is about to go, to one that lasts."""
    if newer_marker(node):
        return None
    marker, earlier = marker_of(node), marker_of(node, DRAINED)
    ours = any(each and each.cordon for each in (marker, earlier))
    wanted = {DRAINED: Marker(command=command, cordon=ours).text()}
    if marker:
        wanted[MARKER] = marker.model_copy(update={"cordon": None}).text()
    return None if wanted.items() <= annotations_of(node).items() else {"metadata": {"annotations": wanted}}


def release(node: Object) -> Object | None:
    drained = marker_of(node, DRAINED)
    if drained is None:
        return None
    metadata = {"annotations": {DRAINED: None}, **_resume_traffic(node)}
    return {"metadata": metadata, "spec": {"unschedulable": None} if drained.cordon else {}}
