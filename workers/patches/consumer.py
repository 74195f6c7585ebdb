"""Celery's consumer, made to dead-letter the messages that it would drop with only a log line, and to batch events."""

from typing import Any

from celery.worker.consumer import Consumer as CeleryConsumer

_EVENT_SECONDS = 0.25


class Consumer(CeleryConsumer):  # type: ignore[misc]
    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_EVENT_SECONDS, self._flush_events)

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
