"""Runs a controller's passes one at a time, in this process, so that a test can change the cluster between any two."""

import json
from typing import Any

from redis import Redis

from orchestrator.engine import metrics, store
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.runner import Result
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.client.api import KubeApi
from orchestrator.runtime.installation import Installation
from orchestrator.runtime.store import Store
from orchestrator.sdk.controller import Controller
from orchestrator.sdk.running import runner_for

_MOST_IN_A_ROW = 60
_FOR_EVER = 2**43


def entries_of(work_queue: WorkQueue) -> dict[str, dict[str, Any]]:
    texts: Any = work_queue.redis.hgetall(work_queue.entries_key)
    return {key: json.loads(text) for key, text in texts.items()}


def make_due(work_queue: WorkQueue, name: str) -> int:
    """Skips a key's wait without counting as a wake-up. Returns its generation."""
    text: Any = work_queue.redis.hget(work_queue.entries_key, name)
    entry = json.loads(text)
    work_queue.redis.hset(work_queue.entries_key, name, json.dumps(entry | {"due": 0}))
    return int(entry["generation"])


def lapse_lease(work_queue: WorkQueue, name: str) -> None:
    work_queue.redis.zadd(store.key(work_queue.spec.name, "schedule"), {name: 0})


def metric(redis: Redis, name: str, suffix: str = "_total", **labels: str) -> float:
    """The sum of the series that have these labels."""
    stored: Any = redis.hgetall(metrics.KEY)
    fields = ((metrics.parse_field(field), value) for field, value in stored.items())
    return sum(
        float(value) for (n, s, have), value in fields if (n, s) == (name, suffix) and labels.items() <= have.items()
    )


class Passes:
    """By itself it fills no cache, so every read is live, and no change wakes a key."""

    def __init__(self, controller: Controller, api: KubeApi, redis: Redis) -> None:
        self.controller = controller
        self.redis = redis
        self._installation = Installation(api, redis, "test")
        self.runner = runner_for(controller, self._installation)
        self.work_queue = self.runner.work_queue
        self.store = Store(self.work_queue)
        self.rebuild()

    def rebuild(self) -> None:
        """What a watcher does at the start of its epoch, but for the cache."""
        self.epoch = Epoch(self.work_queue)
        if self.controller.rebuild:
            self.controller.rebuild(self._installation.api, self.store, self.epoch.token)
        self.epoch.resume()

    def trust_cache(self) -> None:
        """As if a watcher ran."""
        self.redis.hset(self.work_queue.state_key, "watched_until", _FOR_EVER)

    def sync(self) -> None:
        """Brings the cache up to date, in a subclass that keeps one."""

    def step(self, key: str) -> Result | None:
        """One pass, whether or not it is due. None if the key is locked."""
        self.sync()
        if not self.redis.hexists(self.work_queue.entries_key, key):
            self.work_queue.wake([key])
        return self.runner.run(key, make_due(self.work_queue, key))

    def rest(self, key: str) -> Outcome:
        """Runs passes for as long as each asks for the next at once. Returns the last one's outcome."""
        for _ in range(_MOST_IN_A_ROW):
            result = self.step(key)
            assert result, f"{key} is locked"
            if result.message is None or result.message.countdown:
                return result.outcome
        raise AssertionError(f"{key} never came to rest")

    def due(self) -> list[str]:
        """The keys that something has woken, or whose wait is over."""
        self.sync()
        seconds, microseconds = map(int, list[Any](self.redis.time()))
        now = seconds * 1000 + microseconds // 1000
        return sorted(key for key, entry in entries_of(self.work_queue).items() if entry["due"] <= now)

    def forget_due(self) -> None:
        """Empties the work queue, so that only a change from now on makes a key due."""
        self.sync()
        self.redis.delete(self.work_queue.entries_key)
