"""Takes work that a pass has no use for out of Celery and its Redis transport."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from billiard import einfo
from kombu.transport import redis, virtual

from orchestrator.engine.wakeups import IMMEDIATE_TAG


class _QoS(redis.QoS):  # type: ignore[misc]
    """Keeps no copy in Redis of a running wake-up. The sweeper repeats a dead worker's pass sooner than kombu."""

    def append(self, message: Any, delivery_tag: str) -> None:
        _qos_class_for(delivery_tag).append(self, message, delivery_tag)

    def ack(self, delivery_tag: str) -> None:
        _qos_class_for(delivery_tag).ack(self, delivery_tag)

    def restore_by_tag(self, tag: str, client: Any = None, leftmost: bool = False) -> None:
        """A worker that stops hands back what it has fetched and not begun."""
        if _qos_class_for(tag) is redis.QoS:
            super().restore_by_tag(tag, client, leftmost)
        elif message := self._delivered.get(tag):
            with self.channel.conn_or_acquire(client) as connected:
                connected.rpush(message.delivery_info["routing_key"], json.dumps(message._raw))


def _qos_class_for(delivery_tag: object) -> Any:
    return virtual.QoS if str(delivery_tag).startswith(IMMEDIATE_TAG) else redis.QoS


@contextmanager
def _reused_client(channel: Any, client: Any = None) -> Iterator[Any]:
    """Kombu builds a new Redis client for every command."""
    kept = vars(channel).get("reused_client")
    if kept is None or kept.connection_pool is not channel.pool:
        kept = channel.reused_client = channel._create_client()
    yield client or kept


def install() -> None:
    redis.Channel.QoS, redis.Channel.conn_or_acquire = _QoS, _reused_client
    # Every retry copies the code of each function on its stack, for a traceback.
    einfo._Frame.Code = staticmethod(cache(einfo._Code))
