"""A trimmed copy in Redis of the objects that a controller reads. Only the active watcher writes it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import orjson

from orchestrator.engine import store
from orchestrator.engine.work_queue import ReconcileContext, WorkQueue
from orchestrator.kube.objects.indexes import OWNER, index_member
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Named, Unstructured
from orchestrator.kube.objects.trimming import Cached, Whole

if TYPE_CHECKING:
    from orchestrator.kube.client.watch import Change
    from orchestrator.runtime.cache_view import CacheView, Made
    from orchestrator.runtime.store import Store

Trimmed = TypeVar("Trimmed", bound=Named)


@dataclass(frozen=True)
class Watch(Generic[Whole, Trimmed]):
    """What a controller wants of one kind."""

    cached: Cached[Whole, Trimmed]
    # The keys to wake when these objects change, besides those of the reconcilers that are for them or own them.
    keys: Callable[[Sequence[Trimmed], "Store"], Iterable[str]] = lambda *_: ()
    indexes: Mapping[str, Callable[[Trimmed], Iterable[str]]] = field(default_factory=dict)
    # Only objects that match this label selector are cached.
    selector: str = ""
    # And of those, only the ones that this is true of.
    keep: Callable[[Whole], bool] = lambda _: True
    # Told each object that goes, as it was last seen, before it leaves the cache.
    on_delete: Callable[[Trimmed, "Store"], None] | None = None
    # Told each whole object whose deletion the watcher sees as it happens.
    on_delete_event: Callable[[Whole], None] | None = None
    # A whole copy of each object is kept too, for showing. It wakes nothing.
    keeps_whole: bool = False
    # True of a state that another change follows at once. It is stored, and wakes nothing.
    is_momentary: Callable[[Trimmed], bool] = lambda _: False
    # More keys to wake, given every change, whole and cached or not. With None, any object may have changed.
    overhear: Callable[["Sequence[Change] | None", "Store"], Iterable[str]] = lambda *_: ()

    @property
    def kind(self) -> Kind[Whole]:
        return self.cached.kind

    def index_values(self, index: str, obj: Any) -> Iterable[str]:
        """`obj` is trimmed or whole. Every cache whose objects keep their owners has an index of those."""
        if index == OWNER:
            return [owner["uid"] for owner in obj["metadata"].get("ownerReferences", [])]
        return self.indexes[index](obj)


class Cache(Generic[Trimmed]):
    """Reads return None when the cache cannot vouch for being at `floor` or later."""

    def __init__(self, work_queue: WorkQueue, watch: Watch[Any, Trimmed]) -> None:
        self.watch = watch
        self._redis = work_queue.redis
        self.objects_key = store.key(work_queue.spec.name, f"cache-{store.CACHE_FORMAT}", watch.kind.plural)
        self.index_key, self.position_key = f"{self.objects_key}:index", f"{self.objects_key}:position"
        self._wholes_key = f"{self.objects_key}:whole"
        # In the order of `cache.lua`.
        self.keys = [work_queue.state_key, self.objects_key, self.index_key, self.position_key, self._wholes_key]
        self.script = store.script(work_queue.redis, __package__, "cache.lua")

    def get(self, full_names: Sequence[str], floor: int) -> list[Trimmed] | None:
        return self._read("get", floor, *full_names)

    def read_along(self, context: ReconcileContext, floor: int) -> list[Trimmed] | None:
        """Like `get` of the key's own object, as of the moment that its lock was taken."""
        text, position = context.primary
        if not context.watched or not position or int(position) < floor:
            return None
        return [orjson.loads(text)] if text else []

    def find(self, index: str, value: str, floor: int) -> list[Trimmed] | None:
        return self._read("find", floor, index_member(index, value, ""))

    def values(self, index: str, prefix: str) -> dict[str, str] | None:
        """Each of an index's values that begin so, without that beginning, and a full name that is under it."""
        start = index_member(index, prefix, "").removesuffix('"\0')
        members = self.script(self.keys, ["members", 0, start])
        return None if members is None else dict(each[len(start) :].split('"\0') for each in members)

    def is_served(self) -> bool:
        """True if the watcher has listed this kind. Its position stays 0 while the cluster lacks the CRD."""
        return self._redis.get(self.position_key) not in (None, "0")

    def names(self, index: str, value: str) -> list[str]:
        """Whatever is there, current or not. For deciding whom to wake."""
        prefix = index_member(index, value, "")
        members: Any = self._redis.zrangebylex(self.index_key, f"[{prefix}", f"({prefix[:-1]}\1")
        return [member.removeprefix(prefix) for member in members]

    def all_names(self) -> list[str]:
        names: Any = self._redis.hkeys(self.objects_key)
        return list(names)

    def stored(self, full_names: Sequence[str] | None = None) -> list[Trimmed]:
        """The named objects, or else all of a kind that has few, current or not. For waking and for showing."""
        if full_names is None:
            texts: Any = self._redis.hvals(self.objects_key)
        else:
            texts = self._redis.hmget(self.objects_key, list(full_names)) if full_names else []
        return [cast(Trimmed, obj) for obj in map(parsed, texts) if obj]

    def view(self, make: "Callable[[Trimmed], Made]") -> "CacheView[Trimmed, Made]":
        from orchestrator.runtime.cache_view import CacheView  # its logger is slow to import, and a client needs none

        return CacheView(self, make)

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


def parsed(text: str | None) -> Named | None:
    """A damaged copy counts as none, and so is replaced."""
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(text) if text else None
    return None
