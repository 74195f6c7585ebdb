"""Keeps a Celery 5.7 worker alive when Redis goes away.

A worker that holds a message tries to restore it on a connection that it has already torn down, and exits on
the AttributeError. A ConnectionError in its place makes the worker reconnect.
"""

from typing import Any

from kombu.transport.redis import Channel
from redis import ConnectionError as RedisConnectionError

_connparams = Channel._connparams


def _guarded(channel: Any, *args: Any, **kwargs: Any) -> Any:
    if channel.connection is None or channel.connection.client is None:
        raise RedisConnectionError("the broker connection is closed")
    return _connparams(channel, *args, **kwargs)


def install() -> None:
    Channel._connparams = _guarded
