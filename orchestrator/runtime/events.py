"""Kubernetes Events, sent once however many workers and passes arrive at the same one."""

from dataclasses import dataclass
from datetime import datetime

import structlog
from redis import Redis

from orchestrator.engine import store
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import EVENT, Kind
from orchestrator.kube.objects.meta import name_of, pick, timestamp, uid_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import Named

QUIET_SECONDS = 120

log = structlog.get_logger()


@dataclass(frozen=True)
class Event:
    kind: Kind
    about: Named
    reason: str
    message: str
    warning: bool = False


def emit(api: KubeApi, redis: Redis, event: Event, now: datetime) -> None:
    """Best effort: no work waits for an Event. The same text about the same object is sent once in a while."""
    about = event.about
    fingerprint = digest(f"{uid_of(about)}/{event.reason}/{event.message}", 24)
    quiet = store.key("events", fingerprint)
    if not redis.set(quiet, "", nx=True, ex=QUIET_SECONDS):
        return
    metadata = {
        "name": f"{name_of(about)[:200].rstrip('.-')}.{int(now.timestamp() * 1000):x}{fingerprint[:6]}",
        "namespace": about["metadata"].get("namespace", "default"),
    }
    body = EVENT.new(
        metadata,
        involvedObject={**event.kind.reference(about), **pick(about["metadata"], "namespace")},
        reason=event.reason,
        message=event.message[:1024],
        type="Warning" if event.warning else "Normal",
        source={"component": "orchestrator"},
        firstTimestamp=timestamp(now),
        lastTimestamp=timestamp(now),
        count=1,
    )
    try:
        api.create(EVENT, body)
    except KubeError as error:
        log.warning("could not send an event", reason=event.reason, error=str(error))
        redis.delete(quiet)
