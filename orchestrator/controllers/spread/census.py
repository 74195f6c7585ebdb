"""A spread's workload as it is now: its replicas, its pods, and which versions of them are old."""

from contextlib import suppress
from dataclasses import dataclass

from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.spread import pods as facts
from orchestrator.controllers.spread import workloads
from orchestrator.controllers.spread.spreads import Spread
from orchestrator.controllers.spread.workloads import BUILT_IN, CACHED, CLONE_SET, Catalogue
from orchestrator.kube.client.errors import NotFound, NotServed
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import is_controlled_by, is_deleting, labels_of, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cache import OWNER
from orchestrator.runtime.cluster import Cluster


@dataclass(frozen=True)
class Census:
    total: int
    # Active or not.
    pods: list[Object]
    # None leaves deletion costs as they are: the kind ignores them, or its newest version is not known.
    old_versions: set[str] | None
    target: Object | None = None
    # Why the replicas could not be counted, where no cap needs them.
    slip: str | None = None


def take(cluster: Cluster, catalogue: Catalogue, spread: Spread, live: bool = False) -> Census:
    """Raises InvalidInput if a cap needs the replicas, and they cannot be counted."""
    reference, paths = spread.spec.target_ref, catalogue.replica_paths(spread.spec)
    kind, target = catalogue.kind(reference.identity[:2]), None
    if kind:
        read = cluster.get if kind in CACHED and not paths else cluster.live
        with suppress(NotServed):
            target = read(kind, reference.name, spread.namespace)
    total, slip = 0, None
    try:
        total = workloads.total_of(target, paths)
    except InvalidInput as error:
        if spread.spec.has_percentages:
            raise
        slip = str(error)
    if kind is None or target is None:
        return Census(total, [], None)
    is_counted = not slip and (bool(paths) or "replicas" in (target.get("spec") or {}))
    if kind is not JOB and (is_deleting(target) or (is_counted and total == 0)):
        return Census(total, [], None)

    def owned(of_kind: Kind, owner: Object) -> list[Object]:
        found = (cluster.find_live if live else cluster.find)(of_kind, OWNER, uid_of(owner), spread.namespace)
        return [each for each in found if is_controlled_by(each, uid_of(owner))]

    owners = [each for each in owned(REPLICA_SET, target) if not is_deleting(each)] if kind is DEPLOYMENT else [target]
    pods = [pod for owner in owners for pod in owned(POD, owner)]
    if not pods and kind not in BUILT_IN.values():
        pods = _by_scale_selector(cluster, kind, target, spread.namespace)
    pods = [pod for pod in pods if spread.selects(pod)]
    old: set[str] | None = set() if kind in (REPLICA_SET, CLONE_SET) else None
    if kind is DEPLOYMENT:
        digest = workloads.template_digest(target)
        if newest := {
            facts.version_in(labels_of(each)) for each in owners if workloads.template_digest(each) == digest
        }:
            old = set(map(facts.version_of, pods)) - newest - {facts.NO_VERSION}
    return Census(total, pods, old, target, slip)


def _by_scale_selector(cluster: Cluster, kind: Kind, target: Object, namespace: str) -> list[Object]:
    try:
        selector = cluster.api.request("GET", kind.path_of(target, "scale")).get("status", {}).get("selector")
    except (NotFound, NotServed):
        return []
    return cluster.live_items(POD, namespace, labelSelector=selector) if selector else []
