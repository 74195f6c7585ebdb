"""Presents the metrics in Redis to Prometheus."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from prometheus_client import Metric as Family
from prometheus_client.registry import Collector
from redis import Redis

from orchestrator.engine import metrics
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.sdk import Controller, Store
from orchestrator.web.readiness import pool_of

Labels = tuple[tuple[str, str], ...]
# A label set's values, by suffix and, for a bucket, its upper bound.
Series = dict[Labels, dict[tuple[str, str], float]]


class Exporter(Collector):
    def __init__(self, redis: Redis, controllers: Sequence[Controller]) -> None:
        self._redis = redis
        self._controllers = controllers

    def collect(self) -> Iterator[Family]:
        stored: dict[str, Series] = defaultdict(lambda: defaultdict(dict))
        fields: Any = self._redis.hgetall(metrics.KEY)
        for field, value in sorted(fields.items()):
            name, suffix, labels = metrics.parse_field(field)
            bound = labels.pop("le", "")
            stored[name][tuple(labels.items())][suffix, bound] = float(value)

        yield from self._engine_gauges()
        yield from (_filled(metric, stored[metric.name]) for metric in (metrics.PASSES, metrics.PASS_SECONDS))
        for controller in self._controllers:
            store = Store(WorkQueue(self._redis, controller.queue))
            for metric, measure in controller.metrics.items():
                yield _measured(metric, measure(store)) if measure else _filled(metric, stored[metric.name])

    def _engine_gauges(self) -> list[Family]:
        gauges = (metrics.WORKERS, metrics.WATCHED, metrics.KEYS, metrics.OVERDUE, metrics.LAG, metrics.DEAD_LETTERS)
        families = [_family(gauge) for gauge in gauges]
        for controller in self._controllers:
            pool = pool_of(self._redis, controller)
            values = (pool.workers, pool.watcher_synced, pool.keys, pool.overdue_keys, pool.lag_seconds, pool.set_aside)
            for family, value in zip(families, values, strict=True):
                family.add_sample(family.name, {"controller": controller.name}, float(value))
        return families


def _family(metric: metrics.Metric) -> Family:
    return Family(metric.name, metric.help, metric.kind)


def _measured(metric: metrics.Metric, samples: Iterable[tuple[dict[str, str], float]]) -> Family:
    family = _family(metric)
    for labels, value in samples:
        family.add_sample(metric.name, labels, value)
    return family


def _filled(metric: metrics.Metric, series: Series) -> Family:
    family = _family(metric)
    for labels, values in series.items():
        if metric.kind == "counter":
            family.add_sample(f"{metric.name}_total", dict(labels), values["_total", ""])
            continue
        count = 0.0
        for bound in (*(str(float(each)) for each in metric.buckets), "+Inf"):
            count += values.get(("_bucket", bound), 0)
            family.add_sample(f"{metric.name}_bucket", {**dict(labels), "le": bound}, count)
        family.add_sample(f"{metric.name}_count", dict(labels), count)
        family.add_sample(f"{metric.name}_sum", dict(labels), values.get(("_sum", ""), 0))
    return family
