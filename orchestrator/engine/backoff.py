"""How long a key waits for its next pass. Each controller's `QueueSpec` has its own `Backoff`."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.engine.outcomes import Done, Next, Outcome, Poll, Retry, Throttled, Wait

# With up to this many keys waiting, the cap on a backoff is as given.
MANY_KEYS = 300


@dataclass(frozen=True)
class Backoff:
    """Doubles from `first` up to `cap`, in seconds."""

    first: float
    cap: float

    def delay(self, attempts: int, waiting_keys: int = 0) -> float:
        """Past MANY_KEYS waiting keys the cap grows with them, so that polling keeps to a constant rate."""
        return min(self.first * 2.0 ** min(attempts, 40), self.cap * max(1, waiting_keys / MANY_KEYS))


@dataclass(frozen=True)
class Position:
    """A key's next step, and the counts that its backoff grows with."""

    step: str
    waits: int = 0
    failures: int = 0


def next_position(
    outcome: Outcome, position: Position, backoff: Backoff, waiting_keys: int, now: datetime
) -> tuple[Position, float | None]:
    """The key's next position, and the seconds until its next pass, if it has one."""
    match outcome:
        case Done():
            return Position(position.step), None
        case Next(step):
            return Position(step or position.step), 0
        case Wait(until):
            sleep = max(0, (until - now).total_seconds()) if until else None
            return Position(position.step, waits=position.waits + 1), sleep
        case Poll(until):
            delay = backoff.delay(position.waits, waiting_keys)
            # A deadline that passed during this pass has not been judged yet, so look again at once.
            if until:
                delay = min(delay, max(0, (until - now).total_seconds()))
            return Position(position.step, waits=position.waits + 1), delay
        case Retry(error, until, not_within):
            delay = max(backoff.delay(position.failures), not_within)
            if until and until > now:
                delay = min(delay, (until - now).total_seconds())
            if isinstance(error, Throttled):
                delay = max(delay, error.retry_after)
            return Position(position.step, position.waits, position.failures + 1), delay
