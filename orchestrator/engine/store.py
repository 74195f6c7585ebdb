"""The connection to Redis, and the Lua that runs in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any

from redis import AuthenticationError, Redis, RedisError
from redis.backoff import NoBackoff
from redis.commands.core import Script
from redis.retry import Retry

from orchestrator.api.errors import InvalidInput, Unavailable

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def connect(url: str, timeout: float = 5) -> Redis:
    """One retry replaces a connection that a restart broke, so every script must be safe to replay."""
    try:
        return Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=timeout,
            socket_connect_timeout=min(timeout, 2),
            socket_keepalive=True,
            retry=Retry(NoBackoff(), 1),
        )
    except ValueError:
        # The library's message can quote a part of the password.
        raise InvalidInput("the Redis URL must look like redis://[:password@]host:port/db") from None


def location(redis: Redis) -> str:
    """Where a Redis is, without its password."""
    options = redis.get_connection_kwargs()
    return f"{options.get('host', 'localhost')}:{options.get('port', 6379)}/{options.get('db', 0)}"


@contextmanager
def reachable(redis: Redis) -> Iterator[None]:
    try:
        yield
    except AuthenticationError:
        raise Unavailable(f"the Redis at {location(redis)} wants another user or password in its URL") from None
    except RedisError as error:
        raise Unavailable(f"cannot use Redis at {location(redis)}: {error}") from error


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
    return (files("orchestrator.engine") / "prelude.lua").read_text() + (files(package) / name).read_text()


def now(redis: Redis) -> datetime:
    """The one clock that all processes share."""
    reply: Any = redis.time()
    return from_milliseconds(reply[0] * 1000 + reply[1] // 1000)


def from_milliseconds(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)
