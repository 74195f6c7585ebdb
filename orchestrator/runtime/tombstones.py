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
_KEPT_SECONDS = 86400


class Tombstones:
    """A child can be noted as `created` too. One that is noted only so, and is gone, has a tombstone still to come."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def note(self, child: Owned, created: bool = False) -> None:
        if owner := controller_of(child):
            pipeline = self._redis.pipeline()
            pipeline.hset(_key(owner["uid"], created), name_of(child), orjson.dumps(child))
            pipeline.expire(_key(owner["uid"], created), _KEPT_SECONDS)
            pipeline.execute()

    def of(self, owner: Named, names: list[str] | None = None, created: bool = False) -> dict[str, Any]:
        """By name, each in the shape in which it was noted."""
        key = _key(uid_of(owner), created)
        texts: Any = self._redis.hvals(key) if names is None else self._redis.hmget(key, names) if names else []
        return {name_of(child): child for child in map(orjson.loads, filter(None, texts))}

    def forget(self, owner: Named, name: str) -> None:
        """When a namesake has been made."""
        pipeline = self._redis.pipeline()
        pipeline.hdel(_key(uid_of(owner), created=False), name)
        pipeline.delete(_missed_key(owner, name))
        pipeline.execute()

    def patience(self, is_watched: bool) -> timedelta:
        """Without a watcher, long enough for another to take over."""
        return PATIENCE * (1 if is_watched else 6)

    def awaited_until(self, owner: Named, name: str, now: datetime, is_watched: bool) -> datetime:
        """Counted from the first time that this is asked."""
        first: Any = self._redis.set(_missed_key(owner, name), now.isoformat(), nx=True, get=True, ex=_KEPT_SECONDS)
        return (datetime.fromisoformat(first) if first else now) + self.patience(is_watched)


def _key(owner_uid: str, created: bool) -> str:
    return store.key("born" if created else "departed", owner_uid)


def _missed_key(owner: Named, name: str) -> str:
    return store.key("missed", uid_of(owner), name)
