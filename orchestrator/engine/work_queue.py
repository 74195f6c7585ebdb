"""The record of what must run and when. Celery messages only announce its entries."""

import math
import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from typing import Any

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
    """A controller as the engine sees it. A key that is new to the work queue starts at the first step."""

    name: str
    steps: tuple[str, ...]
    backoff: Backoff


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
    # What the `primary_keys` given to `begin` held when the lock was taken.
    primary: tuple[str, str]
    # Wake-ups of other keys, for the worker to publish when the pass ends.
    outbox: list[Message] = field(default_factory=list)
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
        self.state_key = store.key(spec.name, "state")
        schedule, waiting = store.key(spec.name, "schedule"), store.key(spec.name, "waiting")
        self._keys = [
            self.entries_key,
            schedule,
            self.state_key,
            spec.name,
            waiting,
            dead_letters.records_key(spec.name),
            store.key(spec.name, "own-changes"),
        ]
        self._script = store.script(redis, __package__, "work_queue.lua")

    def wake(
        self, names: Iterable[str], transaction: Pipeline | None = None, changes: Sequence[tuple[str, str]] = ()
    ) -> tuple[list[Any], list[Message]]:
        """Makes keys due now, atomically with the commands in `transaction`, whose replies come first.

        `changes` pairs more keys with the change that wakes each, unless it is among that key's `own_changes`.
        """
        messages = self._run("wake", orjson.dumps(changes), *names, transaction=transaction)
        replies: list[Any] = []
        if transaction is not None:
            *replies, messages = reconnect.execute(transaction)
        return replies, [Message.from_reply(each) for each in messages]

    def begin(self, name: str, generation: int, primary_keys: Sequence[str] = ()) -> ReconcileContext | None:
        """Takes the key's lock, unless the message is stale or the controller is paused.

        `primary_keys` are a hash, whose field `name` is read in the same call, and a string to read with it.
        """
        token, asked = uuid.uuid4().hex, time.monotonic()
        reply = self._run("begin", name, generation, token, LEASE_SECONDS * 1000, notes_of=name, more_keys=primary_keys)
        if not reply:
            return None
        now, step, waits, failures, previous_pass_failed, watched, waiting_keys, notes, *primary = reply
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
            tuple(primary),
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
    ) -> Message | None:
        """Releases the lock and plans the next pass. Does nothing if the lock was lost."""
        milliseconds = -1 if delay is None else math.ceil(delay * 1000)
        plan = (position.step, milliseconds, position.waits, position.failures, context.notes, unreadable)
        # A pass that failed may not have got as far as acting on its changes.
        done = (orjson.dumps([] if position.failures else context.own_changes), *chain(*metrics.summed(counts)))
        reply = self._run("finish", context.name, context.token, *plan, *done, notes_of=context.name)
        return Message.from_reply(reply) if reply else None

    def sweep(self) -> list[Message]:
        """Messages that were lost, whose worker died, or whose long wait is nearly over."""
        return [Message.from_reply(each) for each in self._run("sweep", SWEEP_BATCH)]

    def load(self) -> Load:
        keys, running, overdue, milliseconds, messages = self._run("measure")
        return Load(keys, running, overdue, milliseconds / 1000, messages)

    def _run(
        self,
        operation: str,
        *arguments: Any,
        notes_of: str = "",
        more_keys: Sequence[str] = (),
        transaction: Pipeline | None = None,
    ) -> Any:
        keys = [*self._keys, store.key(self.spec.name, "notes", notes_of), metrics.KEY, *more_keys]
        return self._script(keys, [operation, self.spec.steps[0], *arguments], transaction)
