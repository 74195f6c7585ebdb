"""A line of what `orchestrator doctor` prints."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    result: Literal["ok", "warn", "fail", "unreachable"]
    check: str
    detail: str
