"""The loop that the simulated kubelets and Karpenter run in, and its view of the cluster."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

import structlog

from orchestrator.api.durations import parse_duration
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError, NotFound
from orchestrator.kube.client.fanout import AT_ONCE, in_parallel
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, full_name_of, timestamp, uid_of
from orchestrator.kube.objects.shapes import Condition, HasConditions, Named, Resource
from orchestrator.sandbox.cache import Cache, Key, Part

PREFIX = "sandbox.orchestrator.dev/"
_TICK_SECONDS = 0.2

Whole = TypeVar("Whole", bound=Resource)
_Topic = tuple[Kind, Part[Any]]
# The number of a rule, and the full name of an object.
_Task = tuple[int, str]

log = structlog.get_logger()


@dataclass(frozen=True)
class Rule(Generic[Whole]):
    """What a simulated controller does with each object of a kind."""

    kind: Kind[Whole]
    reconcile: Callable[[Whole], None]
    # False promises that it depends only on its object, `get`, `group` and `has_lasted`, or else calls `look_again`.
    # It may then be applied to several objects at once.
    polls: bool = True


@dataclass
class _Visit:
    """What a rule asked when it was last applied to an object."""

    read: set[_Topic] = field(default_factory=set)
    stopwatches: dict[tuple[str, str], float] = field(default_factory=dict)
    due: float = math.inf


class _Current(threading.local):
    def __init__(self) -> None:
        self.visit, self.earlier = _Visit(), _Visit()


class Simulation:
    """Works in rounds: whenever anything changes or is due, and a few times a second besides.

    A round applies a rule that polls to every object, and any other only where it could decide otherwise than before.
    """

    def __init__(self, api: KubeApi, kinds: Iterable[Kind]) -> None:
        self.api = api
        self._changed = threading.Event()
        self._stopping = threading.Event()
        self._caches: dict[Kind, Cache[Any]] = {kind: Cache(self._changed) for kind in kinds}
        self._watches = [ListWatch(api, kind, cache) for kind, cache in self._caches.items()]
        self._visits: dict[_Task, _Visit] = {}
        self._readers: dict[_Topic, set[_Task]] = {}
        self._timers: dict[_Task, float] = {}
        self._touched: list[_Topic] = []
        self._current = _Current()
        self._round_began = time.monotonic()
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
        """For rules that poll. Other threads may look up a name, but it changes under their loops."""
        return self._caches[kind].objects

    def get(self, kind: Kind[Whole], name: str) -> Whole | None:
        self._current.visit.read.add((kind, (None, name)))
        return self.objects(kind).get(name)

    def group(self, kind: Kind[Whole], key: Key[Whole], value: str | None) -> Sequence[Whole]:
        """Those for which `key` gives that value. An index is kept for each function."""
        self._current.visit.read.add((kind, (key, value)))
        return self._caches[kind].group(key, value)

    def has_lasted(self, obj: Named, state: str, seconds: float) -> bool:
        """A stopwatch for a state of an object. It resets whenever the rule is applied and does not ask."""
        key = (uid_of(obj), state)
        since = self._current.visit.stopwatches[key] = self._current.earlier.stopwatches.get(key, self._round_began)
        left = since + seconds - time.monotonic()
        if left > 0:
            self.look_again(left)
        return left <= 0

    def look_again(self, seconds: float = _TICK_SECONDS) -> None:
        """Has the rule applied to its object again by then, even if nothing changes."""
        self._current.visit.due = min(self._current.visit.due, time.monotonic() + seconds)

    def touch(self, kind: Kind, name: str) -> None:
        """The next round treats that object as changed."""
        self._touched.append((kind, (None, name)))
        self._changed.set()

    def _run(self, rules: Sequence[Rule[Any]]) -> None:
        if not all(watch.await_sync() for watch in self._watches):
            return
        while not self._stopping.is_set():
            self._changed.clear()
            self._round_began = time.monotonic()
            for number, names in enumerate(self._work(rules)):
                self._apply_to_all(rules[number], [(number, name) for name in names])
            next_timer = min(self._timers.values(), default=math.inf)
            self._changed.wait(min(_TICK_SECONDS, next_timer - time.monotonic()))

    def _work(self, rules: Sequence[Rule[Any]]) -> list[list[str]]:
        """For each rule, the names of the objects that it is to be applied to."""
        changed, self._touched = self._touched, []
        changed += [(kind, part) for kind, cache in self._caches.items() for part in cache.take_in()]
        tasks = [task for task, due in self._timers.items() if due <= self._round_began]
        tasks += [task for topic in changed for task in self._readers.get(topic, ())]
        work = []
        for number, rule in enumerate(rules):
            names = list(self.objects(rule.kind)) if rule.polls else []
            names += [name for kind, (key, name) in changed if key is None and name and kind == rule.kind]
            names += [name for owner, name in tasks if owner == number]
            work.append(list(dict.fromkeys(names)))
        return work

    def _apply_to_all(self, rule: Rule[Any], tasks: Sequence[_Task]) -> None:
        objects, earlier = self.objects(rule.kind), {task: self._forget(task) for task in tasks}
        present = [task for task in tasks if task[1] in objects]

        def apply(task: _Task) -> _Visit:
            return self._apply(rule, objects[task[1]], earlier[task])

        # Real kubelets do not queue behind each other at a busy API server.
        is_backlog = not rule.polls and len(present) > AT_ONCE
        for task, visit in zip(
            present, in_parallel(apply, present) if is_backlog else map(apply, present), strict=True
        ):
            self._remember(task, visit)

    def _apply(self, rule: Rule[Whole], obj: Whole, earlier: _Visit) -> _Visit:
        self._current.visit, self._current.earlier = _Visit(), earlier
        try:
            rule.reconcile(obj)
        except (Conflict, NotFound):
            self.look_again()  # the cache was behind, and a later round sees why
        except Exception as error:
            self.look_again()
            text = f"{full_name_of(obj)}: {error}"
            if text not in self._logged_errors and not self._stopping.is_set():
                self._logged_errors.add(text)
                log.warning("cannot simulate", error=text, exc_info=not isinstance(error, KubeError | ValueError))
        return self._current.visit

    def _remember(self, task: _Task, visit: _Visit) -> None:
        self._visits[task] = visit
        for topic in visit.read:
            self._readers.setdefault(topic, set()).add(task)
        if visit.due < math.inf:
            self._timers[task] = visit.due

    def _forget(self, task: _Task) -> _Visit:
        visit = self._visits.pop(task, None) or _Visit()
        for topic in visit.read:
            self._readers[topic].discard(task)
            if not self._readers[topic]:
                del self._readers[topic]
        self._timers.pop(task, None)
        return visit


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
