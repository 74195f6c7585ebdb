"""The worker's pool of threads. Unlike Celery's, it knows how many tasks of each queue it has, and keeps no futures."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import structlog
from celery.concurrency.base import BasePool, apply_target

log = structlog.get_logger()


class Pool(BasePool):  # type: ignore[misc]
    body_can_be_buffer = True
    signal_safe = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Called by the thread that has just ended a task.
        self.on_done: Callable[[], None] = lambda: None
        self._tasks: SimpleQueue[tuple[str, Callable[[], None]] | None] = SimpleQueue()
        self._held: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._threads = [threading.Thread(target=self._work, name=f"pass-{n}", daemon=True) for n in range(self.limit)]

    def held(self) -> dict[str, int]:
        """Tasks that run or wait for a thread, by queue."""
        with self._lock:
            return dict(self._held)

    def on_start(self) -> None:
        for thread in self._threads:
            thread.start()

    def on_apply(
        self, target: Callable[..., Any], args: Any, kwargs: Any, callback: Any, accept_callback: Any, **_: Any
    ) -> None:
        request = args[2]
        queue = str(request["delivery_info"]["routing_key"])
        with self._lock:
            self._held[queue] += 1
        self._tasks.put((queue, partial(apply_target, target, args, kwargs, callback, accept_callback)))

    def on_stop(self) -> None:
        """Waits for the tasks that have begun. The others are never acknowledged, and so go back to their queues."""
        with suppress(Empty):
            while True:
                self._tasks.get_nowait()
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        for queue, run in iter(self._tasks.get, None):
            try:
                self._run(queue, run)
            except BaseException:  # nothing would replace this thread
                log.exception("Celery failed on a task", queue=queue)

    def _run(self, queue: str, run: Callable[[], None]) -> None:
        try:
            run()
        finally:
            with self._lock:
                self._held[queue] -= 1
            self.on_done()
