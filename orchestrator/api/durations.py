"""Durations as Kubernetes users write them: `90s`, `10m`, `1h30m`."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
_LONGEST = timedelta(days=365)


def parse_duration(value: object) -> timedelta:
    """Raises ValueError unless the value is a positive duration with units."""
    if isinstance(value, timedelta):
        milliseconds = value.total_seconds() * 1000
    elif isinstance(value, str) and re.fullmatch(f"(?:{_PART}){{1,5}}", value.strip()):
        milliseconds = sum(float(number) * _MILLISECONDS[unit] for number, unit in re.findall(_PART, value))
    else:
        raise ValueError(f"{value!r:.40} is not a duration; write a number with a unit, as in 90s, 10m or 1h30m")
    if not 1 <= milliseconds <= _LONGEST.total_seconds() * 1000:
        raise ValueError(f"{value} is out of range; a duration is above zero and at most {_LONGEST.days}d")
    return timedelta(milliseconds=round(milliseconds))


def format_duration(duration: timedelta) -> str:
    left = round(duration.total_seconds() * 1000)
    text = ""
    for unit in ("h", "m", "s", "ms"):
        count, left = divmod(left, _MILLISECONDS[unit])
        text += f"{count}{unit}" if count else ""
    return text or "0s"


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string"}),
]
