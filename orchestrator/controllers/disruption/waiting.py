"""The one way to say "not yet". Whatever can say it returns None once there is nothing to wait for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from orchestrator.api.disruption.status import NodeResult
from orchestrator.api.wording import and_more
from orchestrator.controllers.disruption.errors import TerminalError


@dataclass(frozen=True)
class NotYet:
    message: str
    # For what no watch tells of.
    look_by: datetime | None = None
    # A command by which a person could end the wait.
    remedy: str | None = None
    # What the command fails with if its time runs out, where a plain timeout would say too little.
    failure: TerminalError | None = None
    # If there are any, they and `look_by` tell of all that could end the wait, so nothing is polled.
    topics: Collection[str] = ()


def describe(nodes: Sequence[NodeResult]) -> str:
    return f"{nodes[0].name} {nodes[0].message or 'is ' + nodes[0].state}{and_more(len(nodes))}"
