"""The cluster as one pass sees it: read from the cache where that is safe, and written under the key's lock."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeGuard, TypeVar, cast

import orjson

from orchestrator.engine import metrics
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.api import KubeApi, label_query
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound, NotServed
from orchestrator.kube.client.snapshot import Snapshot
from orchestrator.kube.objects.deletion import unchanged_since
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.meta import (
    full_name,
    full_name_of,
    is_controlled_by,
    name_of,
    namespace_of,
    uid_of,
    version_of,
)
from orchestrator.kube.objects.shapes import Named, Patch, Unstructured
from orchestrator.kube.objects.trimming import Cached, Whole
from orchestrator.runtime import events
from orchestrator.runtime.cache import Cache
from orchestrator.runtime.cache_writer import change_id

_EDIT_ATTEMPTS = 3
_SINGLE_READS = 8
# Beside the version of each kind, a key's notes have the UIDs of its latest deletes that were answered without one.
# The cache is in order, so one that lacks the last of them lacks those before it too.
_DELETED, _MOST_DELETED = "/deleted", 32

Seen = TypeVar("Seen", bound=Named)
Written = TypeVar("Written", bound=Mapping[str, Any])


class Cluster:
    """Notes the newest version of each kind that the key has seen, and bypasses a cache that is behind it."""

    def __init__(
        self,
        api: KubeApi,
        caches: Mapping[Kind, Cache[Any]],
        context: ReconcileContext,
        primary: tuple[Kind, str] | None = None,
    ) -> None:
        """`primary` is the kind and full name of the object that was read along with the lock."""
        self.writes = 0
        # For reads of kinds that are not cached. Every write goes through this class.
        self.api = api
        self._caches = caches
        self._context = context
        self._primary = primary
        self._listings: dict[Kind, dict[tuple[str | None, str], list[Any]]] = {}
        self._lock = threading.Lock()
        self._floors: dict[str, Any] = orjson.loads(context.notes or "{}")

    def cached(self, kind: Kind) -> Cached[Any, Any]:
        if kind not in self._caches:
            raise LookupError(f"the controller does not watch the kind {kind.name}; list it in `owns`")
        return self._caches[kind].watch.cached

    def get(self, cached: Cached[Any, Seen], name: str, namespace: str | None = None) -> Seen | None:
        """Perhaps slightly old. Confirm with `live` before acting on it for good."""
        kind = cached.kind
        if not self._context.previous_pass_failed:
            cache: Cache[Seen] = self._caches[kind]
            floor, wanted = self._floors.get(kind.plural, 0), full_name(name, namespace)
            is_primary = (kind, wanted) == self._primary
            found = cache.read_along(self._context, floor) if is_primary else cache.get([wanted], floor)
            if self._is_usable(found):
                return found[0] if found else None
        obj = self.live(kind, name, namespace)
        return cached.trim(obj) if obj else None

    def get_many(self, cached: Cached[Any, Seen], names: Sequence[str], namespace: str) -> list[Seen]:
        """Like `get`, for those of these names that exist."""
        kind = cached.kind
        cache: Cache[Seen] = self._caches[kind]
        if not names:
            return []
        if not self._context.previous_pass_failed:
            found = cache.get([full_name(name, namespace) for name in names], self._floors.get(kind.plural, 0))
            if self._is_usable(found):
                return found
        if len(names) <= _SINGLE_READS:
            return [cached.trim(obj) for name in names if (obj := self._live_if_served(kind, name, namespace))]
        wanted = set(names)
        listed = self.live_items(kind, namespace, **label_query(cache.watch.selector))
        return [cached.trim(obj) for obj in listed if name_of(obj) in wanted]

    def last_cached(self, cached: Cached[Any, Seen], name: str, namespace: str | None = None) -> Seen | None:
        """Even if it is older than what this key has already seen, and never by a request."""
        return next(iter(self._caches[cached.kind].get([full_name(name, namespace)], 0) or []), None)

    def find(
        self, cached: Cached[Any, Seen], index: str, value: str, namespace: str | None = None, selector: str = ""
    ) -> list[Seen]:
        """Like `get`, by one of the watch's indexes. The namespace and label selector narrow a live listing."""
        kind = cached.kind
        if not self._context.previous_pass_failed:
            # After a 404 the cache is empty and at position 0, which says nothing of a kind that must be there.
            found = self._caches[kind].find(index, value, self._floors.get(kind.plural, 0 if kind.optional else 1))
            if self._is_usable(found):
                return found
        return list(map(cached.trim, self.find_live(kind, index, value, namespace, selector)))

    def find_cached(self, cached: Cached[Any, Seen], index: str, value: str) -> list[Seen]:
        """Like `find`, even if the cache is behind what this key has seen. For when a listing would be too large."""
        found = self._caches[cached.kind].find(index, value, 0)
        return list(map(cached.trim, self.find_live(cached.kind, index, value))) if found is None else found

    def index(self, cached: Cached[Any, Any], index: str, prefix: str) -> dict[str, str] | None:
        """The full name under each of an index's values that begin so, which costs far less than the objects would.

        It may be behind what this key has seen. None if there is no cache to go by.
        """
        return self._caches[cached.kind].values(index, prefix)

    def snapshot(self, ahead: Sequence[Kind] = ()) -> "Cluster":
        """For reading much of the cluster at once. What its live reads return is up to seconds old."""
        api = Snapshot(self.api)
        api.read_ahead(ahead)
        return _Unnoted(api, self._caches, self._context)

    def find_live(
        self, kind: Kind[Whole], index: str, value: str, namespace: str | None = None, selector: str = ""
    ) -> list[Whole]:
        """From one listing for the whole pass, until the pass writes to that kind."""
        watch, listings = self._caches[kind].watch, self._listings.setdefault(kind, {})
        if (namespace, selector) not in listings:
            listings[namespace, selector] = self.live_items(kind, namespace, **label_query(selector or watch.selector))
        return [obj for obj in listings[namespace, selector] if value in watch.index_values(index, obj)]

    def serves(self, kind: Kind) -> bool:
        """For a watched kind. Costs no request once the watcher has found it."""
        return (self._context.watched and self._caches[kind].is_served()) or self.api.serves(kind)

    def last_whole(self, kind: Kind, obj: Named) -> Unstructured | None:
        """The whole copy of this very version, if its watch `keeps_whole`."""
        found = self._caches[kind].stored_whole(full_name_of(obj))
        return found if found and version_of(found) == version_of(obj) else None

    def index_values(self, kind: Kind, index: str, obj: Named) -> Iterable[str]:
        return self._caches[kind].watch.index_values(index, obj)

    def live(self, kind: Kind[Whole], name: str, namespace: str | None = None) -> Whole | None:
        obj = self.api.get(kind, name, namespace)
        return self._seen(kind, obj) if obj else None

    def live_child(self, kind: Kind[Whole], name: str, owner: Named) -> Whole | None:
        """None also if the name is a stranger's."""
        obj = self._live_if_served(kind, name, namespace_of(owner))
        return obj if obj and is_controlled_by(obj, uid_of(owner)) else None

    def is_current(self, kind: Kind, obj: Named) -> bool:
        """By a live read. If it is not, the next pass reads a newer one."""
        live = self.live(kind, name_of(obj), obj["metadata"].get("namespace"))
        return live is not None and version_of(live) == version_of(obj)

    def live_items(self, kind: Kind[Whole], namespace: str | None = None, **selectors: str) -> list[Whole]:
        return [self._seen(kind, obj) for obj in self.api.items(kind, namespace, **selectors)]

    def create(self, kind: Kind[Whole], manifest: Mapping[str, Any]) -> Whole:
        return self._own(kind, self._write(kind, lambda: self.api.create(kind, manifest)))

    def merge(self, kind: Kind[Whole], obj: Named, patch: Patch) -> Whole:
        return self._own(kind, self._write(kind, lambda: self.api.merge(kind, obj, patch)), obj)

    def patch_metadata(self, kind: Kind[Whole], obj: Named, metadata: Patch) -> Whole | None:
        """A strategic merge that only a namesake, and no other change, stands in the way of. None if it is gone."""
        patch, style = {"metadata": {**metadata, "uid": uid_of(obj)}}, "application/strategic-merge-patch+json"
        try:
            written = self._write(kind, lambda: self.api.request("PATCH", kind.path_of(obj), patch, content_type=style))
        except KubeError as error:
            if isinstance(error, NotFound | Conflict) or error.is_about_a_namesake:
                return None
            raise
        return self._own(kind, cast(Whole, written), obj)

    def apply(self, kind: Kind[Whole], manifest: Mapping[str, Any]) -> Whole:
        """A server-side apply, which creates the object or updates it. Only for a name that nobody else would take."""
        return self._own(kind, self._write(kind, lambda: self.api.apply(kind, manifest)))

    def set_status(self, kind: Kind[Whole], obj: Named, status: Mapping[str, object]) -> Whole:
        return self._own(kind, self._write(kind, lambda: self.api.set_status(kind, obj, status)), obj)

    def replace_status(self, kind: Kind[Whole], obj: Whole, status: Mapping[str, object]) -> Whole:
        """Like `set_status`, but only a change to the status is a conflict. An edit must not lose what a pass did."""
        for _ in range(_EDIT_ATTEMPTS - 1):
            try:
                return self.set_status(kind, obj, status)
            except Conflict:
                current = self.live(kind, name_of(obj), obj["metadata"].get("namespace"))
                if current is None or (uid_of(current), current.get("status")) != (uid_of(obj), obj.get("status")):
                    raise
                obj = current
        return self.set_status(kind, obj, status)

    def delete(self, kind: Kind, obj: Named, **options: Any) -> bool:
        """Returns False if this very object was already gone. A namesake is left alone."""
        try:
            answer = self._write(kind, lambda: self.api.delete(kind, obj, **options))
        except (NotFound, Conflict):
            return False
        if kind in self._caches and not answer["metadata"].get("resourceVersion"):
            with self._lock:
                self._floors[_DELETED] = [*self._floors.get(_DELETED, []), uid_of(obj)][-_MOST_DELETED:]
                self._context.notes = orjson.dumps(self._floors).decode()
        return True

    def delete_unchanged(self, kind: Kind, obj: Named) -> None:
        """Raises Conflict if the object has changed since `obj` was read."""
        with suppress(NotFound):
            self._write(kind, lambda: self.api.delete(kind, obj, preconditions=unchanged_since(obj)))

    def evict(self, pod: Named, grace_period: int | None, unchanged: bool = False) -> None:
        self._write(POD, lambda: self.api.evict(pod, grace_period, unchanged))

    def edit(self, kind: Kind, obj: Seen, change: Callable[[Seen], Patch | None]) -> Seen | None:
        """Applies the merge patch that `change` asks for, if any, on an object that others write too.

        Returns the object as it now is, or None if it is gone. After a conflict, `change` is given the whole object.
        """
        attempts = 0
        while patch := change(obj):
            try:
                return cast(Seen, self.merge(kind, obj, patch))
            except NotFound:
                return None
            except Conflict:
                attempts += 1
                if attempts == _EDIT_ATTEMPTS:
                    raise
            current = self.live(kind, name_of(obj), obj["metadata"].get("namespace"))
            if current is None or uid_of(current) != uid_of(obj):
                return None
            obj = cast(Seen, current)
        return obj

    def announce(self, kind: Kind, obj: Named, reason: str, message: str, warning: bool = False) -> None:
        event = events.Event(kind, obj, reason, message, warning)
        events.emit(self.api, self._context.work_queue.redis, event, self._context.now())

    def count(self, increments: Iterable[metrics.Increment]) -> None:
        self._context.counts += increments

    def now(self) -> datetime:
        return self._context.now()

    def wake_when_cached(self, kind: Kind) -> None:
        """Asks for another pass once the cache shows what this one has so far written to objects of that kind.

        A key is not otherwise woken by its own writes, and after `Next` it would have to read them back live.
        """
        with self._lock:
            changes = self._context.own_changes
            changes[:] = [each for each in changes if not each.startswith(f"{kind.plural}:")]

    def ensure_held(self) -> None:
        """Before a write that goes past this class, such as one to another cluster."""
        self._context.ensure_held()

    def _is_usable(self, found: list[Seen] | None) -> TypeGuard[list[Seen]]:
        deleted = self._floors.get(_DELETED, ())
        return found is not None and not (deleted and any(uid_of(obj) in deleted for obj in found))

    def _live_if_served(self, kind: Kind[Whole], name: str, namespace: str) -> Whole | None:
        try:
            return self.live(kind, name, namespace)
        except NotServed:
            if kind.optional:
                return None
            raise

    def _write(self, kind: Kind, request: Callable[[], Written]) -> Written:
        self._context.ensure_held()
        self._listings.pop(kind, None)
        obj = self._seen(kind, request())
        with self._lock:
            self.writes += 1
        return obj

    def _own(self, kind: Kind, written: Whole, before: Named | None = None) -> Whole:
        # A write that changes nothing is answered with the version of somebody else's change.
        is_change = before is None or version_of(before) != version_of(written)
        if is_change and kind in self._caches:
            with self._lock:
                self._context.own_changes.append(change_id(kind, written))
        return written

    def _seen(self, kind: Kind, obj: Written) -> Written:
        version = int(obj["metadata"].get("resourceVersion") or 0)  # a delete can answer with a bare Status
        with self._lock:
            if kind in self._caches and version > self._floors.get(kind.plural, 0):
                self._floors[kind.plural] = version
                self._context.notes = orjson.dumps(self._floors).decode()
        return obj


class _Unnoted(Cluster):
    """Takes the cache as it is, and notes no version."""

    def __init__(self, api: KubeApi, caches: Mapping[Kind, Cache[Any]], context: ReconcileContext) -> None:
        super().__init__(api, caches, context)
        self._floors = {}

    def _seen(self, kind: Kind, obj: Written) -> Written:
        return obj
