"""A rollout: many nodes, retired a few at a time by one command each."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field, field_validator, model_validator

from orchestrator.api.disruption.command import LAUNCH_FIELDS, Command, is_command_id
from orchestrator.api.disruption.options import Options, Selector, Word
from orchestrator.api.disruption.plan import Plan
from orchestrator.api.durations import Duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model

# The status lists every node, and must fit in one object.
MAX_ROLLOUT_NODES = 2000

Change = Literal["pause", "resume", "cancel"]


class CommandTemplate(Options):
    model_config = ConfigDict(extra="forbid")


class RolloutSpec(Model):
    """Which nodes to retire, and at what pace."""

    model_config = ConfigDict(extra="forbid")

    selector: Selector | None = Field(default=None, description="Nodes with these labels.")
    node_pool: Word | None = Field(default=None, description="Nodes of this NodePool.")
    older_than: Duration | None = Field(default=None, description="Nodes at least this old.")
    action: Literal["replace", "drain"] = "replace"
    max_parallel: int = Field(default=1, ge=1, le=500, description="Nodes at a time.")
    max_failures: int = Field(default=0, ge=0, le=1_000_000, description="Failed nodes to put up with.")
    group_by: str | None = Field(default=None, description="A label; one of its values is worked on at a time.")
    settle: Duration | None = Field(default=None, description="A pause after each node's workloads are Ready.")
    until: AwareDatetime | None = Field(default=None, description="No node is begun after this time.")
    paused: bool = False
    cancelled: bool = False
    command: CommandTemplate = Field(default_factory=CommandTemplate, description="Fields for each node's command.")

    def command_for(self, rollout: str, node: str, replacement: str | None = None) -> Command:
        fields = {**self.command.document(), "candidates": [node], "rollout": rollout}
        if self.action == "drain":
            # There is no new node to hold to `expect`; the rollout checks the old one after its reboot.
            return Command.parse({**fields, "action": "drain", "expect": None})
        if replacement:
            return Command.parse({**fields, "replacements": [replacement], **dict.fromkeys(LAUNCH_FIELDS)})
        return Command.parse({**fields, "launch": self.command.wait_for_new_nodes is None})

    @property
    def waives_checks(self) -> bool:
        return self.command_for("any", "any").waives_checks

    @model_validator(mode="after")
    def _can_be_carried_out(self) -> Self:
        if not (self.selector or self.node_pool or self.older_than):
            raise ValueError("choose nodes by selector, NodePool or age")
        try:
            self.command_for("any", "any")
        except InvalidInput as error:
            raise ValueError(str(error)) from None
        return self


class RolloutPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    PAUSED = "Paused"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    REFUSED = "Refused"

    @property
    def is_final(self) -> bool:
        return self in (RolloutPhase.SUCCEEDED, RolloutPhase.FAILED, RolloutPhase.CANCELLED, RolloutPhase.REFUSED)


class StopCause(StrEnum):
    """Why a rollout begins no more nodes. A status holds it as plain text, and shows it as its reason too."""

    CANCELLED = "Cancelled"
    NODE_FAILED = "NodeFailed"
    OUT_OF_TIME = "OutOfTime"

    @classmethod
    def stored_in(cls, status: Mapping[str, object]) -> str | None:
        """The first release stored it only as the reason, and drops the field when it writes."""
        stored = status.get("stopping") or next((each for each in cls if each == status.get("reason")), None)
        return str(stored) if stored else None


class Stage(StrEnum):
    QUEUED = "Queued"
    ACTIVE = "Active"
    DRAINED = "Drained"
    SETTLING = "Settling"
    DONE = "Done"
    FAILED = "Failed"

    @property
    def holds_slot(self) -> bool:
        return self in (Stage.ACTIVE, Stage.DRAINED, Stage.SETTLING)


class RolloutNode(Model):
    name: str
    uid: str
    group: str | None = None
    node_pool: str | None = None
    stage: Stage = Stage.QUEUED
    message: str | None = None
    # Its latest command, and how many it has had.
    command: str | None = None
    attempts: int = 0
    # One that an earlier command launched, and that stayed because pods had landed on it.
    replacement: str | None = None
    boot_id: str | None = None
    blocked_at: datetime | None = None
    retired_at: datetime | None = None
    settled_at: datetime | None = None


class RolloutStatus(Model):
    version: Literal[1] = 1
    phase: RolloutPhase = RolloutPhase.RUNNING
    reason: str | None = None
    stopping: str | None = Field(default=None, description="Why it begins no more nodes.")
    message: str = ""
    progress: str = "0/0"
    nodes: list[RolloutNode] = Field(default_factory=list)
    started_at: datetime
    finished_at: datetime | None = None

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if not self.phase.is_final:
            self.stopping = StopCause.stored_in({"stopping": self.stopping, "reason": self.reason})
        return self

    def at(self, *stages: Stage) -> list[RolloutNode]:
        return [node for node in self.nodes if node.stage in stages]


class Rollout(RolloutStatus):
    """A rollout as callers see it: its name, its status, and beside these the fields of its spec."""

    model_config = ConfigDict(extra="allow")

    name: str
    requested_by: str | None = None
    via: str | None = None


class RolloutRequest(RolloutSpec):
    """A rollout to begin."""

    name: str | None = Field(default=None, description="Made from the time if left out.")

    @field_validator("name")
    @classmethod
    def _can_name_a_record(cls, value: str | None) -> str | None:
        if value is not None and not is_command_id(value):
            raise ValueError(f"{value!r:.70} must be at most 63 lower-case letters, digits, '-' and '.'")
        return value


class RolloutPlan(Model):
    nodes: list[str]
    plan: Plan | None = None
