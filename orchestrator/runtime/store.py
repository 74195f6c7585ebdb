"""A controller's part of Redis. A client imports this module, so it stays light."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from redis import Redis
from redis.client import Pipeline
from redis.commands.core import Script

from orchestrator.api.findings import Finding
from orchestrator.engine import epoch, metrics, presence, store, wakeups
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.work_queue import QueueSpec, WorkQueue
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.trimming import Cached
from orchestrator.runtime.cache import Cache, Trimmed, Watch
from orchestrator.runtime.tombstones import Tombstones


class Store:
    """Redis can be lost, so whatever a controller keeps here must be something that it can rebuild or do without."""

    METRICS_KEY = metrics.KEY
    key = staticmethod(store.key)

    def __init__(self, work_queue: WorkQueue) -> None:
        self.redis = work_queue.redis
        self.tombstones = Tombstones(work_queue.redis)
        # For the functions of `prelude.lua` that fence a script's writes.
        self.entries_key, self.state_key = work_queue.entries_key, work_queue.state_key
        self._work_queue = work_queue
        self._scripts: dict[tuple[str, str], Script] = {}
        self._caches: dict[Kind, Cache[Any]] = {}

    @classmethod
    def of(cls, redis: Redis, controller: str, first_task: str) -> Self:
        """For a process that does not run the controller. A new key that it wakes begins with `first_task`."""
        return cls(WorkQueue(redis, QueueSpec(controller, (first_task,), Backoff(0, 0))))

    def now(self) -> datetime:
        return store.now(self.redis)

    def moment(self, milliseconds: int) -> datetime:
        """Of a time that a script took from `now_ms`."""
        return store.from_milliseconds(milliseconds)

    def script(self, package: str, name: str) -> Script:
        """A package's Lua file. It must be safe to replay, since a broken connection repeats a call."""
        if (package, name) not in self._scripts:
            self._scripts[package, name] = store.script(self.redis, package, name)
        return self._scripts[package, name]

    def cache(self, cached: Cached[Any, Trimmed]) -> Cache[Trimmed]:
        """For deciding whom to wake, and for showing. A pass reads through its `Cluster`."""
        if cached.kind not in self._caches:
            self._caches[cached.kind] = Cache(self._work_queue, Watch(cached))
        return self._caches[cached.kind]

    def sync_state(self) -> epoch.SyncState:
        return epoch.sync_state(self._work_queue)

    def workers(self) -> int:
        return presence.live_workers(self.redis, self._work_queue.spec.name)

    def installation(self) -> str | None:
        name = self.redis.hget(store.BINDING, "installation")
        return str(name) if name else None

    def findings(self, controllers: Mapping[str, bool]) -> list[Finding]:
        """What `orchestrator doctor` finds in Redis. `controllers` says of each whether it has a webhook."""
        from orchestrator.runtime.redis_checks import check_redis

        return check_redis(self.redis, controllers)

    def wake(self, keys: Iterable[str], transaction: Pipeline | None = None) -> list[Any]:
        """Atomically with the commands in `transaction`, whose replies it returns."""
        replies, messages = self._work_queue.wake(keys, transaction)
        wakeups.publish(self._work_queue, messages)
        return replies
