"""Reconciles a Notifier. A notification is stored in its status before it is sent, and removed after."""

import time
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from orchestrator.api.disruption.notifier import Notification, NotifierSpec, NotifierStatus
from orchestrator.api.errors import InvalidInput
from orchestrator.api.moments import earliest
from orchestrator.api.wording import counted
from orchestrator.controllers.disruption.endpoints import CallFailed
from orchestrator.controllers.disruption.notify.delivery import destinations
from orchestrator.controllers.disruption.notify.happenings import Happenings
from orchestrator.controllers.disruption.storage.notifiers import NOTIFIER
from orchestrator.controllers.disruption.storage.record import parse_status
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.kube.client import limits
from orchestrator.kube.objects.meta import created_at, name_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Backoff, Context, Done, Outcome, Wait

GIVEN_UP_AFTER = timedelta(hours=24)
# While no destination works, the rest waits in the records.
MOST_QUEUED = 200
# A record may show a happening this much later than the time that it gives for it.
_LAG = timedelta(minutes=15)
_MOST_SEEN = 2000
_RETRIES = Backoff(first=2, cap=300)
_SENDING_SECONDS = 5


def reconcile(obj: Unstructured, context: Context) -> Outcome:
    wake_at = _Notifier(context, obj).advance()
    return Wait(wake_at) if wake_at else Done()


class _Notifier:
    def __init__(self, context: Context, obj: Unstructured) -> None:
        self._context = context
        self._cluster = context.cluster
        self._obj = obj
        self._status = parse_status(NotifierStatus, NOTIFIER, obj)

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
            # Sending may have made room for what was waiting.
            next_happening = self._collect(spec)
            self._save()
        return earliest(next_happening, (status.retry_at or self._context.now()) if status.queue else None)

    def _collect(self, spec: NotifierSpec) -> datetime | None:
        """Queues what is new. Returns when there will be more, as far as that is known."""
        status, now = self._status, self._context.now()
        happenings = Happenings(self._cluster, CommandStore(self._context.store), spec, now)
        read_until = max(status.read_until or created_at(self._obj), now - GIVEN_UP_AFTER)
        self._drop([each for each in status.queue if each.time <= now - GIVEN_UP_AFTER])
        unseen = [each for each in happenings.after(read_until) if each.id not in status.seen]
        # What only a broken destination still lacks gives way, oldest first, or it would silence those that work.
        spare = sorted((each for each in status.queue if each.sent_to), key=lambda each: each.time)
        room = min(MOST_QUEUED - len(status.queue) + len(spare), limits.SERIAL_WRITES)
        taken = [each for each in unseen if each.at <= now][:room]
        status.queue += filter(None, map(happenings.describe, taken))
        self._drop(spare[: max(len(status.queue) - MOST_QUEUED, 0)])
        left = unseen[len(taken) :]
        if taken:
            # The destinations that work should not wait for the next try at one that does not.
            status.retry_at = None
            status.seen |= {each.id: each.at for each in taken}
            crowded = sorted(status.seen.values())[:-_MOST_SEEN]
            horizon = max([now - _LAG, *crowded])
            before_the_rest = [each.at - timedelta(milliseconds=1) for each in left[:1]]
            status.read_until = read_until = max(read_until, min([horizon, *before_the_rest]))
            status.seen = {name: at for name, at in status.seen.items() if at > read_until}
        return left[0].at if left and (room or left[0].at > now) else None

    def _drop(self, notifications: list[Notification]) -> None:
        for each in notifications:
            self._status.queue.remove(each)
            self._status.dropped = (self._status.dropped or 0) + 1

    def _send(self, spec: NotifierSpec) -> None:
        status, source = self._status, f"/apis/{NOTIFIER.api_version}/{NOTIFIER.plural}/{name_of(self._obj)}"
        try:
            failure, has_more = self._send_to(destinations(self._cluster.api, spec, source))
        except CallFailed as error:
            failure, has_more = error, False
        if failure is None:
            status.failures, status.retry_at = 0, None
            status.message = f"{counted(status.delivered, 'notification')} delivered"
            return
        pause = timedelta(seconds=_RETRIES.delay(status.failures))
        status.retry_at = None if has_more else self._context.now() + pause
        status.failures += 1
        status.message = f"{counted(len(status.queue), 'notification')} undelivered: {failure}"
        self._cluster.announce(NOTIFIER, self._obj, "DeliveryFailed", str(failure), warning=True)

    def _send_to(self, senders: Mapping[int, Callable[[Notification], None]]) -> tuple[CallFailed | None, bool]:
        """Returns the first failure, and whether time ran out.

        A destination that fails is left out for the rest of the pass, and holds no other back.
        """
        status, spent, failures = self._status, 0.0, dict[int, CallFailed]()
        for notification in list(status.queue):
            for line in sorted(senders.keys() - failures.keys() - set(notification.sent_to or ())):
                self._context.ensure_held()
                began = time.monotonic()
                try:
                    senders[line](notification)
                except CallFailed as error:
                    failures[line] = error
                    # One that the receiver will never take must not keep the others from it.
                    if (status.failures + 1) % 5 == 0:
                        status.queue.remove(notification)
                        status.queue.append(notification)
                else:
                    notification.sent_to = [*(notification.sent_to or []), line]
                    spent += time.monotonic() - began
            if senders.keys() <= set(notification.sent_to or ()):
                status.queue.remove(notification)
                status.delivered += 1
            if spent > _SENDING_SECONDS:
                break
        return next(iter(failures.values()), None), spent > _SENDING_SECONDS

    def _save(self) -> None:
        if (document := self._status.document()) != self._obj.get("status"):
            self._obj = self._cluster.replace_status(NOTIFIER, self._obj, document)
