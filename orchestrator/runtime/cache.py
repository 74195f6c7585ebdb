"""A trimmed copy in Redis of the objects that a controller reads. Only the active watcher writes it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import orjson
import structlog
from redis import Redis, RedisError

from orchestrator.engine import store
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import Fenced, Message, ReconcileContext, WorkQueue
from orchestrator.kube.client.api import PAGE_SIZE
from orchestrator.kube.client.decoding import storable
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.indexes import OWNER, index_member
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import Named, Page, Resource, Unstructured
from orchestrator.kube.objects.trimming import Cached, Whole, whole

# Trimmed objects by full name, or None for one that has gone. An object's second change is in the second round.
Round = dict[str, Named | None]
Trimmed = TypeVar("Trimmed", bound=Named)

log = structlog.get_logger()


@dataclass(frozen=True)
class Watch(Generic[Whole, Trimmed]):
    """What a controller wants of one kind."""

    cached: Cached[Whole, Trimmed]
    # The keys to wake when any of these objects changes.
    keys: Callable[[Sequence[Trimmed], Redis], Iterable[str]]
    indexes: Mapping[str, Callable[[Trimmed], Iterable[str]]] = field(default_factory=dict)
    # Only objects that match this label selector are cached.
    selector: str = ""
    # And of those, only the ones that this is true of.
    keep: Callable[[Whole], bool] = lambda _: True
    # Told each object that goes, as it was last seen, before it leaves the cache.
    on_delete: Callable[[Trimmed, Redis], None] | None = None
    # Told each whole object whose deletion the watcher sees as it happens.
    on_delete_event: Callable[[Whole], None] | None = None
    # A whole copy of each object is kept too, for showing. It wakes nothing.
    keeps_whole: bool = False
    # If not, a pass must act on what it creates or changes, since no further pass follows from that.
    wakes_writer: bool = True
    # True of a state that another change follows at once. It is stored, and wakes nothing.
    is_momentary: Callable[[Trimmed], bool] = lambda _: False

    @property
    def kind(self) -> Kind[Whole]:
        return self.cached.kind

    def index_values(self, index: str, obj: Any) -> Iterable[str]:
        """`obj` is trimmed or whole. Every cache whose objects keep their owners has an index of those."""
        if index == OWNER:
            return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", [])]
        return self.indexes[index](obj)


def change_id(kind: Kind, obj: Named) -> str:
    """Names the write that left the object as it is."""
    return f"{kind.plural}:{version_of(obj)}"


def stored_in(
    redis: Redis, controller: str, cached: Cached[Any, Trimmed], full_names: list[str] | None = None
) -> list[Trimmed]:
    """The named objects, or else all of a kind that has few, current or not. For deciding whom to wake, and showing."""
    key = _objects_key(controller, cached.kind)
    texts: Any = redis.hvals(key) if full_names is None else full_names and redis.hmget(key, full_names)
    return [cast(Trimmed, obj) for obj in map(_parsed, texts) if obj]


def _objects_key(controller: str, kind: Kind) -> str:
    return store.key(controller, f"cache-{store.CACHE_FORMAT}", kind.plural)


def _earlier_keys(controller: str, kind: Kind) -> list[str]:
    """Where releases 662b6ac and 6eb06fa cached this kind."""
    objects = store.key(controller, "mirror", kind.plural)
    return [objects, *(f"{objects}:{part}" for part in ("index", "position", "whole"))]


def keys_of(work_queue: WorkQueue, kind: Kind) -> list[str]:
    """The first four that `cache.lua` describes."""
    objects = _objects_key(work_queue.spec.name, kind)
    return [work_queue.state_key, objects, f"{objects}:index", f"{objects}:position"]


class Cache(Generic[Trimmed]):
    """Reads return None when the cache cannot vouch for being at `floor` or later."""

    def __init__(self, work_queue: WorkQueue, watch: Watch[Any, Trimmed]) -> None:
        self.watch = watch
        self._redis = work_queue.redis
        _, self.objects_key, _, position_key = keys = keys_of(work_queue, watch.kind)
        self._wholes_key = f"{self.objects_key}:whole"
        self.keys = [*keys, self._wholes_key]
        self.primary_keys = (self.objects_key, position_key)
        self.script = store.script(work_queue.redis, __package__, "cache.lua")

    def get(self, full_names: Sequence[str], floor: int) -> list[Trimmed] | None:
        return self._read("get", floor, *full_names)

    def read_along(self, context: ReconcileContext, floor: int) -> list[Trimmed] | None:
        """Like `get` of the key's own name, as of the moment that its lock was taken."""
        text, position = context.primary
        if not context.watched or not position or int(position) < floor:
            return None
        return [orjson.loads(text)] if text else []

    def find(self, index: str, value: str, floor: int) -> list[Trimmed] | None:
        return self._read("find", floor, index_member(index, value, ""))

    def is_served(self) -> bool:
        """True if the watcher has listed this kind. Its position stays 0 while the cluster lacks the CRD."""
        return self._redis.get(self.primary_keys[1]) not in (None, "0")

    def names(self, index: str, value: str) -> list[str]:
        """Whatever is there, current or not. For deciding whom to wake."""
        prefix = index_member(index, value, "")
        members: Any = self._redis.zrangebylex(self.keys[2], f"[{prefix}", f"({prefix[:-1]}\1")
        return [member.removeprefix(prefix) for member in members]

    def all_names(self) -> list[str]:
        names: Any = self._redis.hkeys(self.objects_key)
        return list(names)

    def stored(self, full_names: Sequence[str]) -> list[Trimmed]:
        """Current or not. For showing."""
        found: Any = self._redis.hmget(self.objects_key, list(full_names)) if full_names else []
        return [orjson.loads(each) for each in found if each]

    def texts(self) -> dict[str, str]:
        """Every object as JSON, current or not. For showing."""
        found: Any = self._redis.hgetall(self.objects_key)
        return dict(found)

    def stored_whole(self, full_name: str) -> Unstructured | None:
        """Current or not, and only if the watch `keeps_whole`."""
        text: Any = self._redis.hget(self._wholes_key, full_name)
        return cast(Unstructured, orjson.loads(text)) if text else None

    def _read(self, operation: str, floor: int, *arguments: str) -> list[Trimmed] | None:
        reply = self.script(self.keys, [operation, floor, *arguments])
        return None if reply is None else [orjson.loads(each) for each in reply]


class CacheWriter:
    """A sink for a watch. A change and the wake-ups that it causes are stored in one transaction."""

    def __init__(self, epoch: Epoch, watch: Watch[Any, Any], publish: Callable[[list[Message]], None]) -> None:
        self._epoch = epoch
        self._watch = watch
        self._publish = publish
        self._redis = epoch.work_queue.redis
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
                self._watch.on_delete(trimmed, self._redis)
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
        """Stores each object's last state, and wakes what each of its changes would have woken by itself."""
        names = list(rounds[0]) if rounds else []
        texts: Any = self._redis.hmget(self._cache.objects_key, names) if names else []
        stored = dict(zip(names, map(_parsed, texts), strict=True))
        latest, keys, caused = dict(stored), set[str](), list[tuple[str, str]]()
        for states in rounds:
            changed: list[Named] = []
            for name, new in states.items():
                old, latest[name] = latest[name], new
                if is_listing and old and self._watch.on_delete and not (new and uid_of(new) == uid_of(old)):
                    self._watch.on_delete(old, self._redis)
                is_momentary = new is not None and not is_listing and self._watch.is_momentary(new)
                if is_momentary or (not wake_all and _without_version(old) == _without_version(new)):
                    continue
                if new and not (is_listing or self._watch.wakes_writer):
                    woken = set(self._watch.keys([old, new] if old else [new], self._redis))
                    caused += [(key, change_id(self._watch.kind, new)) for key in woken]
                else:
                    changed += filter(None, (old, new))
            keys.update(self._watch.keys(changed, self._redis) if changed else ())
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
        self._publish(messages)
        if not written:
            raise Fenced("this watcher's epoch is over")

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


def _without_version(obj: Named | None) -> Named | None:
    return obj and {**obj, "metadata": {**obj["metadata"], "resourceVersion": ""}}


def _parsed(text: str | None) -> Named | None:
    """A damaged copy counts as none, and so is replaced."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text) if text else None
    return None
