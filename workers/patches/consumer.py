"""Celery's consumer, made to work in batches, and to dead-letter what it would drop with only a log line."""

from functools import cached_property, partial
from typing import Any

from celery.worker.consumer import Consumer as CeleryConsumer

from orchestrator.engine.wakeups import IMMEDIATE_TAG
from workers.patches.fetching import Fetcher
from workers.pool import Pool

_EVENT_SECONDS = 0.25
_MOST_EVENTS = 300


class Consumer(CeleryConsumer):  # type: ignore[misc]
    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher(self.pool)

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        # `celery worker --pool` can name another.
        if isinstance(self.pool, Pool):
            self._fetcher.attach(self.task_consumer.channel, hub)
        if self.event_dispatcher:
            self.event_dispatcher.buffer_limit = _MOST_EVENTS
        hub.call_repeatedly(_EVENT_SECONDS, self._flush_events)

    def ensure_connected(self, connection: Any) -> Any:
        """Kombu's pauses grow to half a minute, which would be added to an outage of Redis."""
        connection.ensure_connection = partial(connection.ensure_connection, interval_start=2, interval_step=0)
        return super().ensure_connected(connection)

    def call_soon_ack(self, acknowledge: Any, *args: Any, **options: Any) -> Any:
        """A wake-up's acknowledgement sends nothing, and so need not wake the event loop."""
        is_wake_up = str(acknowledge.__self__.delivery_tag).startswith(IMMEDIATE_TAG)
        if is_wake_up and isinstance(self.pool, Pool) and acknowledge.__name__ == "ack_log_error":
            return acknowledge(*args, **options)
        return super().call_soon_ack(acknowledge, *args, **options)

    def on_send_event_buffered(self) -> None:
        """Celery would publish each of a task's three events by itself."""

    def shutdown(self) -> None:
        self._flush_events()
        super().shutdown()

    def on_decode_error(self, message: Any, exc: Exception) -> None:
        self._drop(message, "its body is not JSON")

    def on_unknown_message(self, body: Any, message: Any) -> None:
        self._drop(message, "it names no task")

    def on_unknown_task(self, body: Any, message: Any, exc: Exception) -> None:
        # One from a newer release is in the work queue too, and is sent again until a newer worker takes it.
        self._drop(message, f"there is no task {exc}")

    def on_invalid_task(self, body: Any, message: Any, exc: Exception) -> None:
        self._drop(message, str(exc))

    def _drop(self, message: Any, cause: str) -> None:
        self.app.dead_letter(message.delivery_info.get("routing_key"), cause, message.body)
        message.ack()
