"""Each worker's background thread: it renews leases, says the worker is alive, and republishes lost messages."""

import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from redis import RedisError

from orchestrator.engine import presence, refusals, wakeups
from orchestrator.engine.runner import Runner

INTERVAL_SECONDS = 1

log = structlog.get_logger()


class Sweeper(threading.Thread):
    def __init__(self, runners: Sequence[Runner], heartbeat: Callable[[str], None]) -> None:
        super().__init__(name="sweeper", daemon=True)
        self._runners = runners
        self._heartbeat = heartbeat
        self._worker = uuid.uuid4().hex
        self._stopping = threading.Event()

    def run(self) -> None:
        failing = False
        while not self._stopping.is_set():
            self._heartbeat(self.name)
            try:
                for runner in self._runners:
                    work_queue = runner.work_queue
                    runner.renew_leases()
                    presence.announce(work_queue.redis, work_queue.spec.name, self._worker)
                    wakeups.publish(work_queue, work_queue.sweep())
                failing = False
            except RedisError as error:
                if not failing:
                    log.warning("cannot sweep until Redis is back", error=refusals.describe(error))
                failing = True
            self._stopping.wait(INTERVAL_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        self.join()
        with suppress(RedisError):
            for runner in self._runners:
                presence.withdraw(runner.work_queue.redis, runner.work_queue.spec.name, self._worker)
