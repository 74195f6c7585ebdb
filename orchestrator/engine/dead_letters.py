"""Dead letters: records and messages that cannot be read. They stall nothing, and an operator is told of them."""

from typing import Any

from redis import Redis

from orchestrator.engine import store

_KEPT_MESSAGES = 100
_KEPT_SECONDS = 86400
_SAMPLE_LENGTH = 4096


def records_key(controller: str) -> str:
    """A hash from each key whose last pass met an unreadable record, to the cause. The work queue keeps it."""
    return store.key(controller, "aside")


def messages_key(controller: str) -> str:
    """A hash from each cause to the start of the latest message that was dropped for it."""
    return store.key(controller, "aside", "messages")


def drop_message(redis: Redis, controller: str, cause: str, sample: object) -> None:
    key = messages_key(controller)
    if redis.hlen(key) < _KEPT_MESSAGES:
        transaction = redis.pipeline()
        transaction.hset(key, cause, ascii(sample)[:_SAMPLE_LENGTH])
        transaction.expire(key, _KEPT_SECONDS)
        transaction.execute()


def count(redis: Redis, controller: str) -> int:
    return redis.hlen(records_key(controller)) + redis.hlen(messages_key(controller))


def causes(redis: Redis, controller: str) -> list[str]:
    messages: Any = redis.hkeys(messages_key(controller))
    records: Any = redis.hvals(records_key(controller))
    return [*sorted(records), *(f"a message was dropped: {each}" for each in sorted(messages))]
