"""Windows and schedules, across changes of the clocks."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InvalidInput
from orchestrator.api.disruption.schedule import Window, firings

ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Asia/Kolkata"]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("day", "opens"),
    [
        ("2027-03-27", "01:30"),
        # There is no 02:30 in Berlin that night, so it opens as the clocks jump.
        ("2027-03-28", "01:00"),
        ("2027-03-29", "00:30"),
        # There are two, and it opens at the first.
        ("2027-10-31", "00:30"),
        ("2027-11-01", "01:30"),
    ],
)
def test_window_follows_the_clock_and_always_lasts_its_duration(day, opens):
    window, opening = Window(schedule="30 2 * * *", duration="30m", time_zone="Europe/Berlin"), utc(f"{day}T{opens}")

    open_minutes = [at for minute in range(300) if window.is_open(at := utc(day) + timedelta(minutes=minute))]

    assert open_minutes == [opening + timedelta(minutes=minute) for minute in range(30)]
    assert (window.opens_at(utc(day)), window.closes_at(opening)) == (opening, opening + timedelta(minutes=30))


@given(st.sampled_from(ZONES), st.integers(0, 23), st.sampled_from([0, 15, 30]))
def test_daily_schedule_fires_once_on_each_day_of_a_year(zone, hour, minute):
    start = datetime(2027, 1, 1, tzinfo=ZoneInfo(zone)) - timedelta(seconds=1)

    times = [at for at, _ in zip(firings(f"{minute} {hour} * * *", start, zone), range(365), strict=False)]

    assert len({at.astimezone(ZoneInfo(zone)).date() for at in times}) == 365
    assert times[-1].astimezone(ZoneInfo(zone)).year == 2027


def test_openings_that_overlap_close_with_the_last_of_them_or_never():
    now = utc("2027-01-04T02:10")

    assert Window(schedule="0 2,3 * * *", duration="90m").closes_at(now) == utc("2027-01-04T04:30")
    assert Window(schedule="@hourly", duration="1h").closes_at(now) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"schedule": "0 2 * *"}, "five fields"),
        ({"schedule": "0 25 * * *"}, "not a cron schedule"),
        ({"schedule": "0 0 30 2 *"}, "schedule"),
        ({"timeZone": "Berlin"}, "not a time zone"),
        ({"timeZone": "../../etc/passwd"}, "not a time zone"),
    ],
)
def test_faulty_window_names_the_cause(fields, words):
    with pytest.raises(InvalidInput, match=words):
        Window.parse({"schedule": "0 2 * * *", "duration": "1h", **fields})
