"""What the dashboard shows of objects in the cluster. It is all read from Redis."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import structlog
from fastapi import Depends, Request

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.errors import InvalidInput, Unavailable, UnknownRollout
from orchestrator.api.sketch import Sketch, Tone
from orchestrator.client.rollouts import rollout_from
from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.controllers.disruption.storage.record import CachedRecord
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.engine import epoch
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of, name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Unstructured
from orchestrator.runtime.cache import Cache
from orchestrator.sdk import Controller
from orchestrator.sdk.page import Page
from orchestrator.web.dependencies import Service

_MAX_CACHED = 200
_MOST_NOTABLE_FIRST = ("bad", "warn", "busy", "idle", "good")

Made = TypeVar("Made")
log = structlog.get_logger()


@dataclass(frozen=True)
class Listing:
    sketches: dict[str, Sketch]
    # How many match, on all pages, and how many of those have failed.
    total: int
    failed: int


class Reader:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._made: dict[str, tuple[object, Any]] = {}
        self._lock = threading.Lock()
        self._caches = {
            (each.name, watch.kind): Cache(WorkQueue(service.redis, each.queue), watch)
            for each in (CONTROLLER, *service.controllers)
            for watch in each.watches
        }
        self._tones = {
            shown.name: self._cache(each, shown.kind).view(partial(self._tone, each, shown))
            for each in service.controllers
            for shown in each.pages.values()
        }
        self._rollouts: Cache[CachedRecord] = self._cache(CONTROLLER, NODE_ROLLOUT)

    def rollouts(self, page: int, size: int) -> tuple[list[Rollout], int]:
        """The unfinished first, and then the newest. Also how many there are on all pages."""
        cached = self._rollouts.stored(self._rollouts.all_names())
        cached.sort(
            key=lambda each: (
                "finishedAt" not in each["status"],
                each["metadata"]["creationTimestamp"],
                name_of(each),
            ),
            reverse=True,
        )
        return list(filter(None, map(self._rollout, cached[page * size :][:size]))), len(cached)

    def rollout(self, name: str) -> Rollout:
        for rollout in filter(None, map(self._rollout, self._rollouts.stored([name]))):
            return rollout
        if not all(self._service.connection.store.sync_state()):
            raise Unavailable("rollouts are not known until a watcher has synced")
        raise UnknownRollout(f"there is no rollout named {name!r:.70}")

    def page(self, controller: Controller, shown: Page, match: str, page: int, size: int) -> Listing:
        """Those that have failed come first."""
        view = self._tones[shown.name]
        is_synced = all(epoch.sync_state(WorkQueue(self._service.redis, controller.queue)))
        tones = {name: tone for name, tone in view.current().items() if match in name}
        if not is_synced:
            # A tone depends on children too, which may have yet to be cached.
            view.forget()
        names = sorted(tones, key=lambda name: (_MOST_NOTABLE_FIRST.index(tones[name]), name))[page * size :][:size]
        objects = self._cache(controller, shown.kind).stored(names)
        sketches = {full_name_of(obj): self._sketch(controller, shown, obj) for obj in objects}
        return Listing(sketches, len(tones), Counter(tones.values())["bad"])

    def _rollout(self, cached: CachedRecord) -> Rollout | None:
        def read() -> Rollout | None:
            record = self._rollouts.stored_whole(name_of(cached))
            return rollout_from(record) if record else None

        return self._memoized([cached], read)

    def _tone(self, controller: Controller, shown: Page, obj: Unstructured) -> Tone:
        return self._sketch(controller, shown, obj).tone

    def _sketch(self, controller: Controller, shown: Page, obj: Unstructured) -> Sketch:
        children: list[Named] = []
        if shown.children:
            cache = self._cache(controller, shown.children[0])
            children = cache.stored(cache.names(shown.children[1], full_name_of(obj)))

        def draw() -> Sketch | None:
            own = self._cache(controller, shown.kind)
            whole = own.stored_whole(full_name_of(obj)) if own.watch.keeps_whole else obj
            try:
                return shown.draw(whole, children) if whole else None
            except InvalidInput as error:
                return Sketch("invalid", "bad", str(error))
            except Exception:  # one odd object must not take the page with it
                log.exception("cannot draw an object", kind=shown.kind.name, name=full_name_of(obj))
                return Sketch("unreadable", "bad")

        return self._memoized([obj, *children], draw) or Sketch("unknown", "idle")

    def _memoized(self, sources: Sequence[Named], make: Callable[[], Made | None]) -> Made | None:
        """Calls `make` only if an object has changed, or if it gave nothing the last time."""
        uid, versions = uid_of(sources[0]), list(map(version_of, sources))
        made: Made | None
        made_from, made = self._made.get(uid, (None, None))
        if made_from != versions or made is None:
            made = make()
            with self._lock:
                if uid not in self._made and len(self._made) >= _MAX_CACHED:
                    del self._made[next(iter(self._made))]
                self._made[uid] = versions, made
        return made

    def _cache(self, controller: Controller, kind: Kind) -> Cache[Any]:
        """What it keeps of each object is up to the controller."""
        return self._caches[controller.name, kind]


async def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader


Reading = Annotated[Reader, Depends(_reader)]
