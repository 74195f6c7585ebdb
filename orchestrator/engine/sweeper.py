"""Each worker's background thread: it renews leases, says the worker is alive, and sends the messages that are due."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from redis import RedisError

from orchestrator.engine import presence, refusals, wakeups
from orchestrator.engine.runner import Runner

INTERVAL_SECONDS = 1
# Keys that come due this close together share a sweep.
_PAUSE_SECONDS = 0.02

log = structlog.get_logger()


class Sweeper(threading.Thread):
    def __init__(self, runners: Sequence[Runner], heartbeat: Callable[[str], None]) -> None:
        super().__init__(name="sweeper", daemon=True)
        self._runners = runners
        self._heartbeat = heartbeat
        self._worker = uuid.uuid4().hex
        self._stopping = threading.Event()
        # When each work queue is next swept, by the monotonic clock.
        self._due = dict.fromkeys(runners, 0.0)
        self._changed = threading.Condition()

    def sweep_within(self, runner: Runner, seconds: float) -> None:
        """So that a key that sleeps is woken on time. If this worker dies, another's next round does that."""
        due = time.monotonic() + seconds
        with self._changed:
            if due < self._due[runner]:
                self._due[runner] = due
                self._changed.notify()

    def run(self) -> None:
        failing, round_due = False, 0.0
        while not self._stopping.wait(_PAUSE_SECONDS):
            try:
                if time.monotonic() >= round_due:
                    round_due = time.monotonic() + INTERVAL_SECONDS
                    self._show_life()
                for runner in self._take_due():
                    self.sweep_within(runner, runner.work_queue.seconds_to_next_sweep())
                    wakeups.publish(runner.work_queue, runner.work_queue.sweep())
                failing = False
            except RedisError as error:
                if not failing:
                    log.warning("cannot sweep until Redis is back", error=refusals.describe(error))
                failing = True
                self._stopping.wait(INTERVAL_SECONDS)
            with self._changed:
                while (left := min(round_due, *self._due.values()) - time.monotonic() - _PAUSE_SECONDS) > 0:
                    self._changed.wait(left)

    def stop(self) -> None:
        self._stopping.set()
        self.sweep_within(self._runners[0], -math.inf)
        self.join()
        with suppress(RedisError):
            for runner in self._runners:
                presence.withdraw(runner.work_queue.redis, runner.work_queue.spec.name, self._worker)

    def _show_life(self) -> None:
        self._heartbeat(self.name)
        for runner in self._runners:
            runner.renew_leases()
            presence.announce(runner.work_queue.redis, runner.work_queue.spec.name, self._worker)

    def _take_due(self) -> list[Runner]:
        now = time.monotonic()
        with self._changed:
            due = [runner for runner, at in self._due.items() if at <= now]
            self._due |= dict.fromkeys(due, now + INTERVAL_SECONDS)
        return due
