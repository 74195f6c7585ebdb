"""Cron schedules in a time zone, and the windows that they open."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field

from orchestrator.api.durations import Duration
from orchestrator.api.model import Spec

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def firings(schedule: str, after: datetime, time_zone: str = "UTC") -> Iterator[datetime]:
    """In UTC. A time of day that the clocks skip fires as they jump, and one that they repeat fires once.

    Raises ValueError for a faulty schedule.
    """
    fields = _SHORTHANDS.get(schedule, schedule).replace("?", "*")
    if len(fields.split()) != 5:
        raise ValueError(f"{schedule!r:.60} is not a cron schedule of five fields, as in '0 2 * * *'")
    try:
        local = CronSim(fields, after.astimezone(ZoneInfo(time_zone)))
    except CronSimError as error:
        raise ValueError(f"{schedule!r:.60} is not a cron schedule: {error}") from None
    # In a repeated hour, the next time on the clock may already be past.
    return (moment for each in local if (moment := each.astimezone(UTC)) > after)


def _fires(schedule: str) -> str:
    if next(firings(schedule.strip(), datetime(2000, 1, 1, tzinfo=UTC)), None) is None:
        raise ValueError(f"{schedule!r:.60} never fires")
    return schedule.strip()


def _is_known(time_zone: str) -> str:
    try:
        ZoneInfo(time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{time_zone!r:.60} is not a time zone, such as Europe/Berlin") from None
    return time_zone


Schedule = Annotated[str, Field(max_length=200), AfterValidator(_fires)]
TimeZone = Annotated[str, Field(max_length=64), AfterValidator(_is_known)]


class Window(Spec):
    """A recurring time for work."""

    schedule: Schedule = Field(description="When it opens, as a cron schedule.")
    duration: Duration = Field(description="How long it stays open, whatever the clocks do meanwhile.")
    time_zone: TimeZone = "UTC"

    def opens_at(self, now: datetime) -> datetime:
        """The opening that `now` lies in, or else the next."""
        return next(firings(self.schedule, now - self.duration, self.time_zone), now + timedelta(days=365))

    def is_open(self, now: datetime) -> bool:
        return self.opens_at(now) <= now

    def closes_at(self, now: datetime) -> datetime | None:
        """Of a window that is open. None if its openings overlap for more than a week from now."""
        closing = now
        for opening in firings(self.schedule, now - self.duration, self.time_zone):
            if opening > closing:
                break
            if (closing := opening + self.duration) > now + self.duration + timedelta(weeks=1):
                return None
        return closing
