"""What the dashboard shows of the cluster. The API server is asked only when the cache shows a change."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import structlog

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.client.rollouts import rollout_from
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of, name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Resource, Unstructured
from orchestrator.runtime.cache import Cache
from orchestrator.runtime.contract import Controller
from orchestrator.runtime.outline import Outline, Sketch
from orchestrator.web.dependencies import Service

_MAX_CACHED = 200

Made = TypeVar("Made")
Source = TypeVar("Source", bound=Named)
log = structlog.get_logger()


@dataclass(frozen=True)
class Page:
    sketches: dict[str, Sketch]
    # How many match, on all pages.
    total: int
    next: str | None


class Reader:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._made: dict[str, tuple[object, Any]] = {}
        self._lock = threading.Lock()

    def rollouts(self, controller: Controller, limit: int) -> list[Rollout]:
        """The unfinished first, and then the newest."""

        def order(obj: Resource) -> tuple[bool, str]:
            return bool(obj["metadata"].get("finalizers")), obj["metadata"]["creationTimestamp"]

        cache = self._cache(controller, NODE_ROLLOUT)
        chosen = sorted(cache.stored(cache.all_names()), key=order, reverse=True)[:limit]
        read = (self._memoized(each, lambda obj: rollout_from(self._live(NODE_ROLLOUT, obj))) for each in chosen)
        return sorted(filter(None, read), key=lambda each: each.phase.is_final)

    def page(self, controller: Controller, outline: Outline, match: str, after: str, limit: int) -> Page:
        cache = self._cache(controller, outline.kind)
        matching = sorted(name for name in cache.all_names() if match in name)
        names = [name for name in matching if name > after]
        sketches = {full_name_of(obj): self._sketch(controller, outline, obj) for obj in cache.stored(names[:limit])}
        drawn = {name: sketch for name, sketch in sketches.items() if sketch}
        return Page(drawn, len(matching), names[limit - 1] if len(names) > limit else None)

    def _sketch(self, controller: Controller, outline: Outline, obj: Unstructured) -> Sketch | None:
        children: list[Named] = []
        if outline.children:
            cache = self._cache(controller, outline.children[0])
            children = cache.stored(cache.names(outline.children[1], full_name_of(obj)))

        def draw(cached: Unstructured) -> Sketch:
            whole = self._live(outline.kind, cached) if outline.is_live else cached
            try:
                return outline.draw(whole, children)
            except InvalidInput as error:
                return Sketch("invalid", "bad", str(error))
            except Exception:  # one odd object must not take the page with it
                log.exception("cannot draw an object", kind=outline.kind.name, name=full_name_of(obj))
                return Sketch("unreadable", "bad")

        try:
            return self._memoized(obj, draw, children)
        except Unavailable as error:
            return Sketch("unknown", "warn", str(error))

    def _memoized(self, obj: Source, make: Callable[[Source], Made], children: Sequence[Named] = ()) -> Made | None:
        """Calls `make` only if the object or a child has changed. None if the object has just gone."""
        uid, versions = uid_of(obj), [version_of(obj), *map(version_of, children)]
        made: Made | None
        made_from, made = self._made.get(uid, (None, None))
        if made_from != versions:
            try:
                made = make(obj)
            except _Gone:
                return None
            with self._lock:
                if uid not in self._made and len(self._made) >= _MAX_CACHED:
                    del self._made[next(iter(self._made))]
                self._made[uid] = versions, made
        return made

    def _live(self, kind: Kind[Unstructured], obj: Named) -> Unstructured:
        live = self._service.access.cluster().get(kind, name_of(obj), obj["metadata"].get("namespace"))
        if live is None:
            raise _Gone
        return live

    def _cache(self, controller: Controller, kind: Kind) -> Cache[Any]:
        """What it keeps of each object is up to the controller."""
        (watch,) = (each for each in controller.watches if each.kind == kind)
        return Cache(WorkQueue(self._service.redis, controller.queue), watch)


class _Gone(Exception):
    pass
