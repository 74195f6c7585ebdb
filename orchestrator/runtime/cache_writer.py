"""How the active watcher fills a cache, and wakes the keys that each change concerns."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import orjson
import structlog
from redis import RedisError

from orchestrator.engine import store
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import Fenced, Message
from orchestrator.kube.client.api import PAGE_SIZE, USER_AGENT
from orchestrator.kube.client.decoding import storable
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.indexes import OWNER, index_member
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Page, Resource
from orchestrator.kube.objects.trimming import whole
from orchestrator.runtime.cache import Cache, Watch, parsed
from orchestrator.runtime.store import Store

# Trimmed objects by full name, or None for one that has gone. An object's second change is in the second round.
Round = dict[str, Named | None]

log = structlog.get_logger()


def change_id(kind: Kind, obj: Named) -> str:
    """Names the write that left the object as it is."""
    return f"{kind.plural}:{version_of(obj)}"


def _earlier_keys(controller: str, kind: Kind) -> list[str]:
    """Where releases 662b6ac and 6eb06fa cached this kind."""
    objects = store.key(controller, "mirror", kind.plural)
    return [objects, *(f"{objects}:{part}" for part in ("index", "position", "whole"))]


class CacheWriter:
    """A sink for a watch. A change and the wake-ups that it causes are stored in one transaction."""

    def __init__(self, epoch: Epoch, watch: Watch[Any, Any], publish: Callable[[list[Message]], None]) -> None:
        self._epoch = epoch
        self._watch = watch
        self._publish = publish
        self._redis = epoch.work_queue.redis
        self._store = Store(epoch.work_queue)
        self._cache = Cache(epoch.work_queue, watch)
        self._listed = False

    def replace(self, pages: Iterable[Page[Resource]]) -> None:
        self.fall_behind()
        self._redis.delete(*_earlier_keys(self._epoch.work_queue.spec.name, self._watch.kind))
        vanished = {name for name, _ in self._redis.hscan_iter(self._cache.objects_key, count=PAGE_SIZE)}
        for page in pages:
            vanished -= {full_name_of(obj) for obj in page["items"]}
            # An epoch's first listing wakes every key: the work queue may have lost some that the cache kept.
            changes = list(map(Change, page["items"]))
            self._write(self._trimmed(changes), "", changes, wake_all=not self._listed, is_listing=True)
        names = sorted(vanished)
        for start in range(0, len(names), PAGE_SIZE):
            self._write([dict.fromkeys(names[start : start + PAGE_SIZE])], "", is_listing=True)
        self._listed = True

    def apply(self, changes: Sequence[Change], version: str) -> None:
        self._write(self._trimmed(changes), version, changes)

    def fall_behind(self) -> None:
        self._write([], "")

    def _trimmed(self, changes: Iterable[Change]) -> list[Round]:
        rounds: dict[int, Round] = defaultdict(dict)
        times_seen: Counter[str] = Counter()
        for change in changes:
            name = full_name_of(change.obj)
            rounds[times_seen[name]][name] = self._trimmed_one(change)
            times_seen[name] += 1
        return list(rounds.values())

    def _trimmed_one(self, change: Change) -> Named | None:
        obj, deleted = change
        try:
            if not self._watch.keep(obj):
                return None
            if deleted and self._watch.on_delete_event:
                self._watch.on_delete_event(obj)
            trimmed: Named = storable(self._watch.cached.trim(obj))
            if deleted and self._watch.on_delete:
                self._watch.on_delete(trimmed, self._store)
        except RedisError:
            raise
        except Exception:
            log.exception("left an unreadable object out", kind=self._watch.kind.name, name=full_name_of(obj))
            return None
        return None if deleted else trimmed

    def _write(
        self,
        rounds: Sequence[Round],
        version: str,
        changes: Sequence[Change] = (),
        wake_all: bool = False,
        is_listing: bool = False,
    ) -> None:
        with self._epoch.storing:
            is_written, messages = self._store_and_wake(rounds, version, changes, wake_all, is_listing)
        self._publish(messages)
        if not is_written:
            raise Fenced("this watcher's epoch is over")

    def _store_and_wake(
        self, rounds: Sequence[Round], version: str, changes: Sequence[Change], wake_all: bool, is_listing: bool
    ) -> tuple[bool, list[Message]]:
        """Stores each object's last state, and wakes what each of its changes would have woken by itself."""
        names = list(rounds[0]) if rounds else []
        texts: Any = self._redis.hmget(self._cache.objects_key, names) if names else []
        stored = dict(zip(names, map(parsed, texts), strict=True))
        latest, keys, caused = dict(stored), set[str](), list[tuple[str, str]]()
        # Which keys a change wakes can take a round trip to find, so only these are asked about one by one.
        maybe_ours = {change_id(self._watch.kind, obj) for obj, _ in changes if not is_listing and _may_be_ours(obj)}
        for states in rounds:
            changed: list[Named] = []
            for name, new in states.items():
                old, latest[name] = latest[name], new
                if is_listing and old and self._watch.on_delete and not (new and uid_of(new) == uid_of(old)):
                    self._watch.on_delete(old, self._store)
                is_momentary = new is not None and not is_listing and self._watch.is_momentary(new)
                if is_momentary or (not wake_all and _without_version(old) == _without_version(new)):
                    continue
                if new and change_id(self._watch.kind, new) in maybe_ours:
                    woken = self._keys_of([old, new] if old else [new])
                    caused += [(key, change_id(self._watch.kind, new)) for key in woken]
                else:
                    changed += filter(None, (old, new))
            keys.update(self._keys_of(changed) if changed else ())
        if is_listing or changes:
            keys.update(self._overheard(None if is_listing else changes))
        commands: list[list[str]] = []
        for name, new in latest.items():
            commands.append(["HSET", name, orjson.dumps(new).decode()] if new else ["HDEL", name])
            before, after = self._index_members(name, stored[name]), self._index_members(name, new)
            commands += [["ZREM", member] for member in before - after]
            commands += [["ZADD", "0", member] for member in after - before]
        transaction, wholes = self._redis.pipeline(), self._wholes(changes, latest)
        arguments = ["write", self._epoch.token, version, *(orjson.dumps(each).decode() for each in (commands, wholes))]
        self._cache.script(self._cache.keys, arguments, transaction)
        (written,), messages = self._epoch.work_queue.wake(keys, transaction, caused)
        return bool(written), messages

    def _keys_of(self, changed: Sequence[Named]) -> set[str]:
        """One odd object must not stop the watcher, nor keep the others from waking their keys."""
        try:
            return set(self._watch.keys(changed, self._store))
        except RedisError:
            raise
        except Exception:
            if len(changed) > 1:
                return {key for obj in changed for key in self._keys_of([obj])}
            log.exception("cannot tell what a change wakes", kind=self._watch.kind.name, name=full_name_of(changed[0]))
            return set()

    def _overheard(self, changes: Sequence[Change] | None) -> Iterable[str]:
        try:
            return self._watch.overhear(changes, self._store)
        except RedisError:
            raise
        except Exception:
            log.exception("cannot tell what a change wakes", kind=self._watch.kind.name)
            return self._overheard(None) if changes else ()

    def _wholes(self, changes: Sequence[Change], latest: Round) -> dict[str, str]:
        """As JSON, which is empty for an object that leaves the cache."""
        if not self._watch.keeps_whole:
            return {}
        last = {full_name_of(each.obj): each.obj for each in changes}
        return {name: orjson.dumps(storable(whole(last[name]))).decode() if new else "" for name, new in latest.items()}

    def _index_members(self, name: str, obj: Named | None) -> set[str]:
        if obj is None:
            return set()
        return {
            index_member(index, value, name)
            for index in (OWNER, *self._watch.indexes)
            for value in self._watch.index_values(index, obj)
        }


def _may_be_ours(obj: Resource) -> bool:
    """Whether we are among its latest writers. Missing one of our changes only costs a pass."""
    writers = [
        (each.get("time", ""), each.get("manager") == USER_AGENT) for each in obj["metadata"].get("managedFields", [])
    ]
    return max(writers, default=("", False))[1]


def _without_version(obj: Named | None) -> Named | None:
    return obj and {**obj, "metadata": {**obj["metadata"], "resourceVersion": ""}}
