"""A rollout: many nodes, retired a few at a time by one command each."""

import base64
import secrets
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import AwareDatetime, ConfigDict, Field, WithJsonSchema, field_validator, model_validator
from pydantic.alias_generators import to_camel

from orchestrator.api.disruption.account import Entry
from orchestrator.api.disruption.command import LAUNCH_FIELDS, Command, NodeReference, is_command_id
from orchestrator.api.disruption.conditions import Observed, conditions_of
from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.options import GateNames, Options, Selector, Word
from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.schedule import Window
from orchestrator.api.durations import Duration
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model
from orchestrator.api.scheduling import LabelSelector

# As many as a cluster may have.
MAX_ROLLOUT_NODES = 5000
# The status must fit in one object, beside a spec that may list the nodes too. Past these sizes a list is compressed.
_LARGEST_PLAIN_BYTES = {"nodes": 600_000, "account": 50_000}
_PACKED = {"nodes": "packedNodes", "account": "packedAccount"}
_LARGEST_UNPACKED_BYTES = 32 * 2**20

Change = Literal["pause", "resume", "cancel"]


class CommandTemplate(Options):
    model_config = ConfigDict(extra="forbid")


class RolloutTemplate(Model):
    """What a rollout does with its nodes, and at what pace."""

    model_config = ConfigDict(extra="forbid")

    action: Literal["replace", "drain", "reboot"] = "replace"
    max_parallel: int = Field(default=1, ge=1, le=500, description="Nodes at a time.")
    max_failures: int = Field(default=0, ge=0, le=1_000_000, description="Failed nodes to put up with.")
    group_by: str | None = Field(default=None, description="A label; one of its values is worked on at a time.")
    settle: Duration | None = Field(default=None, description="A pause after each node's workloads are Ready.")
    canary: int | None = Field(default=None, ge=1, le=500, description="Nodes that must succeed before any other.")
    soak: Duration | None = Field(default=None, description="A pause after those, in which gates are watched.")
    window: Window | None = Field(default=None, description="Nodes begin and commit only while this is open.")
    gates: GateNames | None = Field(default=None, description="Gates that it, or each of its commands, must pass.")
    command: CommandTemplate = Field(default_factory=CommandTemplate, description="Fields for each node's command.")

    @property
    def gate_names(self) -> list[str]:
        return list(dict.fromkeys([*(self.gates or []), *(self.command.gate_names or [])]))

    @property
    def canaries(self) -> int:
        return self.canary or int(self.soak is not None)

    def command_for(
        self, rollout: str, node: str, kept_claim: str | None = None, kept_nodes: Sequence[str] = ()
    ) -> Command:
        """What an earlier command for the node has left running takes the place of a new machine."""
        fields = {**self.command.document(), "gates": self.gate_names or None, "candidates": [node], "rollout": rollout}
        if self.action == "drain":
            # There is no new node to hold to `expect`; the rollout checks the old one after its reboot.
            return Command.parse({**fields, "action": "drain", "expect": None})
        if self.action == "reboot":
            return Command.parse({**fields, "action": "reboot"})
        if kept_claim or kept_nodes:
            kept = {"replacements": [kept_claim]} if kept_claim else {"waitForNodes": list(kept_nodes)}
            return Command.parse({**fields, **kept, **dict.fromkeys([*LAUNCH_FIELDS, "waitForNewNodes"])})
        return Command.parse({**fields, "launch": self.command.wait_for_new_nodes is None})

    @property
    def waives_checks(self) -> bool:
        return self.command_for("any", "any").waives_checks

    @model_validator(mode="after")
    def _makes_sound_commands(self) -> Self:
        try:
            self.command_for("any", "any")
        except InvalidInput as error:
            raise ValueError(str(error)) from None
        return self


class RolloutSpec(RolloutTemplate):
    """Which nodes to retire, and at what pace."""

    selector: Selector | None = Field(default=None, description="Nodes with these labels.")
    node_pool: Word | None = Field(default=None, description="Nodes of this NodePool.")
    older_than: Duration | None = Field(default=None, description="Nodes at least this old.")
    nodes: list[NodeReference] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_ROLLOUT_NODES,
        description="These Nodes, each as NAME, or as NAME@UID to leave a namesake alone.",
    )
    allow_empty: bool | None = Field(default=None, description="If no node matches, succeed and do not refuse.")
    until: AwareDatetime | None = Field(default=None, description="No node is begun after this time.")
    paused: bool = False
    cancelled: bool = False

    @model_validator(mode="after")
    def _chooses_nodes(self) -> Self:
        if not (self.selector or self.node_pool or self.older_than or self.nodes):
            raise ValueError("choose nodes by name, selector, NodePool or age")
        return self


# What each field of a spec is called in a `Rollout`. The status has `gates` and `nodes` too.
SHOWN_AS = {name: to_camel(name) for name in RolloutSpec.model_fields} | {
    "gates": "requestedGates",
    "nodes": "requestedNodes",
}


def pinned(name: str, uid: str) -> str:
    """An entry of a spec's `nodes` that no namesake can answer to."""
    return f"{name}@{uid}"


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
    GATE_FAILED = "GateFailed"
    OUT_OF_TIME = "OutOfTime"

    @classmethod
    def stored_in(cls, status: Mapping[str, object]) -> str | None:
        """The first release stored it only as the reason."""
        stored = status.get("stopping") or next((each for each in cls if each == status.get("reason")), None)
        return str(stored) if stored else None


class Hold(StrEnum):
    """What keeps an unfinished rollout from beginning its next node, other than the nodes themselves."""

    FROZEN = "Frozen"
    PAUSED = "Paused"
    WINDOW_CLOSED = "WindowClosed"
    GATES = "Gates"
    SOAK = "Soak"
    UNGUARDED = "Unguarded"


class Stage(StrEnum):
    QUEUED = "Queued"
    ACTIVE = "Active"
    DRAINED = "Drained"
    SETTLING = "Settling"
    DONE = "Done"
    FAILED = "Failed"
    SKIPPED = "Skipped"

    @property
    def holds_slot(self) -> bool:
        return self in (Stage.ACTIVE, Stage.DRAINED, Stage.SETTLING)

    @property
    def is_final(self) -> bool:
        return self in (Stage.DONE, Stage.FAILED, Stage.SKIPPED)


class Versions(Model):
    kubelet: str | None = None
    kernel: str | None = None
    os_image: str | None = None

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.kubelet, self.kernel, self.os_image]))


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
    # A NodeClaim that an earlier command launched, and that stayed because pods had landed on it.
    replacement: str | None = None
    # Likewise for the machines of other providers, each as NAME@UID of its Node.
    kept_nodes: list[str] | None = None
    boot_id: str | None = None
    # The gates that must test it after a reboot by somebody's own tool, and the command that runs them.
    release_gates: list[str] | None = None
    release: str | None = None
    blocked_at: datetime | None = None
    # A digest of the PodDisruptionBudgets that must be asked to let its pods go, and of those that did not.
    question: str | None = None
    unanswered: str | None = None
    # UIDs of the pods whose eviction its last command was denied to the end.
    denied: list[str] | None = None
    retired_at: datetime | None = None
    ready_at: datetime | None = None
    settled_at: datetime | None = None
    reason: str | None = Field(default=None, description="Why its command failed.")
    remedy: str | None = Field(default=None, description="A command by which a person could unblock it.")
    is_canary: bool | None = None
    # Its failure stops the rollout, whatever `maxFailures` says.
    is_fatal: bool | None = None
    # The cluster has refused the taint for queued nodes.
    is_untainted: bool | None = None
    started_at: datetime | None = None
    committed_at: datetime | None = None
    finished_at: datetime | None = None
    new_nodes: list[str] | None = None
    before: Versions | None = None
    after: Versions | None = None
    # From its commands, whose own records do not last.
    approvals: list[GateResult] | None = None
    overridden: list[str] | None = None

    @property
    def spares(self) -> list[str]:
        """The names of the machines that an earlier command has left for it."""
        return [self.replacement] if self.replacement else [each.partition("@")[0] for each in self.kept_nodes or []]


class ExpectedGate(Model):
    """A Gate as it was when it was found to apply."""

    name: str
    at: str
    kind: str
    selector: LabelSelector | None = Field(default=None, description="Unset if the rollout names the gate.")


class RolloutChange(Model):
    at: datetime
    change: Literal["paused", "resumed", "cancelled", "edited"]
    by: str | None = None


class RolloutStatus(Observed):
    # The CRD lists no versions, or it would refuse what a later release writes before that has been installed.
    version: Annotated[Literal[1, 2, 3], WithJsonSchema({"type": "integer"})] = 3
    phase: RolloutPhase = RolloutPhase.RUNNING
    reason: str | None = None
    stopping: str | None = Field(default=None, description="Why it begins no more nodes.")
    message: str = ""
    progress: str = "0/0"
    nodes: list[RolloutNode] = Field(default_factory=list)
    started_at: datetime
    finished_at: datetime | None = None
    gates: list[GateResult] | None = Field(default=None, description="Its own. Each command has the others.")
    expected_gates: list[ExpectedGate] | None = Field(default=None, description="No node is begun without these.")
    hold: str | None = Field(default=None, description="What keeps it from beginning the next node.")
    since: datetime | None = Field(default=None, description="When it last got any further, or its hold changed.")
    soak_started_at: datetime | None = Field(default=None, description="It moves on by any time that went unwatched.")
    watched_at: datetime | None = Field(default=None, description="About when the soak's gates last passed.")
    soaked_at: datetime | None = None
    time_left: Duration | None = Field(default=None, description="An estimate, without closed windows and pauses.")
    estimated_at: datetime | None = Field(default=None, description="When `timeLeft` was worked out.")
    account: list[Entry] | None = Field(default=None, description="What its finished commands cost each workload.")
    is_account_partial: bool | None = Field(default=None, description="A release that kept none began some nodes.")
    history: list[RolloutChange] | None = Field(default=None, description="Who changed its spec.")
    remedy: str | None = Field(default=None, description="A command by which a person could unblock it.")

    @model_validator(mode="before")
    @classmethod
    def _unpack(cls, fields: Any) -> Any:
        for name, packed in _PACKED.items():
            if isinstance(fields, dict) and packed in fields:
                try:
                    text = zlib.decompressobj().decompress(base64.b64decode(fields[packed]), _LARGEST_UNPACKED_BYTES)
                except (zlib.error, TypeError) as error:
                    raise ValueError(f"{packed}: {error}") from None
                fields = {**{each: fields[each] for each in fields.keys() - {packed}}, name: orjson.loads(text)}
        return fields

    def stored(self) -> dict[str, Any]:
        """As the object's `status`. A long list is compressed."""
        ending = (self.reason or self.phase, self.message, self.started_at, self.finished_at)
        self.conditions = conditions_of(self.phase, *ending, self.observed_generation)
        fields = self.document()
        for name, packed in _PACKED.items():
            if len(text := orjson.dumps(fields.get(name))) > _LARGEST_PLAIN_BYTES[name]:
                del fields[name]
                fields[packed] = base64.b64encode(zlib.compress(text)).decode()
        return fields

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        if not self.phase.is_final:
            self.stopping = StopCause.stored_in({"stopping": self.stopping, "reason": self.reason})
        return self

    @property
    def working(self) -> list[RolloutNode]:
        return [node for node in self.nodes if node.stage.holds_slot]

    def at(self, *stages: Stage) -> list[RolloutNode]:
        return [node for node in self.nodes if node.stage in stages]


class Rollout(RolloutStatus):
    """A rollout as callers see it: its name, its status, and beside these the fields of its spec."""

    model_config = ConfigDict(extra="allow")

    name: str
    requested_by: str | None = None
    via: str | None = None

    @property
    def spec(self) -> RolloutSpec:
        """Raises InvalidInput if the rollout was refused for its spec."""
        fields = self.model_extra or {}
        return RolloutSpec.parse(
            {name: fields[shown] for name, shown in SHOWN_AS.items() if fields.get(shown) is not None}
        )


class RolloutRequest(RolloutSpec):
    """A rollout to begin."""

    name: str | None = Field(default=None, description="Made from the time if left out.")

    def name_or_new(self) -> str:
        return self.name or f"rollout-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"

    @field_validator("name")
    @classmethod
    def _can_name_a_record(cls, value: str | None) -> str | None:
        if value is not None and not is_command_id(value):
            raise ValueError(f"{value!r:.70} must be at most 63 lower-case letters, digits, '-' and '.'")
        return value


class RolloutEdit(Model):
    """What can be changed while a rollout runs. A field that is left out stays, and one that is null is removed."""

    model_config = ConfigDict(extra="forbid")

    max_parallel: int | None = Field(default=None, ge=1, le=500)
    max_failures: int | None = Field(default=None, ge=0, le=1_000_000)
    settle: Duration | None = None
    canary: int | None = Field(default=None, ge=1, le=500)
    soak: Duration | None = None
    window: Window | None = None
    until: AwareDatetime | None = None

    def patch(self) -> dict[str, Any]:
        """A merge patch, which replaces the whole window."""
        return self.model_dump(mode="json", include=self.model_fields_set)

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give at least one field to change, such as maxParallel")
        return self


class RolloutPlan(Model):
    nodes: list[str]
    plan: Plan | None = None
