"""Gauges, measured in Redis whenever they are scraped."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from orchestrator.api.disruption.rollout import RolloutPhase
from orchestrator.controllers.disruption.storage.freeze import FREEZES
from orchestrator.controllers.disruption.storage.policies import POLICIES
from orchestrator.controllers.disruption.storage.record import RECORDS
from orchestrator.controllers.disruption.storage.rollouts import unfinished
from orchestrator.controllers.disruption.storage.store import oldest_open_seconds, open_count, open_ids
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk import Metric, Store

# Labels, and a value.
Sample = tuple[dict[str, str], float]


def _rollouts(store: Store) -> Iterator[Sample]:
    counts = Counter(each["status"].get("phase", RolloutPhase.PENDING) for each in unfinished(store))
    return (({"phase": phase}, counts[phase]) for phase in RolloutPhase if not phase.is_final)


def _seconds_without_progress(store: Store) -> Iterator[Sample]:
    now = store.now()
    for each in unfinished(store):
        since = datetime.fromisoformat(each["status"].get("since") or each["metadata"]["creationTimestamp"])
        yield {"rollout": name_of(each), "hold": each["status"].get("hold", "")}, (now - since).total_seconds()


def _oldest_approval_seconds(store: Store) -> list[Sample]:
    records, now = [*store.cache(RECORDS).stored(open_ids(store.redis)), *unfinished(store)], store.now()
    began = [at for each in records for at in each["approvals"]]
    return [({}, (now - min(map(datetime.fromisoformat, began), default=now)).total_seconds())]


def _matching_nodes(store: Store) -> Iterator[Sample]:
    for policy in store.cache(POLICIES).stored():
        status = policy.get("status") or {}
        labels = {"policy": name_of(policy), "phase": status.get("phase", ""), "reason": status.get("reason", "")}
        yield labels, status.get("matching", 0)


def _gauge(name: str, text: str) -> Metric:
    return Metric(f"orchestrator_{name}", "gauge", text)


ALL: dict[Metric, Callable[[Store], Iterable[Sample]]] = {
    _gauge("disruption_queue_depth", "Unfinished commands."): lambda store: [({}, open_count(store.redis))],
    _gauge("disruption_oldest_command_seconds", "Age of the oldest unfinished command."): lambda store: [
        ({}, oldest_open_seconds(store))
    ],
    _gauge("rollouts", "Unfinished rollouts, by phase."): _rollouts,
    _gauge("rollout_seconds_without_progress", "Time since a rollout last got any further."): _seconds_without_progress,
    _gauge("oldest_approval_seconds", "The longest that an approval has been awaited."): _oldest_approval_seconds,
    _gauge("policy_matching_nodes", "Nodes that meet a policy's rule."): _matching_nodes,
    _gauge("frozen", "1 during a freeze."): lambda store: [({}, len(store.cache(FREEZES).stored()))],
}
