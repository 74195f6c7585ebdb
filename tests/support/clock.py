"""The time that passes and clients take from Redis, as a test can move it."""

from datetime import UTC, datetime, timedelta

from orchestrator.engine import store


class Clock:
    """Only this process sees it move. Leases, other processes and the cluster's own timestamps keep real time."""

    def __init__(self, monkeypatch):
        self._ahead, self._stopped_at = timedelta(), None
        real = store.from_milliseconds
        monkeypatch.setattr(
            store, "from_milliseconds", lambda reading: (self._stopped_at or real(reading)) + self._ahead
        )

    def advance(self, **by):
        self._ahead += timedelta(**by)

    def stop(self):
        """From now on each pass begins at the same moment, but for `advance`, so no short limit runs out by itself."""
        self._stopped_at = datetime.now(UTC)

    def resume(self):
        """It catches up with the time for which it stood."""
        self._stopped_at = None
