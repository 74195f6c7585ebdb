"""The Freeze object. While one exists, nothing is admitted, committed or evicted."""

from collections.abc import Sequence

from orchestrator.api.disruption.freeze import Freeze, FreezeSpec
from orchestrator.controllers.disruption.storage.record import guard_kind, requester_of
from orchestrator.kube.install import crds
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.meta import created_at
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Cluster

FREEZE = guard_kind("Freeze", "freezes")
FREEZES = Cached(FREEZE, whole)
NAME = "cluster"
REMEDY = "orchestrator unfreeze"


def definition() -> JsonObject:
    spec = crds.schema_of(FreezeSpec)
    return crds.definition(FREEZE, spec, crds.ANYTHING, {"Reason": ".spec.reason"}, {"enum": [NAME]}, scope="Cluster")


def freeze_in(objects: Sequence[Unstructured]) -> Freeze | None:
    """Whatever is wrong with its spec, it freezes."""
    for obj in objects:
        reason = (obj.get("spec") or {}).get("reason")
        return Freeze(since=created_at(obj), requested_by=requester_of(obj).name, reason=reason and reason[:300])
    return None


def cached(cluster: Cluster) -> Freeze | None:
    return freeze_in(cluster.find(FREEZES, ALL, ALL))


def live(cluster: Cluster) -> Freeze | None:
    return freeze_in(cluster.live_items(FREEZE))
