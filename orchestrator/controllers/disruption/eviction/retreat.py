"""How the workloads of a move that has been given up get back to the old node. Pure decisions.

A released pod only has to be put back. An evicted one has a successor, which is evicted in turn if it has failed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.eviction import successors
from orchestrator.controllers.disruption.eviction.departures import Way
from orchestrator.controllers.disruption.pods.workloads import Group, error_of, kind_of
from orchestrator.kube.objects.kinds import JOB
from orchestrator.kube.objects.meta import full_name_of, is_deleting, uid_of
from orchestrator.kube.objects.shapes import Pod

# When nothing has got any further for this long, the command ends, however its workloads stand.
PATIENCE = timedelta(minutes=1)
# The scheduler may try other nodes, on which the pod fails too, before it chooses the old one.
_TRIES = 5


@dataclass
class Retreat:
    workloads: list[Workload]
    evictions: list[Pod] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    # A pod that was removed is stopping, and has time left to.
    is_stopping: bool = False


def plan(
    workloads: Sequence[Workload],
    groups: Mapping[str, Group],
    homes: Collection[str],
    brought: Collection[str],
    timeout: timedelta,
    now: datetime,
) -> Retreat:
    """`homes` names the candidates that are back in service, and `brought` the replacements."""
    retreat = Retreat([each.model_copy(deep=True) for each in workloads])
    for workload in (each for each in retreat.workloads if each.is_moving):
        group, sent = groups[workload.title], workload.sent_back or []
        deleted = (pod for pod in group.all_pods if is_deleting(pod))
        stopping = [pod for pod in deleted if pod["spec"].get("nodeName") in brought or uid_of(pod) in sent]
        # Until it has stopped, a successor keeps the replacement from being empty.
        retreat.waits += [f"waiting for pod {full_name_of(pod)} to stop" for pod in stopping]
        retreat.is_stopping |= any(
            now < datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) for pod in stopping
        )
        if workload.way == Way.SURGE:
            if len(group.active) > max(workload.expected or 0, group.wanted or 0):
                retreat.waits.append(f"waiting for {workload.title} to remove its new pod")
        elif kind_of(workload) is not JOB and not any(uid_of(pod) in sent for pod in stopping):
            # Each eviction would cost a Job one of its retries.
            _send_back(retreat, workload, group, homes, timeout, now)
    return retreat


def _send_back(
    retreat: Retreat, workload: Workload, group: Group, homes: Collection[str], timeout: timedelta, now: datetime
) -> None:
    if {each.uid for each in workload.moving or []} & set(map(uid_of, group.active)):
        return
    short, sent = successors.shortfall(workload, group), workload.sent_back or []
    workload.ready_at = None if short else workload.ready_at or now
    if workload.ready_at and now < workload.ready_at + successors.trial(group):
        retreat.waits.append(f"watching the new pod of {workload.title}, which is Ready")
    is_late = not sent and now >= (workload.short_at or now) + timeout
    away = [pod for pod in short.unready if pod["spec"].get("nodeName") not in (None, *homes)]
    failed = [pod for pod in away if error_of(pod) or is_late or uid_of(pod) in sent]
    if failed and len(sent) < _TRIES * len(workload.moving or [None]):
        workload.sent_back = sorted({*sent, *map(uid_of, failed)})
        retreat.evictions += failed
        retreat.waits.append(f"sending pod {full_name_of(failed[0])} back")
    elif short and (sent or short.refused):
        retreat.waits.append(successors.describe(workload, group, short))
