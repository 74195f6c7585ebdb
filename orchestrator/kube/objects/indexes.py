"""Finding objects by something other than their names."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import orjson

OWNER = "owner"
# The index, and its one value, by which a watch that has it offers all its objects.
ALL = "all"

Object = TypeVar("Object")


def everything(_: object) -> list[str]:
    """The function of the index ALL."""
    return [ALL]


def each_to(keys: Callable[[Object], Iterable[str]]) -> Callable[[Sequence[Object], object], Iterable[str]]:
    """A watch's `keys`, for objects that name their keys themselves."""
    return lambda changed, _: (key for obj in changed for key in keys(obj))


def index_member(index: str, value: str, name: str) -> str:
    # JSON escapes a NUL in the value, so that no value can pose as a prefix of another.
    return f"{index}\0{orjson.dumps(value).decode()}\0{name}"
