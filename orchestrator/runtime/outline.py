"""How a controller describes one of its objects to the dashboard, in terms that name no controller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Unstructured

Tone = Literal["idle", "busy", "good", "warn", "bad"]


@dataclass(frozen=True)
class Part:
    name: str
    state: str
    tone: Tone
    # In a graph, the positions of the earlier parts that lead to this one.
    after: tuple[int, ...] = ()


@dataclass(frozen=True)
class Bar(Part):
    filled: int = 0
    size: int | None = None


@dataclass(frozen=True)
class Fault:
    part: str
    node: str | None
    cause: str
    output: str | None


@dataclass(frozen=True)
class Sketch:
    state: str
    tone: Tone
    detail: str = ""
    grid: dict[str, list[Part]] = field(default_factory=dict)
    graph: list[Part] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


@dataclass(frozen=True)
class Outline:
    title: str
    kind: Kind[Unstructured]
    # Given the object, which is whole if its watch keeps that, and its children. Raises InvalidInput.
    draw: Callable[[Unstructured, Sequence[Any]], Sketch]
    # A cached kind, and its index by the object's full name.
    children: tuple[Kind, str] | None = None
