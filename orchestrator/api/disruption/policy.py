"""A NodePolicy: a standing rule that starts rollouts of its own."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, model_validator

from orchestrator.api.disruption.budget import Share
from orchestrator.api.disruption.options import NodeInfoField
from orchestrator.api.disruption.rollout import MAX_ROLLOUT_NODES, ExpectedGate, RolloutTemplate
from orchestrator.api.disruption.schedule import Schedule, TimeZone
from orchestrator.api.durations import Duration
from orchestrator.api.model import Model, Spec
from orchestrator.api.scheduling import LabelKey, SelectorText

EMPTY_RULE = "`when` is empty; give it a rule, or leave it out to take every selected node"


class NodeCondition(Spec):
    type: str = Field(min_length=1, max_length=316)
    status: Literal["True", "False", "Unknown"] = "True"
    held_for: Duration | None = Field(default=None, alias="for", description="How long it must have lasted.")


class Rule(Spec):
    """A node must meet all that is given."""

    conditions: list[NodeCondition] | None = Field(
        default=None, min_length=1, max_length=20, description="It has any of these."
    )
    older_than: Duration | None = None
    drifted: Literal[True] | None = Field(default=None, description="Its provider says that it is out of date.")
    node_info: dict[NodeInfoField, str] | None = Field(
        default=None, min_length=1, description="Globs that it matches, or with a leading `!`, does not."
    )
    annotation: LabelKey | None = Field(default=None, description="It has this one, with any value but `false`.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.document():
            raise ValueError("give conditions, olderThan, drifted, nodeInfo or annotation")
        return self


class PolicySpec(Spec):
    selector: SelectorText = Field(description="The nodes that it looks after.")
    when: Rule | None = None
    schedule: Schedule | None = Field(default=None, description="It acts only at these times.")
    time_zone: TimeZone = Field(default="UTC", description="Of the schedule, and of the day that is capped.")
    max_per_day: int = Field(default=10, ge=1, le=MAX_ROLLOUT_NODES, description="Nodes in any one day.")
    max_matching: Share | None = Field(
        default=None, description="If more match at once, it only warns. Unset, 20% for conditions and otherwise all."
    )
    mode: Literal["enforce", "report"] = "enforce"
    rollout: RolloutTemplate = Field(default_factory=RolloutTemplate)

    @model_validator(mode="before")
    @classmethod
    def _has_no_empty_rule(cls, fields: object) -> object:
        """Taken for one that was left out, it would match every node."""
        if isinstance(fields, dict) and "when" in fields and fields["when"] is None:
            raise ValueError(EMPTY_RULE)
        return fields

    @model_validator(mode="after")
    def _comes_to_an_end(self) -> Self:
        if not self.when and not self.schedule:
            raise ValueError("give `when`, `schedule` or both")
        if self.when and (self.when.older_than or self.when.drifted) and self.rollout.action != "replace":
            raise ValueError("rollout.action: only `replace` cures age and drift")
        return self


class PolicyPhase(StrEnum):
    IDLE = "Idle"
    WAITING = "Waiting"
    ROLLING = "Rolling"
    REPORTING = "Reporting"
    HALTED = "Halted"


class PolicyReason(StrEnum):
    MALFORMED = "Malformed"
    TOO_MANY_MATCH = "TooManyMatch"
    REPLACEMENT_MATCHES = "ReplacementMatches"
    GATE_FAILED = "GateFailed"
    GATE_MISSING = "GateMissing"
    FROZEN = "Frozen"
    OFF_SCHEDULE = "OffSchedule"
    WINDOW_CLOSED = "WindowClosed"
    DAILY_CAP = "DailyCap"
    BACKING_OFF = "BackingOff"


class PolicyRun(Model):
    """One of its rollouts, remembered for as long as it bears on the next."""

    rollout: str
    at: datetime = Field(description="From when it counts against the daily cap.")
    nodes: int = Field(description="How many count against the daily cap.")
    finished_at: datetime | None = None
    # The policy cancelled it for want of work, so its end is no failure.
    is_withdrawn: bool | None = None
    failure: str | None = Field(default=None, description="The reason for which it did not succeed.")
    # A gate found fault with what it had changed, so no other rollout may follow.
    halts: bool | None = None
    gates: list[ExpectedGate] | None = Field(default=None, description="Of the last run: all that have applied.")
    failed: list[str] | None = Field(default=None, description="The UIDs of its failed nodes.")
    blocked: list[str] | None = Field(default=None, description="The UIDs of those that it left, blocked.")
    # When it was done with each node that it added or rebooted.
    renewed: dict[str, datetime] | None = None


class PolicyStatus(Model):
    version: Literal[1] = 1
    phase: PolicyPhase = PolicyPhase.IDLE
    reason: str | None = None
    message: str = ""
    since: datetime | None = Field(default=None, description="When the phase or reason last changed.")
    matching: int = Field(default=0, description="How many nodes meet the rule.")
    nodes: list[str] = Field(default_factory=list, description="The first of them.")
    rollout: str | None = Field(default=None, description="The one that is running, or that halted it.")
    started: int = Field(default=0, description="How many rollouts it has ever started.")
    runs: list[PolicyRun] = Field(default_factory=list)
    relapsed: list[str] | None = Field(default=None, description="New or rebooted nodes that meet the rule again.")
    scheduled_at: datetime | None = Field(default=None, description="The last time of its schedule that it acted on.")
    observed_generation: int | None = None
