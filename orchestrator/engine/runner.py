"""Runs a pass under its key's lock, and turns its outcome into the next message."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import structlog
from redis import RedisError

from orchestrator.api.errors import OrchestratorError, Unreadable
from orchestrator.engine import metrics
from orchestrator.engine.ledger import LEASE_SECONDS, Fenced, Ledger, Message, Turn
from orchestrator.engine.outcomes import Outcome, Retry, follow

# A thread cannot be interrupted. Letting the lease of a pass this old lapse hands its key to another worker.
LONGEST_PASS_SECONDS = 120

log = structlog.get_logger()


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    message: Message | None
    others: list[Message]


class Runner:
    def __init__(self, ledger: Ledger, reconcile: Callable[[Turn], Outcome], subject_keys: Sequence[str] = ()) -> None:
        self.ledger = ledger
        self._subject_keys = subject_keys
        self._reconcile = reconcile
        self._running: dict[str, Turn] = {}

    def run(self, name: str, generation: int) -> Result | None:
        """Returns None for a stale message."""
        turn = self.ledger.begin(name, generation, self._subject_keys)
        if turn is None:
            return None
        self._running[turn.token] = turn
        try:
            outcome = self._attempt(turn)
        finally:
            del self._running[turn.token]
        position, delay = follow(outcome, turn.position, self.ledger.queue.backoff, turn.crowd, turn.now())
        unreadable = str(outcome.error) if isinstance(outcome, Retry) and isinstance(outcome.error, Unreadable) else ""
        return Result(
            outcome, self.ledger.finish(turn, position, delay, unreadable, self._counts(turn, outcome)), turn.outbox
        )

    def renew_leases(self) -> None:
        for turn in list(self._running.values()):
            now = time.monotonic()
            if now - turn.renewed > LEASE_SECONDS / 4 and now - turn.began < LONGEST_PASS_SECONDS:
                self.ledger.renew(turn)

    def _attempt(self, turn: Turn) -> Outcome:
        context = {"controller": self.ledger.queue.name, "key": turn.name, "step": turn.position.step}
        with structlog.contextvars.bound_contextvars(**context):
            try:
                outcome = self._reconcile(turn)
            except Exception as error:
                outcome = Retry(error)
            if isinstance(outcome, Retry):
                expected = isinstance(outcome.error, OrchestratorError | Fenced | RedisError)
                log.warning("pass failed", error=str(outcome.error), exc_info=None if expected else outcome.error)
        return outcome

    def _counts(self, turn: Turn, outcome: Outcome) -> list[metrics.Increment]:
        controller = self.ledger.queue.name
        return [
            *metrics.PASSES.count(
                controller=controller, step=turn.position.step, outcome=type(outcome).__name__.lower()
            ),
            *metrics.PASS_SECONDS.observe(time.monotonic() - turn.began, controller=controller),
        ]
