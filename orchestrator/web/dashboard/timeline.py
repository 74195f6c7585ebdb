"""Where the phases of a rollout's nodes lie on a line that runs from its start to its end."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from orchestrator.api.disruption.rollout import RolloutNode, Stage
from orchestrator.api.sketch import Tone

_NARROWEST_PERCENT = 0.5


class Span(NamedTuple):
    phase: str
    tone: Tone
    length: timedelta
    # In percent of the line.
    left: float
    width: float


@dataclass(frozen=True)
class Timeline:
    start: datetime
    end: datetime

    def spans(self, node: RolloutNode) -> list[Span]:
        """A node that waits for another try has none."""
        if node.stage is Stage.QUEUED:
            return []
        phases: list[tuple[str, Tone, datetime | None]] = [
            ("preparing", "busy", node.started_at),
            ("draining", "warn", node.committed_at),
            ("settling", "good", node.retired_at),
            ("", "idle", node.finished_at or self.end),
        ]
        reached = [(phase, tone, at) for phase, tone, at in phases if at]
        spans = [self._span(phase, tone, began, ended) for (phase, tone, began), (_, _, ended) in pairwise(reached)]
        return [*spans[:-1], spans[-1]._replace(tone="bad")] if spans and node.stage is Stage.FAILED else spans

    def _span(self, phase: str, tone: Tone, began: datetime, ended: datetime) -> Span:
        whole, length = max(self.end - self.start, timedelta(seconds=1)), max(ended - began, timedelta())
        left = min(100 * ((began - self.start) / whole), 100 - _NARROWEST_PERCENT)
        width = max(100 * (length / whole), _NARROWEST_PERCENT)
        return Span(phase, tone, timedelta(seconds=round(length.total_seconds())), round(left, 2), round(width, 2))
