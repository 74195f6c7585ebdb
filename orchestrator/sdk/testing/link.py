"""A controller's connection to the sandbox. It counts the writes, and can make one of them go wrong."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse, PoolManager
from urllib3.exceptions import ProtocolError

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Connection, Credentials

_CREATED = 201
# A busy machine can take long over a request.
_TIMEOUT_SECONDS = 120


class Way(StrEnum):
    DIES_BEFORE = "the worker dies before"
    DIES_AFTER = "the worker dies after"
    UNANSWERED = "no answer comes to"
    LATE = "the worker stalls until the end, at"
    REDIS_LOST = "Redis is lost after"


class CrashPoint(NamedTuple):
    way: Way
    # A method and a resource, such as `PATCH backups/status`, and which of the requests with those.
    write: str
    number: int

    def __str__(self) -> str:
        return f"{self.way} {self.write} number {self.number}"


class Died(BaseException):
    """No `except Exception` may catch it, just as none could a worker's death."""


class Link:
    """Is both the credentials and the pool of connections of its `api`."""

    def __init__(self, admin: Connection, user: str, lose_redis: Callable[[], object]) -> None:
        self.api = KubeApi(cast(Credentials, self), _TIMEOUT_SECONDS)
        self.crash_point: CrashPoint | None = None
        self.has_struck = self.is_dead = False
        self.late_write: Callable[[], BaseHTTPResponse] | None = None
        self.writes: Counter[str] = Counter()
        # By resource.
        self.created: Counter[str] = Counter()
        self._pool, self._lose_redis = admin.pool, lose_redis
        self._connection = replace(admin, pool=cast(PoolManager, self), impersonation=[("Impersonate-User", user)])
        self._lock = threading.Lock()

    def current(self) -> Connection:
        return self._connection

    def rejected(self, _: Connection) -> bool:
        return False

    def urlopen(self, method: str, url: str, **options: Any) -> BaseHTTPResponse:
        send = partial(self._pool.urlopen, method, url, **options)
        if self.is_dead:
            raise Died
        if method == "GET" or "dryRun" in urlsplit(url).query:
            return send()
        resource = _resource_in(urlsplit(url).path)
        write, way = f"{method} {resource}", None
        with self._lock:
            self.writes[write] += 1
            if self.crash_point and self.crash_point[1:] == (write, self.writes[write]):
                way, self.has_struck = self.crash_point.way, True
        if way is Way.LATE:
            self.late_write = send
        if way in (Way.DIES_BEFORE, Way.LATE):
            self.is_dead = True
            raise Died
        response = send()
        with self._lock:
            self.created[resource] += response.status == _CREATED
        if way is Way.REDIS_LOST:
            self._lose_redis()
        elif way:
            response.drain_conn()
            self.is_dead = way is Way.DIES_AFTER
            raise Died if self.is_dead else ProtocolError("the test dropped the answer")
        return response


def _resource_in(path: str) -> str:
    parts = path.split("/")[4 if path.startswith("/apis/") else 3 :]
    return "/".join((parts[2:] if parts[0] == "namespaces" and parts[2:] else parts)[::2])
