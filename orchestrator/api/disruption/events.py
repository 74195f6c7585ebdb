"""One entry of the event stream."""

from typing import Any, NamedTuple


class Event(NamedTuple):
    # Pass it as `after` to go on from here.
    id: str
    # ready, command, rollout or reset.
    kind: str
    data: dict[str, Any]
