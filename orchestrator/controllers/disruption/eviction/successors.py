"""Whether the successors of a batch of pods have come, and are Ready. Pure decisions.

A successor cannot be told by its name or its owner. It is a pod that brings the workload back to the number that it
had, and that was not there, unready, before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.pods.workloads import Group, error_of
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import condition_says, created_at, full_name_of, name_of, uid_of
from orchestrator.kube.objects.shapes import Pod

# Spark and CI runners, for instance, may make no successor.
OPERATOR_PATIENCE = timedelta(minutes=1)
# A container with no readiness probe is Ready from its start, even if it is about to crash.
_UNPROBED_TRIAL = timedelta(seconds=3)
# A ReplicaSet's new pod is usually bound by then.
_SOON = timedelta(milliseconds=250)


@dataclass(frozen=True)
class Shortfall:
    """What a workload still lacks."""

    # Successors that have not been created yet.
    missing: int
    unready: Sequence[Pod]

    def __bool__(self) -> bool:
        return self.missing > 0 or bool(self.unready)

    @property
    def refused(self) -> list[Pod]:
        return [pod for pod in self.unready if pods.refusal_of(pod) is not None]

    @property
    def is_placed(self) -> bool:
        return self.missing <= 0 and all(pod["spec"].get("nodeName") for pod in self.unready)


def shortfall(workload: Workload, group: Group) -> Shortfall:
    """Notes in `workload` which pods are its successors, so that later ones, of other commands, are not waited for."""
    leaving = {each.uid for each in workload.moving or []}
    present = [pod for pod in group.active if uid_of(pod) not in leaving]
    if workload.members is not None:
        names = set(workload.members) & set(group.names or ())
        found = [pod for pod in present if name_of(pod) in names]
        return Shortfall(len(names) - len(found), [pod for pod in found if not pods.is_ready(pod)])
    unready = [pod for pod in present if not pods.is_ready(pod)]
    if group.wanted is not None and len(present) - len(unready) >= group.wanted:
        return Shortfall(0, [])
    if workload.awaited:
        if set(workload.awaited) <= set(map(uid_of, present)):
            return Shortfall(0, [pod for pod in unready if uid_of(pod) in workload.awaited])
        # One has been deleted, and its place may have gone to a pod that was excused.
        workload.awaited, workload.excused = [], None
    growth = 0 if group.wanted is None or workload.wanted is None else group.wanted - workload.wanted
    missing = (workload.expected or 0) + growth - len(present)
    fresh = [pod for pod in unready if uid_of(pod) not in (workload.excused or ())]
    if fresh and missing <= 0:
        workload.awaited = sorted(map(uid_of, fresh))
    return Shortfall(missing, fresh)


def debt(workload: Workload, group: Group) -> Shortfall:
    """Against the commit, for a workload whose successors could not be waited for as its pods left."""
    missing = min(workload.due, workload.due if group.wanted is None else group.wanted) - group.ready
    unready = [pod for pod in group.active if not pods.is_ready(pod)] if missing > 0 else []
    return Shortfall(missing - len(unready), unready)


def relapsed(workload: Workload, group: Group, since: datetime) -> list[Pod]:
    """Pods made since the move began that leave it short, other than those that may only be starting for another."""
    # A pod's creation is given in whole seconds.
    fresh = (pod for pod in debt(workload, group).unready if created_at(pod) >= since.replace(microsecond=0))
    return [pod for pod in fresh if pod["spec"].get("nodeName") and (error_of(pod) or not group.ready)]


def will_never_come(workload: Workload, group: Group, short: Shortfall, now: datetime) -> bool:
    has_begun = group.wanted is not None or short.unready or workload.awaited is not None
    return not has_begun and now >= (workload.short_at or now) + OPERATOR_PATIENCE


def next_look(since: datetime, now: datetime) -> datetime:
    """A move that has just begun is looked at often, and one that drags on ever more seldom."""
    return now + max(_SOON, (now - since) / 4)


def trial(group: Group) -> timedelta:
    """How long a successor must have been Ready."""
    is_probed = all("readinessProbe" in each for pod in group.active for each in pod["spec"]["containers"])
    return max(timedelta(seconds=group.min_ready_seconds), timedelta() if is_probed else _UNPROBED_TRIAL)


def describe(workload: Workload, group: Group, short: Shortfall) -> str:
    if refused := short.refused:
        return f"pod {full_name_of(refused[0])} has no place: {pods.scheduler_says(pods.refusal_of(refused[0]) or '')}"
    if not short.unready:
        return f"{workload.title} has no new pod yet" + (f": {group.complaint}" if group.complaint else "")
    pod = next(filter(error_of, short.unready), short.unready[0])
    node, error = pod["spec"].get("nodeName"), error_of(pod) or condition_says(pod, "Ready")
    state = f"is not Ready on {node}" if node else "is not scheduled yet"
    return f"pod {full_name_of(pod)} of {workload.title} {state}" + (f": {error}" if error else "")
