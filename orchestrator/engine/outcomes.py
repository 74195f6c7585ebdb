"""How a pass can end."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Done:
    """Nothing to do until something wakes the key."""


@dataclass(frozen=True)
class Next:
    """Run another pass at once. A reconciler with several tasks may name the one for it."""

    step: str | None = None


@dataclass(frozen=True)
class Wait:
    """Sleep in the work queue until a watch wakes the key, and no later than `until`."""

    until: datetime | None = None


@dataclass(frozen=True)
class Poll:
    """All is well, but no watch may tell when it is ready. Look again after the backoff, and no later than `until`."""

    until: datetime | None = None


@dataclass(frozen=True)
class Retry:
    """The pass failed. Repeat it after the backoff, and no later than `until`. Raising does the same."""

    error: Exception
    until: datetime | None = None
    # Seconds, for a controller that limits the rate of its retries.
    not_within: float = 0


Outcome = Done | Next | Wait | Poll | Retry


class Throttled(Exception):
    """A server asked for a pause, which no backoff or deadline shortens."""

    retry_after: float = 1
