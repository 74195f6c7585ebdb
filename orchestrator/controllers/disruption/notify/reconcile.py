"""The notify step. A notification is stored in the Notifier's status before it is sent, and removed after."""

import time
from datetime import datetime, timedelta

from orchestrator.api.disruption.notifier import NotifierSpec, NotifierStatus
from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.api.wording import counted
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.notify.delivery import deliver
from orchestrator.controllers.disruption.notify.happenings import Happenings
from orchestrator.controllers.disruption.notify.record import KEY_PREFIX, NOTIFIER, NOTIFIERS
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.outcomes import Done, Next, Outcome, earliest
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import Cluster

STEP = "notify"
GIVEN_UP_AFTER = timedelta(hours=24)
# The rest waits in the records until there is room.
MOST_QUEUED = 200
# A record may show a happening this much later than the time that it gives for it.
_LAG = timedelta(minutes=15)
_MOST_SEEN = 2000
_RETRIES = Backoff(first=2, cap=300)
_SENDING_SECONDS = 5


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    if context.position.step != STEP:
        return Next(STEP)
    obj = cluster.get(NOTIFIERS, context.name.removeprefix(KEY_PREFIX))
    wake_at = _Notifier(context, cluster, obj).advance() if obj else None
    return Next(STEP, at=wake_at) if wake_at else Done()


class _Notifier:
    def __init__(self, context: ReconcileContext, cluster: Cluster, obj: Unstructured) -> None:
        self._context = context
        self._cluster = cluster
        self._obj = obj
        try:
            self._status = NotifierStatus.parse(obj.get("status") or {})
        except InvalidInput as error:
            raise Unreadable(f"Notifier {name_of(obj)} has a newer or damaged status: {error}") from None

    def advance(self) -> datetime | None:
        status, generation = self._status, self._obj["metadata"]["generation"]
        if status.observed_generation != generation:
            status.observed_generation, status.retry_at, status.message = generation, None, "ready"
        try:
            spec = NotifierSpec.parse(self._obj["spec"])
        except InvalidInput as error:
            status.message = f"malformed: {error}"
            self._save()
            return None
        next_happening = self._collect(spec)
        self._save()
        if status.queue and self._context.now() >= (status.retry_at or self._context.now()):
            self._send(spec)
            self._save()
        return earliest(next_happening, (status.retry_at or self._context.now()) if status.queue else None)

    def _collect(self, spec: NotifierSpec) -> datetime | None:
        """Queues what is new. Returns when there will be more, as far as that is known."""
        status, now = self._status, self._context.now()
        happenings = Happenings(self._cluster, CommandStore(self._context.work_queue), spec, now)
        read_until = max(status.read_until or created_at(self._obj), now - GIVEN_UP_AFTER)
        status.queue = [each for each in status.queue if each.time > now - GIVEN_UP_AFTER]
        unseen = [each for each in happenings.after(read_until) if each.id not in status.seen]
        room = min(MOST_QUEUED - len(status.queue), limits.SERIAL_WRITES)
        taken = [each for each in unseen if each.at <= now][:room]
        status.queue += filter(None, map(happenings.describe, taken))
        left = unseen[len(taken) :]
        if taken:
            status.seen |= {each.id: each.at for each in taken}
            crowded = sorted(status.seen.values())[:-_MOST_SEEN]
            horizon = max([now - _LAG, *crowded])
            before_the_rest = [each.at - timedelta(milliseconds=1) for each in left[:1]]
            status.read_until = read_until = max(read_until, min([horizon, *before_the_rest]))
            status.seen = {name: at for name, at in status.seen.items() if at > read_until}
        return left[0].at if left and (room or left[0].at > now) else None

    def _send(self, spec: NotifierSpec) -> None:
        status, began = self._status, time.monotonic()
        source = f"/apis/{NOTIFIER.api_version}/{NOTIFIER.plural}/{name_of(self._obj)}"
        while status.queue and time.monotonic() - began < _SENDING_SECONDS:
            self._context.ensure_held()
            try:
                deliver(self._cluster.api, spec, source, status.queue[0])
            except CallFailed as error:
                status.retry_at = self._context.now() + timedelta(seconds=_RETRIES.delay(status.failures))
                status.failures += 1
                status.message = f"{counted(len(status.queue), 'notification')} undelivered: {error}"
                # One that the receiver will never take must not keep the others from it.
                if status.failures % 5 == 0:
                    status.queue.append(status.queue.pop(0))
                self._cluster.announce(NOTIFIER, self._obj, "DeliveryFailed", str(error), warning=True)
                return
            del status.queue[0]
            status.delivered, status.failures, status.retry_at = status.delivered + 1, 0, None
            status.message = f"{counted(status.delivered, 'notification')} delivered"

    def _save(self) -> None:
        if (document := self._status.document()) != self._obj.get("status"):
            self._obj = self._cluster.replace_status(NOTIFIER, self._obj, document)
