"""Something made from every object of a cache, and made again only for those that have changed. For showing."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import orjson
import structlog

from orchestrator.runtime.cache import Cache, Trimmed

Made = TypeVar("Made")

log = structlog.get_logger()


class CacheView(Generic[Trimmed, Made]):
    def __init__(self, cache: Cache[Trimmed], make: Callable[[Trimmed], Made]) -> None:
        self._cache, self._make = cache, make
        # With the hash of the text that each was made from.
        self._made: dict[str, tuple[int, Made | None]] = {}
        self._lock = threading.Lock()

    def current(self) -> dict[str, Made]:
        """By full name."""
        with self._lock:
            self._made = {name: self._updated(name, text) for name, text in self._cache.texts().items()}
            return {name: made for name, (_, made) in self._made.items() if made is not None}

    def forget(self) -> None:
        with self._lock:
            self._made = {}

    def _updated(self, name: str, text: str) -> tuple[int, Made | None]:
        if (known := self._made.get(name)) and known[0] == hash(text):
            return known
        try:
            return hash(text), self._make(orjson.loads(text))
        except (ValueError, LookupError, TypeError):
            log.exception("left an unreadable object out", kind=self._cache.watch.kind.name, name=name)
            return hash(text), None
