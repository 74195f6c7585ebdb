"""List, then watch, for as long as it takes."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple, Protocol

import orjson
import structlog
import urllib3
from urllib3 import BaseHTTPResponse

from orchestrator.engine.backoff import Backoff
from orchestrator.kube.client import decoding
from orchestrator.kube.client.api import KubeApi, label_query
from orchestrator.kube.client.batching import batched, hang_up
from orchestrator.kube.client.errors import Expired, KubeError, NotServed, TooManyRequests, error_for
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import version_of
from orchestrator.kube.objects.shapes import JsonObject, Page, Resource

_RECONNECT = Backoff(first=0.25, cap=5)

log = structlog.get_logger()


class Change(NamedTuple):
    # Whole, and of the watch's kind.
    obj: Any
    deleted: bool = False


class Sink(Protocol):
    def replace(self, pages: Iterable[Page[Any]]) -> None:
        """Takes a whole listing. What it holds and the listing lacks has been deleted."""

    def apply(self, changes: Sequence[Change], version: str) -> None:
        """Takes changes in order, and is then current up to `version`."""

    def fall_behind(self) -> None:
        """Changes may be missed until the next `apply`."""


class ListWatch:
    def __init__(
        self, api: KubeApi, kind: Kind, sink: Sink, span: int = 30, selector: str = "", batch_seconds: float = 0
    ) -> None:
        """The server ends each watch after `span` seconds, so a much longer silence is a dead connection.

        In a flurry of events, the sink gets a batch every `batch_seconds` seconds. A few on their own are not held up.
        """
        self._batch_seconds = batch_seconds
        self._synced = threading.Event()
        self._api = api
        self._kind = kind
        self._sink = sink
        self._span = span
        self._labels = label_query(selector)
        self._stopping = threading.Event()
        self._version: str | None = None
        self._response: BaseHTTPResponse | None = None
        self._failures = 0

    def run(self) -> None:
        """Returns when stopped. Only an error of the sink's own escapes."""
        while not self._stopping.is_set():
            pause = _RECONNECT.delay(self._failures)
            self._failures += 1
            try:
                if self._version is None:
                    self._list()
                self._watch()
            except Expired:
                self._version = None
                self._sink.fall_behind()
            except NotServed:
                self._await_kind()
            except KubeError as error:
                if self._stopping.is_set():
                    return
                # One break is routine: a load balancer's idle timeout, or a new CRD's cache warming up.
                if self._failures > 2:
                    log.warning("watch interrupted", kind=self._kind.name, error=str(error))
                self._sink.fall_behind()
                if isinstance(error, TooManyRequests):
                    pause = max(pause, error.retry_after)
                # After etcd is restored from a backup, our version lies in the server's future.
                if error.status == 504:
                    self._version = None
            self._stopping.wait(pause if self._failures else _RECONNECT.first)

    def await_sync(self) -> bool:
        """Waits until the sink has its first listing. Returns False if stopped instead."""
        self._synced.wait()
        return not self._stopping.is_set()

    def stop(self) -> None:
        self._stopping.set()
        self._synced.set()
        if response := self._response:
            hang_up(response)

    def _list(self) -> None:
        versions = []

        def pages() -> Iterator[Page[Resource]]:
            for page in self._api.pages(self._kind, None, **self._labels):
                versions.append(page["metadata"]["resourceVersion"])
                yield page

        self._sink.replace(pages())
        self._version = versions[0]

    def _open(self) -> BaseHTTPResponse:
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version or "",
            "timeoutSeconds": str(self._span),
            **self._labels,
        }
        return self._api.open("GET", self._kind.path(), query=query, timeout=self._span * 1.25 + 1)

    def _watch(self) -> None:
        assert self._version is not None
        with closing(self._open()) as response:
            self._response = response
            if self._stopping.is_set():
                return
            self._sink.apply([], self._version)
            self._synced.set()
            with closing(self._batches(response)) as batches:
                for events in batches:
                    self._deliver(events)
                    self._failures = 0
            self._failures = 0

    def _batches(self, response: BaseHTTPResponse) -> Generator[list[JsonObject], None, None]:
        partial = b""
        try:
            with closing(batched(response, self._batch_seconds)) as chunks:
                for chunk in chunks:
                    *lines, partial = (partial + chunk).split(b"\n")
                    if lines:
                        yield [decoding.loads(line) for line in lines if line]
        except (urllib3.exceptions.HTTPError, orjson.JSONDecodeError) as error:
            raise KubeError(f"the watch of {self._kind.plural} broke: {error}") from error

    def _deliver(self, events: list[JsonObject]) -> None:
        changed = [event for event in events if event["type"] != "ERROR"]
        if changed:
            version = version_of(changed[-1]["object"])
            changes = [
                Change(each["object"], each["type"] == "DELETED") for each in changed if each["type"] != "BOOKMARK"
            ]
            self._sink.apply(changes, version)
            self._version = version
        if len(changed) < len(events):
            status = events[-1]["object"]
            raise error_for(status.get("code", 500), f"the watch of {self._kind.plural}", status.get("message", ""))

    def _await_kind(self) -> None:
        """A cluster without this CRD has no such objects, and may get the CRD at any time."""
        self._version = None
        self._sink.replace([])
        self._sink.apply([], "0")
        self._synced.set()
        while not self._stopping.wait(_RECONNECT.cap):
            with suppress(KubeError):
                self._open().close()
                return
