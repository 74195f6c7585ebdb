"""How the dashboard shows the objects of one kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from orchestrator.api.sketch import Sketch, Tone
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import condition, is_deleting, is_true
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk.resource import CONDITIONS, OBSERVED_GENERATION
from orchestrator.sdk.resource_pass import STALLED

_LONGEST_DETAIL = 300

# Given the object, which is whole if its watch keeps that, and its children. Raises InvalidInput.
Draw = Callable[[Unstructured, Sequence[Any]], Sketch]


@dataclass(frozen=True)
class Page:
    # The last part of its address.
    name: str
    title: str
    kind: Kind[Unstructured]
    draw: Draw
    # A cached kind, and its index by the object's full name.
    children: tuple[Kind, str] | None = None


def plain_sketch(obj: Unstructured, _: Sequence[Any]) -> Sketch:
    """The condition Ready gives its state, and the fields of its status the detail."""
    status = obj.get("status") or {}
    fields = (
        f"{name}: {value if isinstance(value, str) else orjson.dumps(value).decode()}"
        for name, value in status.items()
        if name not in (CONDITIONS, OBSERVED_GENERATION)
    )
    leading = condition(obj, STALLED if is_true(obj, STALLED) else "Ready")
    detail = "; ".join(filter(None, [leading.get("message"), *fields]))[:_LONGEST_DETAIL]
    tone: Tone = "bad" if is_true(obj, STALLED) else "good" if is_true(obj, "Ready") else "busy" if leading else "idle"
    if is_deleting(obj):
        return Sketch("deleting", "warn", detail)
    if status.get(OBSERVED_GENERATION) != obj["metadata"]["generation"]:
        return Sketch("pending", "busy", detail)
    return Sketch(leading.get("reason") or "reconciled", tone, detail)
