"""The last known state of each deleted child. One that ends and is deleted between passes must not run again."""

from datetime import datetime, timedelta
from typing import Any

import orjson
from redis import Redis

from orchestrator.engine import store
from orchestrator.kube.objects.meta import controller_of, name_of, uid_of
from orchestrator.kube.objects.shapes import Named, Owned

# How long to wait for the watcher to report on a child that is found to be gone.
PATIENCE = timedelta(seconds=5)
# Two registers. A child that is in the second alone, and does not exist, has a tombstone still to come.
DELETED, CREATED = "departed", "born"
_KEPT_SECONDS = 86400


def note(child: Owned, redis: Redis, register: str = DELETED) -> None:
    if owner := controller_of(child):
        pipeline = redis.pipeline()
        pipeline.hset(store.key(register, owner["uid"]), name_of(child), orjson.dumps(child))
        pipeline.expire(store.key(register, owner["uid"]), _KEPT_SECONDS)
        pipeline.execute()


def of(owner: Named, redis: Redis, names: list[str] | None = None, register: str = DELETED) -> dict[str, Any]:
    """By name, each in the shape in which it was noted."""
    key = store.key(register, uid_of(owner))
    texts: Any = redis.hvals(key) if names is None else redis.hmget(key, names) if names else []
    return {name_of(child): child for child in map(orjson.loads, filter(None, texts))}


def forget(owner: Named, name: str, redis: Redis) -> None:
    """When a namesake has been made."""
    pipeline = redis.pipeline()
    pipeline.hdel(store.key(DELETED, uid_of(owner)), name)
    pipeline.delete(_missed_key(owner, name))
    pipeline.execute()


def patience(is_watched: bool) -> timedelta:
    """Without a watcher, long enough for another to take over."""
    return PATIENCE * (1 if is_watched else 6)


def awaited_until(owner: Named, name: str, redis: Redis, now: datetime, is_watched: bool) -> datetime:
    """Counted from the first time that this is asked."""
    first: Any = redis.set(_missed_key(owner, name), now.isoformat(), nx=True, get=True, ex=_KEPT_SECONDS)
    return (datetime.fromisoformat(first) if first else now) + patience(is_watched)


def _missed_key(owner: Named, name: str) -> str:
    return store.key("missed", uid_of(owner), name)
