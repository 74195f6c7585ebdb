"""A node, as the fleet page and `orchestrator nodes` show it."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from orchestrator.api.disruption.rollout import Versions
from orchestrator.api.model import Frozen, Model


class FleetNode(Frozen):
    name: str
    uid: str
    pool: str | None = None
    zone: str | None = None
    provider: str = Field(description="The one that the Node points to. A dry run asks the provider itself.")
    instance_type: str | None = None
    created_at: datetime
    versions: Versions
    drifted: bool = False
    health: Literal["Ready", "NotReady", "Unreachable"]
    problems: list[str] = Field(description="Its other conditions that report a fault.")
    cordoned: bool
    command: str | None = Field(default=None, description="The command that has its lock, or that left it drained.")
    rollout: str | None = Field(default=None, description="The rollout in which its turn is still to come.")
    blockers: list[str] = Field(description="What would stop its replacement. A dry run also checks budgets and room.")
    labels: dict[str, str]

    @property
    def is_healthy(self) -> bool:
        return self.health == "Ready" and not self.problems

    @property
    def condition(self) -> str:
        return ", ".join([self.health, *self.problems, *["cordoned"] * self.cordoned])


class FleetPage(Model):
    items: list[FleetNode]
    next: str | None = Field(default=None, description="Pass it as `after` for the next page. The last has none.")
