"""Keeps one cache with the watcher's own code, but only when a test says so."""

from contextlib import closing
from typing import Any

from orchestrator.engine.epoch import Epoch
from orchestrator.kube.client import decoding
from orchestrator.kube.client.api import KubeApi, label_query
from orchestrator.kube.client.errors import NotServed, TooManyRequests
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.meta import uid_of, version_of
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cache_writer import CacheWriter


class Follower:
    def __init__(self, api: KubeApi, epoch: Epoch, watch: Watch[Any, Any]) -> None:
        self._api, self._kind, self._selector = api, watch.kind, label_query(watch.selector)
        self._writer = CacheWriter(epoch, watch, lambda _: None)
        # The version of each cached object by its UID, and of the listing that they match.
        self._versions: dict[str, str] = {}
        self._listed_at: str | None = None

    def catch_up(self) -> None:
        """A listing says how far to go. A watch then gives each change, so that the same keys wake as in a watcher."""
        try:
            pages = list(self._api.pages(self._kind, **self._selector))
        except NotServed:
            self._writer.apply([], "0")
            return
        versions = {uid_of(obj): version_of(obj) for page in pages for obj in page["items"]}
        changes = self._changes_up_to(versions)
        if changes is None:
            self._writer.replace(pages)
        self._versions, self._listed_at = versions, pages[0]["metadata"]["resourceVersion"]
        self._writer.apply(changes or [], self._listed_at)

    def _changes_up_to(self, wanted: dict[str, str]) -> list[Change] | None:
        """None if no watch can tell them."""
        if self._listed_at is None:
            return None
        changes, reached = list[Change](), dict(self._versions)
        if reached == wanted:
            return changes
        query = {"watch": "true", "resourceVersion": self._listed_at, **self._selector}
        try:
            with closing(self._api.open("GET", self._kind.path(), query=query)) as response:
                for event in map(decoding.loads, response):
                    if event["type"] == "ERROR":
                        break
                    changes.append(change := Change(event["object"], event["type"] == "DELETED"))
                    reached[uid_of(change.obj)] = version_of(change.obj)
                    if change.deleted:
                        del reached[uid_of(change.obj)]
                    if reached == wanted:
                        return changes
        except TooManyRequests:  # as the watch cache of a new CRD answers
            return None
        return None
