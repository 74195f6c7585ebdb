"""Celery's consumer, made to set aside the messages that it would otherwise drop with only a log line."""

from typing import Any

from celery.worker.consumer import Consumer as CeleryConsumer


class Consumer(CeleryConsumer):  # type: ignore[misc]
    def on_decode_error(self, message: Any, exc: Exception) -> None:
        self._drop(message, "its body is not JSON")

    def on_unknown_message(self, body: Any, message: Any) -> None:
        self._drop(message, "it names no task")

    def on_unknown_task(self, body: Any, message: Any, exc: Exception) -> None:
        # One from a newer release is in the ledger too, and is sent again until a newer worker takes it.
        self._drop(message, f"there is no task {exc}")

    def on_invalid_task(self, body: Any, message: Any, exc: Exception) -> None:
        self._drop(message, str(exc))

    def _drop(self, message: Any, cause: str) -> None:
        self.app.set_aside(message.delivery_info.get("routing_key"), cause, message.body)
        message.ack()
