"""The record of what must run and when. Celery messages only announce its entries."""

import math
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from redis import Redis
from redis.client import Pipeline

from orchestrator.engine import dead_letters, metrics, reconnect, store
from orchestrator.engine.backoff import Backoff, Position

LEASE_SECONDS = 10
SWEEP_BATCH = 500


class Fenced(Exception):
    """This process may no longer write: another took over, or Redis is being rebuilt."""


@dataclass(frozen=True)
class QueueSpec:
    """A controller as the engine sees it."""

    name: str
    steps: tuple[str, ...]
    backoff: Backoff
    # Where a key that is new to the work queue starts, by its prefix. Any other starts at the first step.
    first_steps: Mapping[str, str] = field(default_factory=dict)

    def first_step(self, name: str) -> str:
        return self.first_steps.get(prefix_of(name), self.steps[0])


class Primary(NamedTuple):
    """A hash, one of its fields, and a string, all of which `begin` reads in the call that takes the lock."""

    hash_key: str
    field: str
    string_key: str


def state_key_of(controller: str) -> str:
    return store.key(controller, "state")


def prefix_of(name: str) -> str:
    """Up to and including its first slash, if it has one."""
    return name[: name.find("/") + 1]


@dataclass(frozen=True)
class Message:
    """A wake-up that the work queue expects its caller to publish."""

    name: str
    step: str
    generation: int
    countdown: float

    @classmethod
    def from_reply(cls, reply: list[Any]) -> "Message":
        name, step, generation, milliseconds = reply
        return cls(name, step, generation, milliseconds / 1000)


@dataclass(frozen=True)
class Load:
    keys: int
    running: int
    overdue: int
    lag_seconds: float
    messages: int


@dataclass
class ReconcileContext:
    """What one pass knows of its key, and its lock on that key."""

    work_queue: "WorkQueue"
    name: str
    token: str
    position: Position
    began_at: datetime
    # The previous pass failed or died, so its notes may not mention all that it wrote.
    previous_pass_failed: bool
    # A watcher is keeping the cache current.
    watched: bool
    # How many of this controller's keys are due within the hour.
    waiting_keys: int
    # What the previous pass left for this one. Its last value goes to the next.
    notes: str
    # When the lock was last renewed, by the monotonic clock.
    renewed: float
    # What the `primary` given to `begin` held when the lock was taken.
    primary: tuple[str, str]
    # Changes that this pass made and has acted on. The watcher's report of them wakes other keys only.
    own_changes: list[str] = field(default_factory=list)
    # Added to the metrics when the pass ends.
    counts: list[metrics.Increment] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)

    def now(self) -> datetime:
        """Redis's time, which a worker's wall clock cannot shift."""
        return self.began_at + timedelta(milliseconds=int((time.monotonic() - self.began) * 1000))

    def ensure_held(self) -> None:
        """Stops a worker that was stalled, before a write to something that cannot check the token."""
        if time.monotonic() - self.renewed > LEASE_SECONDS and not self.work_queue.renew(self):
            raise Fenced(f"the lock on {self.name} has run out")


class WorkQueue:
    def __init__(self, redis: Redis, spec: QueueSpec) -> None:
        self.redis = redis
        self.spec = spec
        self.entries_key = store.key(spec.name, "ledger")
        self.state_key = state_key_of(spec.name)
        schedule, waiting = store.key(spec.name, "schedule"), store.key(spec.name, "waiting")
        self._keys = [
            self.entries_key,
            schedule,
            self.state_key,
            spec.name,
            waiting,
            dead_letters.records_key(spec.name),
            store.key(spec.name, "own-changes"),
            metrics.KEY,
        ]
        self._script = store.script(redis, __package__, "work_queue.lua")

    def wake(
        self, names: Iterable[str], transaction: Pipeline | None = None, changes: Sequence[tuple[str, str]] = ()
    ) -> tuple[list[Any], list[Message]]:
        """Makes keys due now, atomically with the commands in `transaction`, whose replies come first.

        `changes` pairs more keys with the change that wakes each, unless it is among that key's `own_changes`.
        """
        first_step = self.spec.first_step
        wakes = [
            *((name, first_step(name)) for name in names),
            *((name, first_step(name), change) for name, change in changes),
        ]
        messages = self._run("wake", wakes, transaction=transaction)
        replies: list[Any] = []
        if transaction is not None:
            *replies, messages = reconnect.execute(transaction)
        return replies, [Message.from_reply(each) for each in messages]

    def begin(self, name: str, generation: int, primary: Primary | None = None) -> ReconcileContext | None:
        """Takes the key's lock, unless the message is stale or the controller is paused."""
        token, asked = uuid.uuid4().hex, time.monotonic()
        more_keys = [self._notes_key(name), *((primary.hash_key, primary.string_key) if primary else ())]
        lock = (name, generation, token, LEASE_SECONDS * 1000)
        reply = self._run("begin", *lock, primary.field if primary else "", more_keys=more_keys)
        if not reply:
            return None
        now, step, waits, failures, previous_pass_failed, watched, waiting_keys, notes, *read_along = reply
        position, began_at = Position(step, waits, failures), store.from_milliseconds(now)
        return ReconcileContext(
            self,
            name,
            token,
            position,
            began_at,
            bool(previous_pass_failed),
            bool(watched),
            waiting_keys,
            notes,
            asked,
            tuple(read_along),
        )

    def renew(self, context: ReconcileContext) -> bool:
        asked = time.monotonic()
        held = bool(self._run("renew", context.name, context.token, LEASE_SECONDS * 1000))
        context.renewed = asked if held else -math.inf
        return held

    def finish(
        self,
        context: ReconcileContext,
        position: Position,
        delay: float | None,
        unreadable: str = "",
        counts: Sequence[metrics.Increment] = (),
        is_countdown: bool = True,
    ) -> Message | None:
        """Releases the lock and plans the next pass. Does nothing if the lock was lost.

        A delay that is no countdown gives no message. A sweeper sends one when the delay is over.
        """
        milliseconds = -1 if delay is None else math.ceil(delay * 1000)
        plan = (position.step, milliseconds, is_countdown, position.waits, position.failures)
        left = (context.notes, unreadable)
        # A pass that failed may not have got as far as acting on its changes.
        done = ([] if position.failures else context.own_changes, list(metrics.summed(counts)))
        reply = self._run(
            "finish", context.name, context.token, *plan, *left, *done, more_keys=[self._notes_key(context.name)]
        )
        return Message.from_reply(reply) if reply else None

    def sweep(self) -> list[Message]:
        """Messages that were lost, whose worker died, or whose wait is over or nearly so."""
        return [Message.from_reply(each) for each in self._run("sweep", SWEEP_BATCH)]

    def seconds_to_next_sweep(self) -> float:
        """Until a sweep may find something that one would not find now."""
        milliseconds = self._run("next_look")
        return milliseconds / 1000 if milliseconds else math.inf

    def load(self) -> Load:
        keys, running, overdue, milliseconds, messages = self._run("measure")
        return Load(keys, running, overdue, milliseconds / 1000, messages)

    def _run(
        self, operation: str, *arguments: Any, more_keys: Sequence[str] = (), transaction: Pipeline | None = None
    ) -> Any:
        packed = orjson.dumps([self.spec.steps[0], *arguments])
        return self._script([*self._keys, *more_keys], [operation, packed], transaction)

    def _notes_key(self, name: str) -> str:
        return store.key(self.spec.name, "notes", name)
