"""Cron schedules in a time zone, and the windows that they open."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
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


def _field_pattern(numbers: str, names: str = "", whole_terms: str = "") -> str:
    words = names.split()
    # A range of names must run forwards. One of numbers has a rule of its own.
    named = [f"{word}(-({'|'.join(words[index:])}|{numbers}))?" for index, word in enumerate(words)]
    numbered = f"({numbers})(-({'|'.join([numbers, *words])}))?"
    term = f"({'|'.join(['[*?]', numbered, *named])})(/0*[1-9][0-9]*)?" + (f"|{whole_terms}" if whole_terms else "")
    return f"({term})(,({term}))*"


_WEEKDAYS = "SUN MON TUE WED THU FRI SAT"
_FIELDS = (
    _field_pattern("0*[1-5]?[0-9]"),
    _field_pattern("0*(1?[0-9]|2[0-3])"),
    _field_pattern("0*([1-9]|[12][0-9]|3[01])", whole_terms="LW?(/0*[1-9][0-9]*)?"),
    _field_pattern("0*([1-9]|1[0-2])", "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"),
    _field_pattern("0*[0-7]", _WEEKDAYS, f"0*[0-7]L|(0*[0-7]|{_WEEKDAYS.replace(' ', '|')})#0*[1-5]"),
)
_CRON = r"^\s*(" + "|".join(_SHORTHANDS) + "|(?i:" + r"\s+".join(_FIELDS) + r"))\s*$"
_NO_SUCH_DAY = r"(?i)^\s*\S+\s+\S+\s+(30\s+(0*2|FEB)|31\s+(0*[2469]|11|FEB|APR|JUN|SEP|NOV))\s+[*?]\s*$"
_RANGES_RUN_FORWARDS = (
    "self.findAll('[0-9]+-[0-9]+', 100).all(each, int(each.split('-')[0]) <= int(each.split('-')[1]))"
)
# Asking for the hour in a zone that does not exist is an error. CEL also takes offsets and `Local`, and we do not.
_ZONE_EXISTS = "self.matches('^[A-Za-z][^:]*$') && self != 'Local' && timestamp(0).getHours(self) >= 0"


def refused_at_apply(*rules: tuple[str, str]) -> dict[str, Any]:
    """For the CRDs. They accept all that the validators here do, and refuse nearly all else."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules]}


_SCHEDULE_RULES = refused_at_apply(
    (f"self.matches(r'{_CRON}')", "it is not a cron schedule of five fields, as in '0 2 * * *'"),
    (_RANGES_RUN_FORWARDS, "a range in a cron schedule must run forwards"),
    (f"!self.matches(r'{_NO_SUCH_DAY}')", "that month has no such day"),
)
_ZONE_RULES = refused_at_apply((_ZONE_EXISTS, "it is not a time zone, such as Europe/Berlin"))

Schedule = Annotated[str, Field(max_length=200, json_schema_extra=_SCHEDULE_RULES), AfterValidator(_fires)]
TimeZone = Annotated[str, Field(max_length=64, json_schema_extra=_ZONE_RULES), AfterValidator(_is_known)]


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
