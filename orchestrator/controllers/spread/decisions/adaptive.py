"""The Adaptive strategy: closing a subset whose pods cannot be scheduled, and opening it again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.controllers.spread import pods as facts
from orchestrator.controllers.spread.spreads import SCHEDULABLE, Spread
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects.meta import created_at, timestamp
from orchestrator.kube.objects.shapes import Object


@dataclass
class Verdict:
    conditions: dict[str, Object] = field(default_factory=dict)
    # To be deleted, once the conditions are stored.
    stuck: list[Object] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    wake_at: datetime | None = None

    def has_passed(self, deadline: datetime, now: datetime) -> bool:
        if now <= deadline:
            self.wake_at = earliest(self.wake_at, deadline)
        return now > deadline


def judge(spread: Spread, pods: Sequence[Object], recovery: timedelta, now: datetime) -> Verdict:
    """Once for each subset, whatever the versions of its pods."""
    verdict, patience = Verdict(), timedelta(seconds=spread.spec.patience)
    waiting = [pod for pod in pods if facts.is_waiting(pod)]
    for subset in spread.spec.subsets if patience else ():
        before, is_open = spread.conditions.get(subset.name, {}), True
        was_closed = before.get("status") == "False"
        if subset is not spread.spec.subsets[-1]:
            own = (pod for pod in waiting if facts.subset_of(pod, spread.name) == subset.name)
            stuck = [pod for pod in own if verdict.has_passed(created_at(pod) + patience, now)]
            since = before.get("lastTransitionTime") if was_closed else None
            verdict.stuck += stuck
            if stuck:
                is_open = False
            elif since:
                is_open = verdict.has_passed(datetime.fromisoformat(since) + recovery, now)
                verdict.recovered += [subset.name] * is_open
        is_unchanged = before.get("status") == str(is_open) and before.get("lastTransitionTime")
        verdict.conditions[subset.name] = {
            "type": SCHEDULABLE,
            "status": str(is_open),
            "reason": "Sufficient" if is_open else "PodUnschedulable",
            "lastTransitionTime": before["lastTransitionTime"] if is_unchanged else timestamp(now),
        }
    return verdict
