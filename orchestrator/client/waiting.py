"""Waiting for a command, a rollout or a freeze, whichever way it is read."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.errors import Unavailable, UnknownCommand
from orchestrator.client.transport import Transport

# Long enough for Redis to restart, or to be emptied and rebuilt, in the middle of a wait.
OUTAGE_SECONDS = 45
# Covers workers that are just starting, or that Redis has forgotten in a restart.
NO_WORKER_SECONDS = 3

State = TypeVar("State")
Work = TypeVar("Work", Status, Rollout)


def changes(
    read: Callable[[], State], timeout: float | None, interval: float, outage: float = OUTAGE_SECONDS
) -> Iterator[State]:
    """Yields what is read at first, and whenever it has changed, until the timeout. Only the first read must work."""
    seen = time.monotonic()
    deadline = seen + (math.inf if timeout is None else timeout)
    yield (state := read())
    while time.monotonic() < deadline:
        time.sleep(interval)
        try:
            current, seen = read(), time.monotonic()
        except (Unavailable, UnknownCommand):
            if time.monotonic() - seen > outage:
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


def verdict(transport: Transport, command_id: str, timeout: float) -> Status:
    return until(
        lambda: transport.get(command_id), lambda each: each.phase is not Phase.PENDING, timeout, transport.poll_seconds
    )


def workers_verdict(transport: Transport, command_id: str, timeout: float) -> Status:
    """Gives up early if no worker is running."""
    status = verdict(transport, command_id, NO_WORKER_SECONDS)
    if status.phase is Phase.PENDING and transport.workers():
        return verdict(transport, command_id, timeout - NO_WORKER_SECONDS)
    return status
