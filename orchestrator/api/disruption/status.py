"""Where a command stands."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from orchestrator.api.disruption import people
from orchestrator.api.disruption.account import Entry
from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.gate import Arrivals, GateResult, running, skip_unfinished
from orchestrator.api.disruption.moves import Drain, Workload
from orchestrator.api.disruption.options import GateNames
from orchestrator.api.disruption.plan import Plan
from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.model import Model

# A surplus machine is one that a group made unasked, because a command had raised its size.
Role = Literal["candidate", "replacement", "surplus"]
# The status must fit in one object.
_MOST_NAMED = 2000
_UNPROVED_LISTED = 10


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
    WAITING_FOR_PODS = "WaitingForPods"
    WAITING_FOR_GATES = "WaitingForGates"
    SURGING = "Surging"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    RETURNING = "Returning"
    SETTLING = "Settling"
    OVERRIDDEN = "Overridden"
    WAITING_FOR_CAPACITY = "WaitingForCapacity"
    DRY_RUN = "DryRun"
    COMMITTED = "Committed"
    COMPLETED = "Completed"
    CANCELLED = "Cancelled"
    MALFORMED = "Malformed"
    OVERLOADED = "Overloaded"
    EXPIRED = "Expired"
    INTERRUPTED = "Interrupted"
    UNKNOWN_NODE = "UnknownNode"
    AMBIGUOUS_NODE = "AmbiguousNode"
    CONFLICT = "Conflict"
    CANDIDATE_BUSY = "CandidateBusy"
    CANNOT_LAUNCH = "CannotLaunch"
    CANNOT_TERMINATE = "CannotTerminate"
    NOT_DRAINED = "NotDrained"
    BUDGET_EXCEEDED = "BudgetExceeded"
    LIMIT_EXCEEDED = "LimitExceeded"
    TOO_MANY_UNHEALTHY = "TooManyUnhealthy"
    BLOCKED = "Blocked"
    CANNOT_SURGE = "CannotSurge"
    NO_PLACE = "NoPlace"
    SUCCESSOR_NOT_READY = "SuccessorNotReady"
    EXPECTATION_NOT_MET = "ExpectationNotMet"
    CAPACITY_NOT_RESTORED = "CapacityNotRestored"
    REPLACEMENT_LOST = "ReplacementLost"
    TIMEOUT = "Timeout"
    STUCK_AFTER_COMMIT = "StuckAfterCommit"
    GATE_FAILED = "GateFailed"
    REBOOT_FAILED = "RebootFailed"
    FROZEN = "Frozen"
    NAMESPACE_MISSING = "NamespaceMissing"
    WINDOW_CLOSED = "WindowClosed"


_TRANSIENT = frozenset(
    {
        Reason.BUDGET_EXCEEDED,
        Reason.LIMIT_EXCEEDED,
        Reason.TOO_MANY_UNHEALTHY,
        Reason.BLOCKED,
        Reason.CANNOT_SURGE,
        Reason.CONFLICT,
        Reason.INTERRUPTED,
        Reason.CANDIDATE_BUSY,
        Reason.UNKNOWN_NODE,
        Reason.EXPIRED,
        Reason.FROZEN,
        Reason.WINDOW_CLOSED,
    }
)


def is_transient(reason: str) -> bool:
    """Whether the code says "not now" about a node. Any other says that something is wrong."""
    return reason in _TRANSIENT


class Activity(StrEnum):
    """The step that an unfinished command is in. Code reads this, and people read the reason. An action may add one."""

    REFUSING = "Refusing"
    AWAITING_GATES = "AwaitingGates"
    PREPARING = "Preparing"
    AWAITING_PODS = "AwaitingPods"
    AWAITING_REPLACEMENTS = "AwaitingReplacements"
    RETIRING = "Retiring"
    RETURNING = "Returning"
    RESTORING_CAPACITY = "RestoringCapacity"
    REBOOTING = "Rebooting"
    VERIFYING = "Verifying"
    SETTLING = "Settling"
    ROLLING_BACK = "RollingBack"


# Release 6eb06fa had these two steps.
_RENAMED: dict[str | None, Activity] = {"Surging": Activity.AWAITING_REPLACEMENTS, "Cancelling": Activity.ROLLING_BACK}
# The first release stored only a reason.
_ACTIVITY_OF: dict[tuple[Phase, str], Activity] = {
    (Phase.PENDING, Reason.MALFORMED): Activity.REFUSING,
    (Phase.WAITING, Reason.ADMITTED): Activity.PREPARING,
    (Phase.WAITING, Reason.WAITING_FOR_PODS): Activity.AWAITING_PODS,
    (Phase.WAITING, Reason.WAITING_FOR_REPLACEMENTS): Activity.AWAITING_REPLACEMENTS,
    (Phase.WAITING, Reason.SURGING): Activity.AWAITING_REPLACEMENTS,
    (Phase.TERMINATING, Reason.COMMITTED): Activity.RETIRING,
    (Phase.TERMINATING, Reason.WAITING_FOR_CAPACITY): Activity.RESTORING_CAPACITY,
}


class NodeState(StrEnum):
    PENDING = "Pending"
    TAINTED = "Tainted"
    DRAINING = "Draining"
    DRAINED = "Drained"
    REBOOTING = "Rebooting"
    REBOOTED = "Rebooted"
    DELETING = "Deleting"
    GONE = "Gone"
    RESTORED = "Restored"
    LAUNCHING = "Launching"
    READY = "Ready"
    LOST = "Lost"
    SUPERSEDED = "Superseded"
    REMOVED = "Removed"
    KEPT = "Kept"


class Requester(NamedTuple):
    name: str | None
    via: str


class Shape(Model):
    """What a replacement takes from its candidate."""

    labels: dict[str, str]
    requests: dict[str, str]
    size: dict[str, str] = Field(default_factory=dict)
    # The extended resources that its NodeClaim asked for.
    extended: dict[str, str] | None = None
    # For each kind of pod on it, the sets of label requirements of which a node must meet one.
    needs: list[list[list[dict[str, Any]]]] | None = None
    # Set by its provider, and not by its NodePool.
    termination_grace_period: str | None = None


class Proof(Model):
    """How far the command is in showing that each pod has a place."""

    began_at: datetime
    # Since when the scheduler has had no node for some pod.
    refused_at: datetime | None = None
    # UIDs of the pods that the first arrangement had no room for. The second begins with them.
    first: list[str] | None = None
    # An autoscaler has said that it will add a node for a placeholder.
    is_promised: bool | None = None
    pods: int | None = Field(default=None, description="How many pods had a place at the commit.")
    pulled_at: datetime | None = Field(default=None, description="When their images were there, and they could move.")
    moved_at: datetime | None = Field(default=None, description="When the last of them had moved.")


class Ending(Model):
    """How a command will end, once its nodes are back in service and its groups have their sizes."""

    phase: Phase
    reason: str
    message: str
    remedy: str | None = None
    # When a workload last got any further on its way back.
    at: datetime


class NodeResult(Model):
    """One machine in a command."""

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
    provider: str | None = Field(default=None, description="Where the machine is from.")
    machine_id: str | None = Field(default=None, description="What a provider other than Karpenter calls it.")
    group: str | None = Field(default=None, description="Its group at such a provider.")
    scaling: Scaling | None = None
    # Set only on a machine that this command has had made: the name of the candidate it stands in for.
    replaces: str | None = None
    needed_by: list[str] | None = Field(
        default=None, description="The workloads for which this machine stays, though the fleet is one larger for it."
    )
    # The types to try, in order, and how many tries have failed.
    instance_types: list[str] | None = None
    attempt: int | None = None
    # The values that each try may give some labels, best first; which try is on; and types that proved too small.
    choices: list[dict[str, list[str]]] | None = None
    choice: int | None = None
    too_small: list[str] | None = None
    # Kept only when the candidate is deleted first.
    shape: Shape | None = None
    launched_at: datetime | None = None
    startup_seconds: float | None = None
    # It was dead when it was admitted, and so need not be given time to prove that.
    was_down: bool | None = None
    # The end of its machine may have been ordered, so it cannot go back into service.
    is_ending: bool | None = None
    deleted_at: datetime | None = None
    # Since when the command has been trying to remove this machine of its own.
    removing_since: datetime | None = None
    # The DaemonSets that were Ready on it, each with a digest of when its pod's containers had started.
    daemons: dict[str, str] | None = None
    evicted: list[str] | None = None
    # UIDs of the pods, there at the commit, whose successors could come back. Only these are evicted, and those not.
    tolerating: list[str] | None = None
    # UIDs of the pods that were not Ready at the commit, and whose successors are therefore not waited for.
    unready: list[str] | None = None
    # One that did come back.
    returned: str | None = None
    boot_id: str | None = None
    # Its reboot has been asked for, by this Job if there is one.
    reboot_asked_at: datetime | None = None
    reboot_job: str | None = None

    @property
    def is_ordered(self) -> bool:
        """Whether the call that ends its machine may have been made to an external provider."""
        return bool(self.scaling and self.scaling.is_ending)

    @property
    def can_return(self) -> bool:
        """Of a candidate: whether nothing has been done to its machine that cannot be taken back."""
        is_untouched = self.state in (NodeState.PENDING, NodeState.TAINTED, NodeState.DRAINING)
        return is_untouched and not self.is_ending and not self.is_ordered


class HistoryEntry(Model):
    at: datetime
    phase: Phase
    reason: str
    message: str
    check: str | None = Field(default=None, description="The check that an override went past.")

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """The first release stored the check only in the message."""
        if self.check is None and self.reason == Reason.OVERRIDDEN and self.message.startswith("overrode "):
            self.check = self.message.removeprefix("overrode ").partition(":")[0]
        return self


class Progress(Model):
    """What has happened to a command. This is the `status` of its Disruption record."""

    phase: Phase = Phase.PENDING
    reason: str = Reason.SUBMITTED
    message: str = "waiting for a worker to admit it"
    activity: str | None = Field(default=None, description="What it is doing within its phase.")
    # A launch is waiting for room under its pool's limits.
    over_limit: bool | None = None
    nodes: list[NodeResult] = Field(default_factory=list)
    history: list[HistoryEntry] = Field(default_factory=list)
    requested_by: str | None = Field(default=None, description="Who asked.")
    is_cluster_user: bool | None = Field(default=None, description="The command line had that name from the cluster.")
    via: str | None = Field(default=None, description="The way in: http, kubernetes, rollout, cli, python or celery.")
    submitted_at: datetime
    admitted_at: datetime | None = None
    committed_at: datetime | None = None
    finished_at: datetime | None = None
    # When `timeout` began to run, if that was later than admission.
    clock_started_at: datetime | None = None
    # The shares of budgets and limits that the command holds: scope, then item, then amount.
    reservations: dict[str, dict[str, float]] | None = None
    # A budget that depends on other nodes applied when it was admitted.
    is_budgeted: bool | None = None
    # UIDs of Nodes that are as young as the command, but were there before it.
    not_new: list[str] | None = None
    # The Deployments that an earlier release restarted.
    surged: list[str] | None = None
    workloads: list[Workload] | None = None
    drain: Drain | None = None
    destroyed: list[str] | None = Field(default=None, description="What is lost for good, or is about to be.")
    outages: list[str] | None = Field(default=None, description="Workloads that it left without a Ready pod.")
    account: list[Entry] | None = Field(default=None, description="What it has cost each workload.")
    is_account_partial: bool | None = Field(default=None, description="A release that kept none began the move.")
    ending: Ending | None = None
    # Nodes that it has tainted, so that pods which failed there go back to a candidate.
    avoided: list[str] | None = None
    # Static NodePools whose replicas it may have raised.
    raised_pools: list[str] | None = None
    proof: Proof | None = None
    warnings: list[str] | None = Field(default=None, description="What it cannot do with a candidate's machine.")
    unproved: list[str] | None = Field(default=None, description="What placement could not take into account.")
    gates: list[GateResult] | None = Field(default=None, description="Each gate that applies, and its state.")
    release_gates: list[str] | None = Field(default=None, description="They test a node that boots while drained.")
    arrivals: Arrivals | None = None
    remedy: str | None = Field(default=None, description="A command by which a person could unblock it.")
    # While it is frozen no deadline runs, and afterwards each begins anew.
    frozen_at: datetime | None = None
    unfrozen_at: datetime | None = None
    earlier_defaults: bool | None = Field(
        default=None, description="It was submitted to a release in which surge and placement had to be asked for."
    )

    @model_validator(mode="after")
    def _migrate(self) -> Self:
        """Of what earlier releases stored. The first had no activity, and neither had an `ending`."""
        if self.activity is None and (activity := _ACTIVITY_OF.get((self.phase, self.reason))):
            self.activity = activity
            self.over_limit = self.message.startswith("not launching: ") or None
        if self.phase is Phase.ROLLING_BACK and self.ending is None:
            phase = Phase.CANCELLED if self.reason == Reason.CANCELLED else Phase.FAILED
            self.ending = Ending(phase=phase, reason=self.reason, message=self.message, at=self.waiting_since)
            self.activity = self.activity or Activity.ROLLING_BACK
        return self

    def with_role(self, role: Role) -> list[NodeResult]:
        return [node for node in self.nodes if node.role == role and node.state != NodeState.SUPERSEDED]

    def note_destroyed(self, things: Iterable[str]) -> None:
        self.destroyed = list(dict.fromkeys([*(self.destroyed or []), *things]))[:_MOST_NAMED] or None

    def note_warning(self, text: str) -> None:
        self.warnings = list(dict.fromkeys([*(self.warnings or []), text]))

    def note_outages(self, workloads: Iterable[str]) -> None:
        self.outages = list(dict.fromkeys([*(self.outages or []), *workloads]))[:_MOST_NAMED] or None

    def note_unproved(self, line: str) -> None:
        self.unproved = list(dict.fromkeys([*(self.unproved or []), line]))[-_UNPROVED_LISTED:]

    def copy_to_enter(self) -> Self:
        """One on which `enter` changes nothing of this one. They share the rest."""
        gates = self.gates and [each.model_copy() for each in self.gates]
        return self.model_copy(update={"history": list(self.history), "gates": gates})

    def enter(
        self,
        phase: Phase,
        reason: str,
        message: str,
        now: datetime,
        activity: str | None = None,
        ending: Ending | None = None,
    ) -> None:
        self.phase, self.reason, self.message = phase, reason, message
        self.activity, self.ending, self.over_limit, self.remedy = activity, ending, None, None
        self.history.append(HistoryEntry(at=now, phase=phase, reason=reason, message=message))
        if phase is Phase.WAITING:
            self.admitted_at = self.admitted_at or now
        elif phase is Phase.TERMINATING:
            self.committed_at, self.clock_started_at = self.committed_at or now, now
        elif phase.is_final:
            self.finished_at, self.frozen_at = now, None
            self.ending, self.remedy = None, ending.remedy if ending else None
        if phase.is_final or phase is Phase.ROLLING_BACK:
            skip_unfinished(self.gates)

    @property
    def step(self) -> str | None:
        """Its activity, as this release calls it."""
        return _RENAMED.get(self.activity, self.activity)

    @property
    def waiting_since(self) -> datetime:
        """When it last got any further."""
        moments = [*(each.at for each in self.history[-1:]), *(each.started_at for each in running(self.gates))]
        return max(filter(None, [self.submitted_at, self.unfrozen_at, *moments]))


class _Identified(Model):
    id: str


class Status(Progress, CommandFields, _Identified):
    """A command and its progress."""

    # Here `gates` are their states.
    gate_names: GateNames | None = Field(default=None, alias="requestedGates")
    last_error: str | None = None
    dry_run: bool | None = None
    plan: Plan | None = None

    @classmethod
    def submitted(cls, command_id: str, command: CommandFields, now: datetime, requester: Requester) -> "Status":
        status = cls.model_validate(_fields_of(command) | _asked(command_id, now, requester))
        status.enter(status.phase, status.reason, status.message, now)
        return status

    def with_progress(self, progress: Mapping[str, object]) -> "Status":
        return Status.model_validate({**_fields_of(self), **progress, "id": self.id})

    def request(self) -> dict[str, object]:
        return {"gates" if name == "requestedGates" else name: value for name, value in super().request().items()}

    def is_request(self, request: Mapping[str, object]) -> bool:
        """Whether that is this command. Earlier releases stored `surge: false` for a caller who had left it out."""
        unasked = {"surge": False} if self.earlier_defaults else {}
        return {**unasked, **request} == {**unasked, **self.request()}

    @classmethod
    def malformed(cls, command_id: str, problem: str, now: datetime, requester: Requester) -> "Status":
        """Admission refuses it like any other command, so that it is counted and announced."""
        return cls.model_validate(
            {
                **_asked(command_id, now, requester),
                "reason": Reason.MALFORMED,
                "message": problem,
                "activity": Activity.REFUSING,
            }
        )

    @property
    def surges(self) -> bool:
        return bool(self.surge) if self.earlier_defaults else super().surges

    @property
    def checks_placement(self) -> bool:
        return self.awaits_capacity if self.earlier_defaults and self.placement is None else super().checks_placement

    @property
    def keeps_off_queued(self) -> bool:
        """Whether its pods must not go to a node whose turn in a rollout is still to come."""
        return bool(self.rollout) and self.grows and self.proves_placement and not self.summons_capacity

    @property
    def is_summoning(self) -> bool:
        """Whether an autoscaler adds nodes for its placeholders."""
        return self.proof is not None and bool(self.summons_capacity or self.proof.is_promised)

    @property
    def can_be_cancelled(self) -> bool:
        """After the commit, until the end of its last machine is ordered, and while it waits for its last gates."""
        if self.activity == Activity.RETIRING:
            return self.drains_in_place or any(each.can_return for each in self.with_role("candidate"))
        is_undecided = self.phase in (Phase.PENDING, Phase.WAITING)
        return is_undecided or self.activity in (Activity.RETURNING, Activity.VERIFYING)

    def news(self) -> str:
        """What a reader of the event stream is told of it."""
        return self.model_dump_json(include={"id", "phase", "reason", "message"})


def _fields_of(command: CommandFields) -> dict[str, object]:
    return {"requestedGates" if name == "gates" else name: value for name, value in command.request().items()}


def _asked(command_id: str, now: datetime, requester: Requester) -> dict[str, object]:
    name = requester.name and requester.name[: people.LONGEST_NAME]
    return {"id": command_id, "submittedAt": now, "requestedBy": name, "via": requester.via[: people.LONGEST_NAME]}


class Claim(Model):
    """A node's lock: the open command that holds it, and the node's role in it."""

    command: str
    role: Role
