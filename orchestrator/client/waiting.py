"""Waiting for a command, a rollout or a freeze, whichever way it is read."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.errors import TooLate, Unavailable, UnknownCommand
from orchestrator.client.transport import Transport

# Long enough for the node of Redis or of an API server to be lost, and for another to take its place.
OUTAGE_SECONDS = 120
PLAN_SECONDS = 45
# Covers workers that are just starting, or that Redis has forgotten in a restart.
NO_WORKER_SECONDS = 3
_ANSWER_POLL_SECONDS = 0.03

State = TypeVar("State")
Work = TypeVar("Work", Status, Rollout)


def changes(read: Callable[[], State], timeout: float | None, interval: float) -> Iterator[State]:
    """Yields what is read at first, and whenever it has changed, until the timeout. Only the first read must work."""
    seen = time.monotonic()
    deadline = seen + (math.inf if timeout is None else timeout)
    yield (state := read())
    while time.monotonic() < deadline:
        time.sleep(interval)
        try:
            current, seen = read(), time.monotonic()
        except (Unavailable, UnknownCommand):
            if time.monotonic() - seen > OUTAGE_SECONDS:
                raise
            continue
        if current != state:
            yield (state := current)


def until(read: Callable[[], State], reached: Callable[[State], bool], timeout: float, interval: float) -> State:
    """At the timeout, returns what was read last."""
    for state in changes(read, timeout, interval):
        if reached(state):
            break
    return state


def to_the_end(title: str, states: Iterator[Work]) -> Iterator[Work]:
    """Raises TimeoutError if the states run out first."""
    for state in states:
        yield state
        if state.phase.is_final:
            return
    raise TimeoutError(f"{title} is still {state.phase}: {state.message}")


def cancelled(ask: Callable[[], None], read: Callable[[], Status], timeout: float, interval: float) -> Status:
    """Asks until a worker has acted, since Redis may lose the request before one sees it. Raises TooLate."""

    def is_settled(status: Status) -> bool:
        return not status.can_be_cancelled

    def ask_and_look() -> Status:
        read()
        ask()
        return until(read, is_settled, min(1, timeout), interval)

    status = until(ask_and_look, is_settled, timeout, interval)
    if status.committed_at and status.phase is not Phase.CANCELLED and is_settled(status):
        raise TooLate(
            f"too late to cancel {status.id}: it is past its commit point, and cannot turn back ({status.phase})"
        )
    return status


def verdict(transport: Transport, command_id: str, timeout: float) -> Status:
    return until(
        lambda: transport.get(command_id), lambda each: each.phase is not Phase.PENDING, timeout, transport.poll_seconds
    )


def workers_answer(transport: Transport, read: Callable[[], State | None]) -> State | None:
    """Gives up early if no worker is running."""
    answer = until(read, bool, NO_WORKER_SECONDS, _ANSWER_POLL_SECONDS)
    if answer is None and transport.workers():
        return until(read, bool, PLAN_SECONDS - NO_WORKER_SECONDS, _ANSWER_POLL_SECONDS)
    return answer


def workers_verdict(transport: Transport, command_id: str, timeout: float) -> Status:
    """Gives up early if no worker is running."""
    status = verdict(transport, command_id, NO_WORKER_SECONDS)
    if status.phase is Phase.PENDING and transport.workers():
        return verdict(transport, command_id, timeout - NO_WORKER_SECONDS)
    return status
