"""How the workloads of a move that has been given up get back to the old node. Pure decisions.

A released pod only has to be put back. An evicted one has a successor, which is evicted in turn if it has failed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api.disruption.moves import Workload
from orchestrator.controllers.disruption.eviction import successors
from orchestrator.controllers.disruption.eviction.departures import Way
from orchestrator.controllers.disruption.eviction.workloads import Group
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.meta import full_name_of, is_deleting, uid_of
from orchestrator.kube.objects.shapes import Pod

# After this the command ends, however its workloads stand.
PATIENCE = timedelta(minutes=1)
# The scheduler may try other nodes, on which the pod fails too, before it chooses the old one.
_TRIES = 5


@dataclass
class Retreat:
    workloads: list[Workload]
    evictions: list[Pod] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)


def plan(
    workloads: Sequence[Workload],
    groups: Mapping[str, Group],
    homes: Collection[str],
    timeout: timedelta,
    now: datetime,
) -> Retreat:
    """`homes` names the candidates that are back in service."""
    retreat = Retreat([each.model_copy(deep=True) for each in workloads])
    for workload in (each for each in retreat.workloads if each.is_moving):
        group = groups[workload.title]
        if workload.way == Way.SURGE:
            retreat.waits += _surplus(workload, group)
        else:
            _send_back(retreat, workload, group, homes, is_late=now >= (workload.short_at or now) + timeout)
    return retreat


def _surplus(workload: Workload, group: Group) -> list[str]:
    """Until its ReplicaSet has removed it, a successor keeps the replacement from being empty."""
    is_over = len(group.active) > max(workload.expected or 0, group.wanted or 0)
    going = [pod for pod in group.all_pods if is_deleting(pod) and uid_of(pod) in (workload.awaited or ())]
    return [f"waiting for {workload.title} to remove its new pod"] if is_over or going else []


def _send_back(retreat: Retreat, workload: Workload, group: Group, homes: Collection[str], is_late: bool) -> None:
    if {each.uid for each in workload.moving or []} & set(map(uid_of, group.active)):
        return
    short, sent = successors.shortfall(workload, group), workload.sent_back or []
    away = [pod for pod in short.unready if pod["spec"].get("nodeName") not in (None, *homes)]
    failed = [pod for pod in away if successors.error_of(pod) or (is_late and not sent) or uid_of(pod) in sent]
    if failed and len(sent) < _TRIES * len(workload.moving or [None]):
        workload.sent_back = sorted({*sent, *map(uid_of, failed)})
        retreat.evictions += failed
        retreat.waits.append(f"sending pod {full_name_of(failed[0])} back")
    elif short and (sent or short.refused or (not all(map(pods.is_active, group.all_pods)) and workload.short_at)):
        retreat.waits.append(successors.describe(workload, group, short))
