"""Everything that is in flight, as `orchestrator status` shows it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from orchestrator.api.disruption.freeze import Freeze
from orchestrator.api.model import Model


class Work(Model):
    kind: Literal["command", "rollout", "policy"]
    name: str
    part_of: str | None = Field(default=None, description="The rollout that a command belongs to.")
    phase: str
    waits_for: str
    since: datetime
    remedy: str | None = Field(default=None, description="A command by which a person could unblock it.")


class InFlight(Model):
    freeze: Freeze | None = None
    items: list[Work]
    incomplete: str | None = Field(default=None, description="Why commands that are not admitted yet may be missing.")
