"""How a controller describes one of its objects to the dashboard, in terms that name no controller."""

from dataclasses import dataclass, field
from typing import Literal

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
