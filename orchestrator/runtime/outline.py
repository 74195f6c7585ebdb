"""How the dashboard shows the objects of one kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.api.sketch import Sketch
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Unstructured


@dataclass(frozen=True)
class Outline:
    title: str
    kind: Kind[Unstructured]
    # Given the object, which is whole if its watch keeps that, and its children. Raises InvalidInput.
    draw: Callable[[Unstructured, Sequence[Any]], Sketch]
    # A cached kind, and its index by the object's full name.
    children: tuple[Kind, str] | None = None
