"""Keeps a Celery 5.7 worker alive when Redis goes away, and when a message is malformed.

A worker that holds a message tries to restore it on a connection that it has already torn down, and exits on
the AttributeError. A ConnectionError in its place makes the worker reconnect.

Any error while a message is unpacked ends the worker too, and the message would come back to end the next.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kombu.transport import redis as transport
from kombu.transport.redis import Channel, Transport
from redis import ConnectionError as RedisConnectionError
from redis import RedisError

# A command of the largest size, in base64, with room for its headers.
MAX_MESSAGE_BYTES = 512 * 1024
# Kombu keeps an unacknowledged message in a JSON list, where one character can take up to twelve.
_COPY_GROWTH = 13

_connparams, _loads, _deliver = Channel._connparams, transport.loads, Transport._deliver


class _Unreadable(Exception):
    """Stands in for a message, with the cause and the text."""


def _checked_connparams(channel: Any, *args: Any, **kwargs: Any) -> Any:
    if channel.connection is None or channel.connection.client is None:
        raise RedisConnectionError("the broker connection is closed")
    return _connparams(channel, *args, **kwargs)


def _checked_loads(text: str) -> Any:
    is_stored_copy = text.startswith("[")
    if len(text) > MAX_MESSAGE_BYTES * (_COPY_GROWTH if is_stored_copy else 1):
        return _Unreadable(f"it has more than {MAX_MESSAGE_BYTES // 1024} KiB", text[:4096])
    try:
        return _loads(text)
    except (ValueError, LookupError, TypeError, RecursionError):
        return _Unreadable("it is not JSON", text)


def install(dead_letter: Callable[[str, str, object], None] | None = None) -> None:
    """`dead_letter` is given the queue, the cause and the message."""
    Channel._connparams = _checked_connparams
    if dead_letter is None:
        return

    def deliver(self: Any, message: Any, queue: str) -> None:
        if isinstance(message, _Unreadable):
            return dead_letter(queue, *message.args)
        try:
            _deliver(self, message, queue)
        except (RedisError, OSError):
            raise
        except Exception as error:
            dead_letter(queue, f"it is no Celery message ({type(error).__name__})", message)
            with suppress(LookupError, TypeError):
                tag = message["properties"]["delivery_tag"]
                for channel in (each for each in self.channels if tag in each.qos._delivered):
                    channel.basic_ack(tag)

    transport.loads, Transport._deliver = _checked_loads, deliver
