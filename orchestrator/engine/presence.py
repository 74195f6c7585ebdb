"""Which workers are alive."""

from redis import Redis

from orchestrator.engine import store

SILENCE_SECONDS = 5


def announce(redis: Redis, controller: str, worker: str) -> None:
    now, workers = store.now(redis).timestamp(), store.key(controller, "workers")
    pipeline = redis.pipeline()
    pipeline.zadd(workers, {worker: now})
    pipeline.zremrangebyscore(workers, 0, now - SILENCE_SECONDS)
    pipeline.execute()


def withdraw(redis: Redis, controller: str, worker: str) -> None:
    redis.zrem(store.key(controller, "workers"), worker)


def live_workers(redis: Redis, controller: str) -> int:
    since = store.now(redis).timestamp() - SILENCE_SECONDS
    return redis.zcount(store.key(controller, "workers"), since, "+inf")
