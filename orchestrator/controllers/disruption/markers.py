"""What a command leaves on Nodes and NodeClaims, as pure functions from an object to a merge patch.

Markers only point to a record. A kubelet can write them, so they authorize nothing.
"""

from typing import Literal

from pydantic import Field, ValidationError

from orchestrator.api.model import Model
from orchestrator.kube.karpenter import DO_NOT_DISRUPT
from orchestrator.kube.objects import Object, annotations_of, taints_of

# Karpenter strips its own taint from nodes that it is not disrupting, so we cannot borrow that one.
TAINT = "orchestrator.dev/disrupting"
MARKER = "orchestrator.dev/marker"


class Marker(Model):
    version: Literal[1] = 1
    command: str = Field(min_length=1, max_length=253)
    # The do-not-disrupt annotation is ours to remove, or to set back to the value it displaced.
    guard: bool = False
    displaced: str | None = None


def marker_of(obj: Object) -> Marker | None:
    text = annotations_of(obj).get(MARKER)
    try:
        return Marker.model_validate_json(text) if text else None
    except ValidationError:
        return None


def commands_marking(obj: Object) -> set[str]:
    commands = {taint["value"] for taint in taints_of(obj) if taint["key"] == TAINT and taint.get("value")}
    marker = marker_of(obj)
    return commands | {marker.command} if marker else commands


def guard_annotations(obj: Object, command: str) -> dict[str, str]:
    """The guard and its owner. The caller holds the claim, so another command's marker is a leftover."""
    previous, value = marker_of(obj), annotations_of(obj).get(DO_NOT_DISRUPT)
    if value != "true":
        marker = Marker(command=command, guard=True, displaced=value)
    elif previous:
        marker = previous.model_copy(update={"command": command})
    else:
        marker = Marker(command=command)
    return {DO_NOT_DISRUPT: "true", MARKER: marker.model_dump_json(exclude_none=True)}


def guard(obj: Object, command: str) -> Object | None:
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
        patch["metadata"] = {"annotations": annotations}
    others = [taint for taint in taints_of(obj) if (taint["key"], taint.get("value")) != (TAINT, command)]
    if others != taints_of(obj):
        patch["spec"] = {"taints": others}
    return patch or None
