"""The time that passes and clients take from Redis, as a test can move it."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.engine import store


class Clock:
    """Only this process sees it move. Leases, other processes and the cluster's own timestamps keep real time."""

    def __init__(self, monkeypatch: pytest.MonkeyPatch) -> None:
        self._ahead = timedelta()
        self._stopped_at: datetime | None = None
        real = store.from_milliseconds
        monkeypatch.setattr(
            store, "from_milliseconds", lambda reading: (self._stopped_at or real(reading)) + self._ahead
        )

    def advance(self, **by: float) -> None:
        self._ahead += timedelta(**by)

    def stop(self) -> None:
        """From now on each pass begins at the same moment, but for `advance`, so no short limit runs out by itself."""
        self._stopped_at = datetime.now(UTC)

    def resume(self) -> None:
        """It catches up with the time for which it stood."""
        self._stopped_at = None
