"""Durations as Kubernetes users write them: `90s`, `10m`, `1h30m`."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
_LONGEST = timedelta(days=365)
_GO_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_GO_PART = "([0-9]+(?:\\.[0-9]*)?|\\.[0-9]+)(ns|[u\u00b5\u03bc]s|ms|s|m|h)"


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


def parse_go_duration(text: str) -> timedelta:
    """As upstream's objects have them: with `0`, a sign and `ns`, and without days. Raises ValueError."""
    if len(text) > 100 or not re.fullmatch(f"[-+]?(0|({_GO_PART})+)", text):
        raise ValueError(f"{text!r:.40} is not a duration; write a number with a unit, as in 300ms, 1.5h or 2h45m")
    seconds = sum(float(number) * _GO_SECONDS[unit] for number, unit in re.findall(_GO_PART, text))
    if seconds >= 2**63 / 1e9:
        raise ValueError(f"{text:.40} is out of range")
    return timedelta(seconds=-seconds if text.startswith("-") else seconds)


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
    WithJsonSchema({"type": "string", "pattern": rf"^\s*({_PART})+\s*$"}),
]
