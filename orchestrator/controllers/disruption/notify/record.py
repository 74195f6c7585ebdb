"""The Notifier object."""

from collections.abc import Iterable

from redis import Redis

from orchestrator.api.disruption.notifier import NotifierSpec, NotifierStatus
from orchestrator.controllers.disruption.storage.store import QUEUE
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.runtime.cache import stored_in
from orchestrator.runtime.install import crds
from orchestrator.runtime.trimming import Cached, whole

NOTIFIER: Kind[Unstructured] = Kind("orchestrator.dev/v1alpha1", "Notifier", "notifiers", optional=True)
KEY_PREFIX = "notify/"
NOTIFIERS = Cached(NOTIFIER, whole)


def definition() -> JsonObject:
    spec = crds.schema_of(NotifierSpec, bounded=True)
    spec |= crds.rule("has(self.apprise) != has(self.cloudEvents)", "give exactly one of apprise and cloudEvents")
    return crds.cluster_scoped(NOTIFIER, spec, crds.schema_of(NotifierStatus), {"Message": ".status.message"})


def key_of(name: str) -> str:
    return KEY_PREFIX + name


def every_key(redis: Redis) -> Iterable[str]:
    return (key_of(name_of(each)) for each in stored_in(redis, QUEUE.name, NOTIFIERS))
