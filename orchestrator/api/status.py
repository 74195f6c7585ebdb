"""Where a command stands."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import Field

from orchestrator.api.command import CommandFields
from orchestrator.api.model import Model

Role = Literal["candidate", "replacement"]


class Phase(StrEnum):
    PENDING = "Pending"
    WAITING = "Waiting"
    TERMINATING = "Terminating"
    ROLLING_BACK = "RollingBack"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"
    REFUSED = "Refused"

    @property
    def is_final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED, Phase.REFUSED)


class Reason(StrEnum):
    """Stable codes. A status holds them as plain text, so that an older client can read newer ones."""

    SUBMITTED = "Submitted"
    ADMITTED = "Admitted"
    WAITING_FOR_REPLACEMENTS = "WaitingForReplacements"
    COMMITTED = "Committed"
    COMPLETED = "Completed"
    CANCELLED = "Cancelled"
    MALFORMED = "Malformed"
    EXPIRED = "Expired"
    UNKNOWN_NODE = "UnknownNode"
    AMBIGUOUS_NODE = "AmbiguousNode"
    CONFLICT = "Conflict"
    CANDIDATE_BUSY = "CandidateBusy"
    CANNOT_LAUNCH = "CannotLaunch"
    UNSUPPORTED = "Unsupported"
    REPLACEMENT_LOST = "ReplacementLost"
    TIMEOUT = "Timeout"
    STUCK_AFTER_COMMIT = "StuckAfterCommit"


class NodeState(StrEnum):
    PENDING = "Pending"
    TAINTED = "Tainted"
    DELETING = "Deleting"
    GONE = "Gone"
    RESTORED = "Restored"
    LAUNCHING = "Launching"
    READY = "Ready"
    LOST = "Lost"
    REMOVED = "Removed"
    KEPT = "Kept"


class NodeResult(Model):
    """One machine in a command: a Node, its NodeClaim, or both."""

    role: Role
    name: str
    state: str = NodeState.PENDING
    message: str | None = None
    node: str | None = None
    node_uid: str | None = None
    node_claim: str | None = None
    node_claim_uid: str | None = None
    provider_id: str | None = None
    node_pool: str | None = None
    capacity_type: str | None = None
    # Set only on a replacement that this command builds: the name of the candidate it stands in for.
    replaces: str | None = None
    launched_at: datetime | None = None
    startup_seconds: float | None = None
    deleted_at: datetime | None = None


class HistoryEntry(Model):
    at: datetime
    phase: Phase
    reason: str
    message: str


class Progress(Model):
    """What has happened to a command. This is the `status` of its Disruption record."""

    phase: Phase = Phase.PENDING
    reason: str = Reason.SUBMITTED
    message: str = "waiting for a worker to admit it"
    nodes: list[NodeResult] = Field(default_factory=list)
    history: list[HistoryEntry] = Field(default_factory=list)
    submitted_at: datetime
    admitted_at: datetime | None = None
    committed_at: datetime | None = None
    finished_at: datetime | None = None

    def with_role(self, role: Role) -> list[NodeResult]:
        return [node for node in self.nodes if node.role == role]

    def enter(self, phase: Phase, reason: str, message: str, now: datetime) -> None:
        self.phase, self.reason, self.message = phase, reason, message
        self.history.append(HistoryEntry(at=now, phase=phase, reason=reason, message=message))
        if phase is Phase.WAITING:
            self.admitted_at = self.admitted_at or now
        elif phase is Phase.TERMINATING:
            self.committed_at = self.committed_at or now
        elif phase.is_final:
            self.finished_at = now


class _Identified(Model):
    id: str


class Status(Progress, CommandFields, _Identified):
    """A command and its progress."""

    last_error: str | None = None

    @classmethod
    def submitted(cls, command_id: str, command: CommandFields, now: datetime) -> "Status":
        status = cls.model_validate({**command.request(), "id": command_id, "submittedAt": now})
        status.enter(status.phase, status.reason, status.message, now)
        return status

    @classmethod
    def malformed(cls, command_id: str, problem: str, now: datetime) -> "Status":
        status = cls(id=command_id, submitted_at=now)
        status.enter(Phase.REFUSED, Reason.MALFORMED, problem, now)
        return status


class Claim(Model):
    """The open command that holds a node, and the node's role in it."""

    command: str
    role: Role
