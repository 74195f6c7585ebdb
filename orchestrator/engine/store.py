"""The connection to Redis, and the Lua that runs in it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

from redis import AuthenticationError, Redis, RedisError, Sentinel
from redis.commands.core import Script
from redis.sentinel import SentinelConnectionPool

from orchestrator.api.errors import Unavailable
from orchestrator.engine import refusals
from orchestrator.engine.address import Address
from orchestrator.engine.reconnect import Reconnect

# Raise it when a release changes what a cache keeps of an object, or its indexes. No process then uses the cache of
# another release, and passes wait for a watcher of their own.
CACHE_FORMAT = 2

_OLDEST_REDIS = 7
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCATIONS: WeakKeyDictionary[Redis, str] = WeakKeyDictionary()


def connect(url: str, timeout: float = 5) -> Redis:
    """One retry replaces a connection that a restart or failover spoiled, so every script must be safe to replay."""
    address = Address.parse(url)
    options = {
        **address.socket_options(timeout),
        "db": address.db,
        "username": address.username,
        "password": address.password,
        "decode_responses": True,
        "socket_keepalive": True,
        "retry": Reconnect(),
        # A full pool would fail a pass, and threads bound the number anyway.
        "max_connections": 1024,
    }
    if address.master:
        sentinels: Any = Sentinel(address.hosts, sentinel_kwargs=address.sentinel_options)
        redis: Redis = sentinels.master_for(address.master, **options)
    else:
        redis = Redis(*address.hosts[0], **options)
    _LOCATIONS[redis] = address.location
    return redis


def per_thread(shared: Redis) -> Redis:
    """For threads that last. Each keeps a connection, since taking one from the pool makes a call a third dearer."""
    # Only taking one from the pool asks the Sentinels which server is the master now.
    return shared if isinstance(shared.connection_pool, SentinelConnectionPool) else _PerThread(shared)


class _PerThread(Redis):
    def __init__(self, shared: Redis) -> None:
        super().__init__(connection_pool=shared.connection_pool)
        _LOCATIONS[self] = location(shared)
        self._threads = threading.local()

    def execute_command(self, *args: Any, **options: Any) -> Any:
        if not hasattr(self._threads, "client"):
            self._threads.client = Redis(connection_pool=self.connection_pool, single_connection_client=True)
        return self._threads.client.execute_command(*args, **options)


def location(redis: Redis) -> str:
    """Where a Redis is, without its password."""
    return _LOCATIONS[redis]


@contextmanager
def reachable(redis: Redis) -> Iterator[None]:
    try:
        yield
    except AuthenticationError:
        raise Unavailable(f"the Redis at {location(redis)} wants another user or password in its URL") from None
    except RedisError as error:
        raise Unavailable(f"cannot use Redis at {location(redis)}: {refusals.cause(error) or error}") from error


def key(*parts: str) -> str:
    """`v1` is the version of the layout of every key under it."""
    return ":".join(("orchestrator", "v1", *parts))


# A hash that says what this Redis serves: `installation`, `cluster`, and the cluster's `address`.
BINDING = key("binding")


def script(redis: Redis, package: str, name: str) -> Script:
    """A package's Lua file, with the functions of `prelude.lua` in scope."""
    return redis.register_script(_source(package, name))


@cache
def _source(package: str, name: str) -> str:
    prelude = (files("orchestrator.engine") / "prelude.lua").read_text()
    return f"local CACHE_FORMAT = '{CACHE_FORMAT}:'\n{prelude}{(files(package) / name).read_text()}"


def version_fault(redis: Redis) -> str | None:
    """Why this server is too old. Valkey reports the version of Redis that it matches."""
    info: Any = redis.info("server")
    version = str(info["redis_version"])
    if int(version.partition(".")[0]) < _OLDEST_REDIS:
        return f"it is version {version}; upgrade it to Redis {_OLDEST_REDIS} or newer"
    return None


def is_durable(redis: Redis) -> bool:
    """Whether what it is given outlasts it."""
    info: Any = redis.info("persistence")
    return bool(info.get("aof_enabled"))


def probe(redis: Redis) -> None:
    """Raises RedisError unless Redis would take our writes. One that is full still answers PING."""
    script(redis, __package__, "probe.lua")([key("probe"), key("probe", "other")])


def now(redis: Redis) -> datetime:
    """The one clock that all processes share."""
    reply: Any = redis.time()
    return from_milliseconds(reply[0] * 1000 + reply[1] // 1000)


def from_milliseconds(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)
