"""A spread's workload as it is now: its replicas, its pods, and which versions of them are old."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.spread import workloads
from orchestrator.controllers.spread.pods import NO_VERSION, PODS, CachedPod, version_in, version_of
from orchestrator.controllers.spread.workload_kinds import WorkloadKinds
from orchestrator.controllers.spread.workloads import BUILT_IN, CLONE_SET, WORKLOADS, CachedWorkload, Workload
from orchestrator.kube.client.errors import NotFound, NotServed
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import is_controlled_by, is_deleting, uid_of
from orchestrator.kube.objects.shapes import Named, Owned, Pod
from orchestrator.kube.objects.spreads import Spread
from orchestrator.kube.objects.trimming import Cached, Whole
from orchestrator.sdk import Cluster

_Child = TypeVar("_Child", bound=Owned)


@dataclass(frozen=True)
class Target:
    # Its replicas, of which a percentage cap is a share.
    total: int
    # Active or not.
    pods: Sequence[CachedPod]
    # None leaves deletion costs as they are: the kind ignores them, or its newest version is not known.
    old_versions: set[str] | None
    workload: Workload | CachedWorkload | None = None
    # Why the replicas could not be counted, where no cap needs them.
    count_error: str | None = None


def read_target(cluster: Cluster, kinds: WorkloadKinds, spread: Spread, live: bool = False) -> Target:
    """Raises InvalidInput if a cap needs the replicas, and they cannot be counted."""
    reference, paths = spread.spec.target_ref, kinds.replica_paths(spread.spec)
    kind = kinds.kind(reference.group_kind)
    workload: Workload | CachedWorkload | None = None
    with suppress(NotServed):
        # A path may lead to any field, so it needs the whole workload.
        if kind in WORKLOADS and not paths:
            workload = cluster.get(WORKLOADS[kind], reference.name, spread.namespace)
        elif kind:
            workload = cluster.live(kind, reference.name, spread.namespace)
    total, count_error = 0, None
    try:
        total = workloads.total_of(workload, paths)
    except InvalidInput as error:
        if spread.spec.has_percentages:
            raise
        count_error = str(error)
    if kind is None or workload is None:
        return Target(total, [], None)
    is_counted = not count_error and (bool(paths) or "replicas" in (workload.get("spec") or {}))
    if kind is not JOB and (is_deleting(workload) or (is_counted and total == 0)):
        return Target(total, [], None)

    def owned(cached: Cached[Whole, _Child], owner: Named) -> list[_Child]:
        if live:
            found = list(map(cached.trim, cluster.find_live(cached.kind, OWNER, uid_of(owner), spread.namespace)))
        else:
            found = cluster.find(cached, OWNER, uid_of(owner), spread.namespace)
        return [each for each in found if is_controlled_by(each, uid_of(owner))]

    replica_sets: list[CachedWorkload] = []
    if kind is DEPLOYMENT:
        replica_sets = [each for each in owned(WORKLOADS[REPLICA_SET], workload) if not is_deleting(each)]
    owners: Sequence[Named] = replica_sets if kind is DEPLOYMENT else [workload]
    pods: Sequence[CachedPod] = [pod for owner in owners for pod in owned(PODS, owner)]
    if not pods and kind not in BUILT_IN.values():
        pods = _by_scale_selector(cluster, kind, workload, spread.namespace)
    pods = [pod for pod in pods if spread.selects(pod)]
    old: set[str] | None = set() if kind in (REPLICA_SET, CLONE_SET) else None
    if kind is DEPLOYMENT:
        old = _old_versions(workloads.template_digest(workload), replica_sets, pods)
    return Target(total, pods, old, workload, count_error)


def _old_versions(digest: str, replica_sets: Sequence[CachedWorkload], pods: Sequence[CachedPod]) -> set[str] | None:
    """None if no ReplicaSet has the Deployment's template, whose digest this is."""
    newest = {version_in(each["metadata"]["labels"]) for each in replica_sets if each["templateDigest"] == digest}
    return set(map(version_of, pods)) - newest - {NO_VERSION} if newest else None


def _by_scale_selector(cluster: Cluster, kind: Kind, workload: Named, namespace: str) -> list[Pod]:
    try:
        selector = cluster.api.request("GET", kind.path_of(workload, "scale")).get("status", {}).get("selector")
    except (NotFound, NotServed):
        return []
    return cluster.live_items(POD, namespace, labelSelector=selector) if selector else []
