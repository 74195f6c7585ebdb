"""The Notifier object."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from orchestrator.api.disruption.notifier import EventType, NotifierSpec, NotifierStatus
from orchestrator.controllers.disruption.storage.record import POLICY, Finalized
from orchestrator.kube.install import crds
from orchestrator.kube.objects.indexes import ALL
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import cached_labels, is_deleting, name_of, uid_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Cluster, Store

NOTIFIER: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "Notifier", "notifiers", optional=True)
NOTIFIERS = Cached(NOTIFIER, whole)
_LONGEST_AWAITED = timedelta(seconds=30)
# Of its keys in the work queue.
PREFIX = "notify/"


def definition() -> JsonObject:
    spec = crds.schema_of(NotifierSpec, bounded=True)
    spec |= crds.rule("has(self.apprise) != has(self.cloudEvents)", "give exactly one of apprise and cloudEvents")
    return crds.cluster_scoped(NOTIFIER, spec, crds.schema_of(NotifierStatus), {"Message": ".status.message"})


def key_of(name: str) -> str:
    return PREFIX + name


def every_key(store: Store) -> Iterable[str]:
    return (key_of(name_of(each)) for each in store.cache(NOTIFIERS).stored())


def notification_id(uid: str, event: EventType, at: datetime) -> str:
    return digest(f"{uid}/{event}/{at.timestamp()}", 20)


def is_end_awaited(cluster: Cluster, record: Finalized, finished_at: datetime | None, now: datetime) -> bool:
    """Whether a record that is being deleted should keep its finalizer, until each notifier has queued its end."""
    if not is_deleting(record) or finished_at is None or now > finished_at + _LONGEST_AWAITED:
        return False
    end = notification_id(uid_of(record), "ended", finished_at)
    return any(
        "ended" in each["spec"].get("events", ["ended"])
        and each["spec"].get("policy") in (None, cached_labels(record).get(POLICY))
        and end not in (each.get("status") or {}).get("seen", {})
        for each in cluster.find(NOTIFIERS, ALL, ALL)
    )
