"""The loop that the simulated kubelets and Karpenter run in, and its view of the cluster."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import structlog

from orchestrator.api.durations import parse_duration
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.client.watch import Change, ListWatch
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, full_name_of, timestamp, uid_of
from orchestrator.kube.objects.shapes import Condition, HasConditions, Named, Page, Resource

PREFIX = "sandbox.orchestrator.dev/"
_TICK_SECONDS = 0.2

Whole = TypeVar("Whole", bound=Resource)
Key = Callable[[Whole], str | None]

log = structlog.get_logger()


@dataclass(frozen=True)
class Rule(Generic[Whole]):
    """What a simulated controller does with each object of a kind."""

    kind: Kind[Whole]
    reconcile: Callable[[Whole], None]


class Cache(Generic[Whole]):
    """A watch's sink. Each change swaps the whole dictionary, so that readers need no lock."""

    def __init__(self, changed: threading.Event) -> None:
        self.objects: dict[str, Whole] = {}
        self._changed = changed

    def replace(self, pages: Iterable[Page[Whole]]) -> None:
        self.objects = {full_name_of(obj): obj for page in pages for obj in page["items"]}

    def apply(self, changes: Sequence[Change], version: str) -> None:
        objects = dict(self.objects)
        for obj, deleted in changes:
            if deleted:
                objects.pop(full_name_of(obj), None)
            else:
                objects[full_name_of(obj)] = obj
        self.objects = objects
        self._changed.set()

    def fall_behind(self) -> None:
        """Real controllers, too, carry on with what they have."""


class Simulation:
    """Applies its rules to every object whenever anything changes, and a few times a second besides."""

    def __init__(self, api: KubeApi, kinds: Iterable[Kind]) -> None:
        self.api = api
        self._changed = threading.Event()
        self._stopping = threading.Event()
        self._caches: dict[Kind, Cache[Any]] = {kind: Cache(self._changed) for kind in kinds}
        self._watches = [ListWatch(api, kind, cache) for kind, cache in self._caches.items()]
        self._groups: dict[tuple[Kind, Key[Any]], dict[str | None, list[Any]]] = {}
        self._since: dict[tuple[str, str], datetime] = {}
        self._asked: set[tuple[str, str]] = set()
        self._logged_errors: set[str] = set()
        self._thread: threading.Thread | None = None

    def start(self, rules: Sequence[Rule[Any]]) -> None:
        for watch in self._watches:
            threading.Thread(target=watch.run, daemon=True).start()
        self._thread = threading.Thread(target=self._run, args=[rules], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for watch in self._watches:
            watch.stop()
        if self._thread:
            self._thread.join()

    def objects(self, kind: Kind[Whole]) -> Mapping[str, Whole]:
        return self._caches[kind].objects

    def grouped(self, kind: Kind[Whole], key: Key[Whole]) -> Mapping[str | None, Sequence[Whole]]:
        """Worked out once a round, so that a rule can find related objects without a search."""
        if (kind, key) not in self._groups:
            groups = self._groups[kind, key] = {}
            for obj in self.objects(kind).values():
                groups.setdefault(key(obj), []).append(obj)
        return self._groups[kind, key]

    def has_lasted(self, obj: Named, state: str, seconds: float) -> bool:
        """A stopwatch for a state of an object. It resets in any round that does not ask."""
        key, now = (uid_of(obj), state), datetime.now(UTC)
        self._asked.add(key)
        return (now - self._since.setdefault(key, now)).total_seconds() >= seconds

    def _run(self, rules: Sequence[Rule[Any]]) -> None:
        if not all(watch.await_sync() for watch in self._watches):
            return
        while not self._stopping.is_set():
            self._changed.clear()
            self._groups.clear()
            for rule in rules:
                for obj in self.objects(rule.kind).values():
                    self._apply(rule, obj)
            self._since = {key: self._since[key] for key in self._asked}
            self._asked = set()
            self._changed.wait(_TICK_SECONDS)

    def _apply(self, rule: Rule[Whole], obj: Whole) -> None:
        try:
            rule.reconcile(obj)
        except (Conflict, NotFound):
            pass  # the cache was behind, and the next round sees why
        except Exception as error:
            text = f"{full_name_of(obj)}: {error}"
            if text not in self._logged_errors and not self._stopping.is_set():
                self._logged_errors.add(text)
                log.warning("cannot simulate", error=text, exc_info=not isinstance(error, KubeError | ValueError))


def seconds(obj: Resource, name: str) -> float:
    """The duration in one of the sandbox's annotations, or zero."""
    value = annotations_of(obj).get(PREFIX + name)
    return parse_duration(value).total_seconds() if value else 0


def new_condition(name: str, status: str, reason: str = "", message: str = "") -> Condition:
    now = timestamp(datetime.now(UTC))
    return {
        "type": name,
        "status": status,
        "reason": reason or name,
        "message": message,
        "lastTransitionTime": now,
    }


def with_conditions(obj: HasConditions, *wanted: Condition) -> list[Condition]:
    """The object's conditions with these set. One that has not changed keeps its time."""
    conditions = {each["type"]: each for each in obj.get("status", {}).get("conditions") or []}
    for new in wanted:
        old = conditions.get(new["type"], {})
        if (old.get("status"), old.get("reason")) != (new["status"], new.get("reason")):
            conditions[new["type"]] = new
    return list(conditions.values())
