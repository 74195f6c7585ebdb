"""The latest changes, in order, for callers who follow them. It only informs, and nothing is decided from it."""

import re
from typing import Any, NamedTuple

from redis import Redis

from orchestrator.api.errors import InvalidInput
from orchestrator.sdk import Store

KEY = Store.key("feed")
LENGTH = 5000
# Before the oldest entry that is kept.
START = "0-0"
_BATCH = 500


class Entry(NamedTuple):
    position: str
    kind: str
    # JSON.
    data: str


def add(redis: Redis, kind: str, data: str) -> None:
    redis.xadd(KEY, {kind: data}, maxlen=LENGTH)


def end(redis: Redis) -> str:
    """Always a real entry, so that its loss can be noticed."""
    newest: Any = redis.xrevrange(KEY, count=1)
    return str(newest[0][0] if newest else redis.xadd(KEY, {"ready": "{}"}))


def follow(redis: Redis, position: str) -> list[Entry]:
    """Like `after`, with a `reset` entry in place of those that may be missing."""
    entries = after(redis, position)
    return [Entry(end(redis), "reset", "{}")] if entries is None else entries


def checked(position: str) -> str:
    if not re.fullmatch(r"[0-9]{1,15}-[0-9]{1,15}", position):
        raise InvalidInput(f"{position!r:.40} is not the id of an event")
    return position


def after(redis: Redis, position: str) -> list[Entry] | None:
    """None if some may be missing, because the position has been trimmed away or lost with Redis."""
    found: Any = redis.xrange(KEY, position, count=_BATCH)
    entries = [Entry(at, *next(iter(fields.items()))) for at, fields in found]
    if position == START:
        return entries
    return entries[1:] if entries and entries[0].position == position else None
