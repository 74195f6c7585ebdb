"""A token bucket for each caller. Each server counts by itself, so this works while Redis is away."""

import math
import time
from collections.abc import Callable

_BURST_SECONDS = 10
_MAX_CALLERS = 10_000


class RateLimit:
    """Only the event loop's thread uses it."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second, self._clock = per_second, clock
        # When each caller's bucket will be full again, least recently seen first.
        self._full_at: dict[str, float] = {}

    def take(self, caller: str) -> int:
        """Returns 0, or else refuses the request and returns how many seconds to wait."""
        if not self.per_second:
            return 0
        now = self._clock()
        full_at = max(now, self._full_at.get(caller, now)) + 1 / self.per_second
        if (excess := round(full_at - now - _BURST_SECONDS, 6)) > 0:
            return math.ceil(excess)
        self._full_at.pop(caller, None)
        self._full_at[caller] = full_at
        if len(self._full_at) > _MAX_CALLERS:
            del self._full_at[next(iter(self._full_at))]
        return 0
