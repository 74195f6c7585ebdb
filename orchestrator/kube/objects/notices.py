"""The text of an Event."""

from typing import NamedTuple


class Notice(NamedTuple):
    """What a pure decision wants said about its object."""

    reason: str
    message: str
    warning: bool = False
