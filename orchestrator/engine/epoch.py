"""An epoch is the time during which one watcher keeps one Redis instance up to date.

Redis can come back empty, or without its last writes, and cannot tell which. So every epoch begins by pausing
the controller's passes, and resumes them once the watcher has rebuilt what they rely on.
"""

import threading
import uuid
from typing import NamedTuple

from orchestrator.engine import store
from orchestrator.engine.work_queue import Fenced, WorkQueue

WATCHED_SECONDS = 5


class SyncState(NamedTuple):
    # This Redis instance holds all that passes rely on.
    rebuilt: bool
    # A watcher is keeping the cache current.
    watched: bool


def sync_state(work_queue: WorkQueue) -> SyncState:
    rebuilt, watched = store.script(work_queue.redis, __package__, "epoch.lua")([work_queue.state_key], ["inspect"])
    return SyncState(bool(rebuilt), bool(watched))


class Epoch:
    def __init__(self, work_queue: WorkQueue) -> None:
        """Pauses the controller, and fences off the previous watcher."""
        self.work_queue = work_queue
        self.token = uuid.uuid4().hex
        # Held from working out what a change wakes until it is stored. Otherwise an object of another kind could be
        # stored in between, too late to be woken and early enough for its pass to miss the change.
        self.storing = threading.Lock()
        self._script = store.script(work_queue.redis, __package__, "epoch.lua")
        self._run("begin")

    def resume(self) -> None:
        self._run("resume")

    def renew(self) -> None:
        """Raises Fenced if Redis was emptied or replaced, or another watcher began an epoch."""
        self._run("renew")

    def end(self) -> None:
        self._run("end")

    def _run(self, operation: str) -> None:
        if not self._script([self.work_queue.state_key], [operation, self.token, WATCHED_SECONDS * 1000]):
            raise Fenced("Redis was emptied or replaced, or another watcher took over")
