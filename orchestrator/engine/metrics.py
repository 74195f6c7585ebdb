"""Counters and histograms kept in Redis, so that they add up across workers and outlive them."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from orchestrator.engine import store

KEY = store.key("metrics")

# A field of the hash at KEY, and the amount to add to it.
Increment = tuple[str, float]


@lru_cache(4096)
def _field(name: str, suffix: str, /, **labels: str) -> str:
    return json.dumps([name, suffix, {label: str(value) for label, value in labels.items()}], sort_keys=True)


def parse_field(field: str) -> tuple[str, str, dict[str, str]]:
    name, suffix, labels = json.loads(field)
    return name, suffix, labels


def summed(increments: Iterable[Increment]) -> Iterable[Increment]:
    totals: dict[str, float] = defaultdict(float)
    for field, amount in increments:
        totals[field] += amount
    return totals.items()


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    buckets: tuple[float, ...] = ()

    def count(self, amount: float = 1, **labels: str) -> list[Increment]:
        return [(_field(self.name, "_total", **labels), amount)]

    def observe(self, value: float, **labels: str) -> list[Increment]:
        """Counts the value in one bucket only; the exporter accumulates them."""
        bound = next((str(float(bound)) for bound in self.buckets if value <= bound), "+Inf")
        return [
            (_field(self.name, "_bucket", **labels, le=bound), 1),
            (_field(self.name, "_sum", **labels), value),
        ]


PASSES = Metric("orchestrator_passes", "counter", "Passes, by controller, step and outcome.")
PASS_SECONDS = Metric(
    "orchestrator_pass_seconds", "histogram", "How long a pass took.", (0.005, 0.025, 0.1, 0.5, 2.5, 10)
)
WORKERS = Metric("orchestrator_workers", "gauge", "Live worker processes, by controller.")
WATCHED = Metric("orchestrator_watcher_synced", "gauge", "1 while a watcher keeps the controller's cache current.")
KEYS = Metric("orchestrator_keys", "gauge", "Keys with a pass running or planned.")
OVERDUE = Metric("orchestrator_overdue_keys", "gauge", "Keys over a second past their time. Scale workers on this.")
LAG = Metric("orchestrator_lag_seconds", "gauge", "How long the most overdue key has waited.")
DEAD_LETTERS = Metric(
    "orchestrator_set_aside", "gauge", "Unreadable records, and causes of dropped messages in the last day."
)
