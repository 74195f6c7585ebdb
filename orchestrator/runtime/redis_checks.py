"""What `orchestrator doctor` checks in Redis: the server itself, and the processes that report to it."""

from collections.abc import Iterator, Mapping
from typing import Any

from redis import Redis, ResponseError

from orchestrator.api.findings import Finding
from orchestrator.engine import dead_letters, epoch, presence, refusals, rights, store
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.work_queue import QueueSpec, WorkQueue
from orchestrator.runtime.webhook import admission

_NEARLY_FULL = 0.9


def check_redis(redis: Redis, enabled: Mapping[str, bool]) -> list[Finding]:
    """`enabled` says of each controller whether it has a webhook. Raises RedisError if Redis does not answer."""
    try:
        if not (fault := _fault(redis, enabled)):
            return [*_check_settings(redis), *_check_processes(redis, enabled)]
    except ResponseError as error:
        fault = refusals.cause(error) or str(error)
    # Running processes cannot report to such a Redis, so their silence says nothing about them.
    return [
        Finding("fail", "redis", f"cannot use Redis at {store.location(redis)}: {fault}"),
        Finding("warn", "workers", "workers and watchers are not checked until Redis can be used"),
    ]


def _fault(redis: Redis, enabled: Mapping[str, bool]) -> str | None:
    missing = rights.denied(redis, enabled)
    if "INFO" not in missing:
        info: Any = redis.info("server")
        # Valkey has another name for it.
        mode = info.get("redis_mode") or info.get("server_mode")
        if mode == "cluster":
            return refusals.CLUSTER_MODE
    if missing:
        return f"its user lacks a right to {', '.join(missing)}"
    if fault := store.version_fault(redis):
        return fault
    store.probe(redis)
    return None


def _check_settings(redis: Redis) -> Iterator[Finding]:
    info: Any = redis.info()
    version, limit = str(info["redis_version"]), info.get("maxmemory")
    yield Finding("ok", "redis", f"Redis {version} at {store.location(redis)}")
    if not info.get("aof_enabled"):
        yield Finding("ok", "redis", "it keeps nothing on disk, so a command is accepted only once the cluster has it")
    if limit and info.get("maxmemory_policy") != "noeviction":
        yield Finding("fail", "redis", "it may evict claims and locks; set maxmemory-policy to noeviction")
    if limit and (share := info["used_memory"] / limit) > _NEARLY_FULL:
        yield Finding("warn", "redis", f"it uses {share:.0%} of maxmemory, and all work stops when it is full")


def _check_processes(redis: Redis, enabled: Mapping[str, bool]) -> Iterator[Finding]:
    for name, has_webhook in enabled.items():
        if count := presence.live_workers(redis, name):
            yield Finding("ok", "workers", f"{count} serving {name}")
        else:
            yield Finding("fail", "workers", f"none serves {name}; start `orchestrator up` or `worker`")
        if has_webhook and presence.live_workers(redis, admission.presence_name(name)):
            yield Finding("ok", "webhook", f"the API server calls it for {name}")
        elif has_webhook:
            yield Finding("fail", "webhook", f"none is reached for {name}; start one, or read its log")
        yield from (Finding("warn", "set aside", cause) for cause in dead_letters.causes(redis, name)[:10])
        if all(epoch.sync_state(WorkQueue(redis, QueueSpec(name, ("",), Backoff(0, 0))))):
            yield Finding("ok", "watcher", f"synced for {name}")
        else:
            yield Finding("fail", "watcher", f"none is synced for {name}; start one, or read its log")
