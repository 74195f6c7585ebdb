"""Finding a framework's ConfigMap and pods. The cache shows what exists; only a live read shows what is gone."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework.status import FrameworkStatus, State
from orchestrator.controllers.framework import evictions
from orchestrator.controllers.framework.decisions.lifecycle import QUIET_SECONDS, after, has_reached
from orchestrator.controllers.framework.shapes import CachedChild, CachedPod
from orchestrator.controllers.framework.watches import BY_FRAMEWORK, CONFIG_MAPS, PODS
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects.frameworks import NAME_LABEL
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import (
    controller_of,
    full_name_of,
    is_controlled_by,
    is_deleting,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Named, Pod
from orchestrator.sdk import Cluster, Store

_SINGLE_READS = 64


class Observed(NamedTuple):
    config_map: CachedChild | None
    pods: dict[str, CachedPod]
    # Something exists that the cache lacks. If its label was removed, no watch will ever report on it.
    unwatched: bool
    evicted: frozenset[str]


def observe(cluster: Cluster, framework: Named, status: FrameworkStatus, store: Store) -> Observed:
    namespace, attempt = namespace_of(framework), status.attempt_status
    recorded = {
        task.attempt_status.pod_uid: task
        for _, task in status.tasks()
        if task.attempt_status.pod_uid and not has_reached(task, State.ATTEMPT_COMPLETED)
    }

    def ours(candidates: Sequence[CachedPod]) -> dict[str, CachedPod]:
        return {
            name_of(pod): pod
            for pod in candidates
            if uid_of(pod) in recorded or is_controlled_by(pod, attempt.config_map_uid)
        }

    pods: dict[str, CachedPod] = {}
    if attempt.config_map_uid:
        selector = f"{NAME_LABEL}={name_of(framework)}"
        pods = ours(cluster.find(PODS, BY_FRAMEWORK, full_name_of(framework), namespace, selector))
    missing = [name for task in recorded.values() if (name := task.attempt_status.pod_name) not in pods]
    uncached = ours(_live_pods(cluster, namespace, missing))
    pods |= uncached

    config_map = cached = cluster.get(CONFIG_MAPS, attempt.config_map_name, namespace)
    is_expected = attempt.config_map_uid and not has_reached(status, State.ATTEMPT_COMPLETED)
    # The two watches are not in step, and a pod that went with its ConfigMap must not be reported as the cause.
    unended = (task.attempt_status.pod_name for task in recorded.values() if not task.outcome)
    lost = {name: pods.get(name) for name in unended if name not in pods or is_deleting(pods[name])}
    if is_expected and (lost or not cached or uid_of(cached) != attempt.config_map_uid):
        config_map = cluster.live(CONFIG_MAP, attempt.config_map_name, namespace)
    if config_map and not is_controlled_by(config_map, uid_of(framework)):
        is_ours_but_orphaned = uid_of(config_map) == attempt.config_map_uid and not controller_of(config_map)
        config_map = config_map if is_ours_but_orphaned else None
    evicted = evictions.among(lost, config_map, store) if config_map else frozenset()
    return Observed(config_map, pods, bool(uncached or (config_map and not cached)), evicted)


def left_to_garbage_collector(
    cluster: Cluster, framework: Named, status: FrameworkStatus, now: datetime
) -> datetime | None:
    """Until when nothing is worth reading or storing, since the attempt's pods have ended and are about to go."""
    until = after(status.transition_time, QUIET_SECONDS)
    if status.state is not State.DELETION_PENDING or now >= until:
        return None
    config_map = cluster.get(CONFIG_MAPS, status.attempt_status.config_map_name, namespace_of(framework))
    if config_map is None or not is_deleting(config_map):
        return None
    return until if all(map(is_finished, cluster.find_cached(PODS, BY_FRAMEWORK, full_name_of(framework)))) else None


def _live_pods(cluster: Cluster, namespace: str, names: list[str]) -> list[Pod]:
    if len(names) > _SINGLE_READS:
        wanted = set(names)
        return [pod for pod in cluster.live_items(POD, namespace) if name_of(pod) in wanted]
    return [pod for pod in in_parallel(lambda name: cluster.live(POD, name, namespace), names) if pod]
