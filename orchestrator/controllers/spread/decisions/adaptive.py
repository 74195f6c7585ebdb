"""The Adaptive strategy: closing a subset whose pods cannot be scheduled, and opening it again."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api.moments import earliest
from orchestrator.controllers.spread.pods import CachedPod, is_unschedulable, subset_of
from orchestrator.kube.objects.meta import created_at, timestamp
from orchestrator.kube.objects.shapes import Condition
from orchestrator.kube.objects.spreads import SCHEDULABLE, Spread


@dataclass
class ReschedulePlan:
    conditions: dict[str, Condition] = field(default_factory=dict)
    # To be deleted, once the conditions are stored.
    stuck: list[CachedPod] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    wake_at: datetime | None = None

    def has_passed(self, deadline: datetime, now: datetime) -> bool:
        """If it has not, the plan wakes then."""
        if now <= deadline:
            self.wake_at = earliest(self.wake_at, deadline)
        return now > deadline


def plan_reschedule(spread: Spread, pods: Sequence[CachedPod], recovery: timedelta, now: datetime) -> ReschedulePlan:
    """Once for each subset, whatever the versions of its pods."""
    plan, timeout = ReschedulePlan(), timedelta(seconds=spread.spec.patience)
    unschedulable = [pod for pod in pods if is_unschedulable(pod)]
    for subset in spread.spec.subsets if timeout else ():
        before, is_open = spread.conditions.get(subset.name, Condition()), True
        was_closed = before.get("status") == "False"
        if subset is not spread.spec.subsets[-1]:
            own = (pod for pod in unschedulable if subset_of(pod, spread.name) == subset.name)
            stuck = [pod for pod in own if plan.has_passed(created_at(pod) + timeout, now)]
            since = before.get("lastTransitionTime") if was_closed else None
            plan.stuck += stuck
            if stuck:
                is_open = False
            elif since:
                is_open = plan.has_passed(datetime.fromisoformat(since) + recovery, now)
                plan.recovered += [subset.name] * is_open
        is_unchanged = before.get("status") == str(is_open) and before.get("lastTransitionTime")
        plan.conditions[subset.name] = {
            "type": SCHEDULABLE,
            "status": str(is_open),
            "reason": "Sufficient" if is_open else "PodUnschedulable",
            "lastTransitionTime": before["lastTransitionTime"] if is_unchanged else timestamp(now),
        }
    return plan
