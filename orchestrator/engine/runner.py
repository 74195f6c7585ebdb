"""Runs a pass under its key's lock, and turns its outcome into the next message."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from redis import RedisError

from orchestrator.api.errors import OrchestratorError, Unreadable
from orchestrator.engine import metrics, refusals
from orchestrator.engine.backoff import next_position
from orchestrator.engine.outcomes import Outcome, Poll, Retry
from orchestrator.engine.work_queue import LEASE_SECONDS, Fenced, Message, Primary, ReconcileContext, WorkQueue

# A thread cannot be interrupted. Letting the lease of a pass this old lapse hands its key to another worker.
LONGEST_PASS_SECONDS = 120

log = structlog.get_logger()


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    message: Message | None
    # Seconds until the next pass, if there is to be one.
    delay: float | None


class Runner:
    def __init__(
        self,
        work_queue: WorkQueue,
        reconcile: Callable[[ReconcileContext], Outcome],
        primary_of: Callable[[str], Primary | None] = lambda _: None,
    ) -> None:
        self.work_queue = work_queue
        self._primary_of = primary_of
        self._reconcile = reconcile
        self._running: dict[str, ReconcileContext] = {}

    def run(self, name: str, generation: int) -> Result | None:
        """Returns None for a stale message."""
        context = self.work_queue.begin(name, generation, self._primary_of(name))
        if context is None:
            return None
        self._running[context.token] = context
        try:
            outcome = self._attempt(context)
        finally:
            del self._running[context.token]
        position, delay = next_position(
            outcome, context.position, self.work_queue.spec.backoff, context.waiting_keys, context.now()
        )
        unreadable = str(outcome.error) if isinstance(outcome, Retry) and isinstance(outcome.error, Unreadable) else ""
        counts, is_countdown = self._counts(context, outcome), isinstance(outcome, Poll | Retry)
        return Result(
            outcome, self.work_queue.finish(context, position, delay, unreadable, counts, is_countdown), delay
        )

    def renew_leases(self) -> None:
        for context in list(self._running.values()):
            now = time.monotonic()
            if now - context.renewed > LEASE_SECONDS / 4 and now - context.began < LONGEST_PASS_SECONDS:
                self.work_queue.renew(context)

    def _attempt(self, context: ReconcileContext) -> Outcome:
        fields = {"controller": self.work_queue.spec.name, "key": context.name, "step": context.position.step}
        with structlog.contextvars.bound_contextvars(**fields):
            try:
                outcome = self._reconcile(context)
            except Exception as error:
                outcome = Retry(error)
            if isinstance(outcome, Retry):
                expected = isinstance(outcome.error, OrchestratorError | Fenced | RedisError)
                cause = refusals.describe(outcome.error)
                log.warning("pass failed", error=cause, exc_info=None if expected else outcome.error)
        return outcome

    def _counts(self, context: ReconcileContext, outcome: Outcome) -> list[metrics.Increment]:
        controller = self.work_queue.spec.name
        return [
            *context.counts,
            *metrics.PASSES.count(
                controller=controller, step=context.position.step, outcome=type(outcome).__name__.lower()
            ),
            *metrics.PASS_SECONDS.observe(time.monotonic() - context.began, controller=controller),
        ]
