"""A term is one watcher's spell of keeping one Redis instance in step with the outside world.

Redis can come back empty, or without its last writes, and cannot tell which. So every term begins by pausing
the controller's passes, and resumes them once the watcher has rebuilt what they rely on.
"""

import uuid
from typing import NamedTuple

from orchestrator.engine import store
from orchestrator.engine.ledger import Fenced, Ledger

WATCHED_SECONDS = 5


class Standing(NamedTuple):
    rebuilt: bool
    watched: bool


def standing(ledger: Ledger) -> Standing:
    rebuilt, watched = store.script(ledger.redis, __package__, "term.lua")([ledger.state_key], ["inspect"])
    return Standing(bool(rebuilt), bool(watched))


class Term:
    def __init__(self, ledger: Ledger) -> None:
        """Pauses the controller, and fences off the previous watcher."""
        self.ledger = ledger
        self.token = uuid.uuid4().hex
        self._script = store.script(ledger.redis, __package__, "term.lua")
        self._run("begin")

    def resume(self) -> None:
        self._run("resume")

    def renew(self) -> None:
        """Raises Fenced if Redis was emptied or replaced, or another watcher began a term."""
        self._run("renew")

    def end(self) -> None:
        self._run("end")

    def _run(self, operation: str) -> None:
        if not self._script([self.ledger.state_key], [operation, self.token, WATCHED_SECONDS * 1000]):
            raise Fenced("Redis was emptied or replaced, or another watcher took over")
