"""A Gate: a check that an administrator defines, and that a command or rollout must pass at some point."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from orchestrator.api.disruption.endpoint import Endpoint, ObjectName
from orchestrator.api.durations import Duration
from orchestrator.api.model import Model, Opaque, Spec
from orchestrator.api.scheduling import LabelKey, LabelSelector

MAX_GATES = 20


class Point(StrEnum):
    BEFORE_ROLLOUT = "beforeRollout"
    BEFORE_LAUNCH = "beforeLaunch"
    ON_NEW_NODE = "onNewNode"
    BEFORE_COMMIT = "beforeCommit"
    AFTER_NODE = "afterNode"
    AFTER_ROLLOUT = "afterRollout"

    @property
    def is_of_rollout(self) -> bool:
        return self in (Point.BEFORE_ROLLOUT, Point.AFTER_ROLLOUT)


# Not for a Gate to name: a rollout asks its other gates again at this point.
SOAK = "soak"


class HttpCheck(Endpoint):
    method: Literal["GET", "POST"] = Field(default="GET", description="A GET must be safe to repeat at any time.")


class PrometheusCheck(Endpoint):
    query: str = Field(min_length=1, max_length=8192)
    # No default: either one would turn half of all queries into their opposite.
    pass_if: Literal["empty", "notEmpty"] = Field(description="Whether the gate passes on no series, or on some.")
    node_label: LabelKey | None = Field(default=None, description="Count only series that name one of the nodes here.")
    has_data: str = Field(
        default="count(up == 1)",
        min_length=1,
        max_length=8192,
        description="With `passIf: empty`, a query that must give a series, to show that there is data to go by.",
    )


class JobCheck(Spec):
    """A Job's spec, and where it runs."""

    model_config = ConfigDict(extra="allow")

    namespace: ObjectName | None = Field(default=None, description="Unset, the orchestrator's own.")
    template: Opaque

    @model_validator(mode="after")
    def _has_containers(self) -> Self:
        pod = self.template.get("spec")
        containers = pod.get("containers") if isinstance(pod, dict) else None
        if not isinstance(containers, list) or not containers or not all(isinstance(c, dict) for c in containers):
            raise ValueError("template.spec.containers: give at least one container")
        return self


class ApprovalCheck(Spec):
    allow_requester: bool = Field(default=False, description="Lets a person approve their own request.")


class GateSpec(Spec):
    at: Point
    timeout: Duration = Field(default=timedelta(minutes=10), description="For it to pass.")
    selector: LabelSelector | None = Field(
        default=None, description="It applies to all work on these nodes, named or not. An empty one means all nodes."
    )
    job: JobCheck | None = None
    http: HttpCheck | None = None
    prometheus: PrometheusCheck | None = None
    approval: ApprovalCheck | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if len(self._kinds) != 1:
            raise ValueError("give exactly one of job, http, prometheus and `approval: {}`")
        return self

    @property
    def _kinds(self) -> list[str]:
        return [name for name in ("job", "http", "prometheus", "approval") if getattr(self, name) is not None]

    @property
    def kind(self) -> str:
        return self._kinds[0]

    @property
    def is_watched(self) -> bool:
        """Whether it only reads, so that it can be asked again after it has passed."""
        return self.prometheus is not None or (self.http is not None and self.http.method == "GET")


class GateState(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    PASSED = "Passed"
    FAILED = "Failed"
    # The work ended before the gate did.
    SKIPPED = "Skipped"


class GateResult(Model):
    """One gate in one command or rollout. At `onNewNode` there is one for each node."""

    name: str
    at: str
    kind: str
    node: str | None = None
    state: str = GateState.PENDING
    digest: str | None = Field(default=None, description="Of its point and its check, by which an edit is noticed.")
    message: str | None = None
    started_at: datetime | None = None
    deadline: datetime | None = None
    finished_at: datetime | None = None
    job: str | None = Field(default=None, description="Its Job, as NAMESPACE/NAME.")
    job_uid: str | None = None
    log: str | None = Field(default=None, description="The Job's last lines.")
    decided_by: str | None = Field(default=None, description="Who approved or rejected it.")
    allows_requester: bool | None = Field(default=None, description="Whoever asked for the work may approve it.")
    second_person: bool | None = Field(default=None, description="Whether it is proved that somebody else approved.")

    @property
    def awaits_approval(self) -> bool:
        return self.kind == "approval" and self.state == GateState.RUNNING

    @property
    def has_passed(self) -> bool:
        return self.state == GateState.PASSED

    @property
    def title(self) -> str:
        return f"gate {self.name}" + (f" on {self.node}" if self.node else "")


def at_point(gates: Iterable[GateResult] | None, point: str) -> list[GateResult]:
    return [each for each in gates or [] if each.at == point]


def running(gates: Iterable[GateResult] | None) -> list[GateResult]:
    return [each for each in gates or [] if each.state == GateState.RUNNING]


def failed(gates: Iterable[GateResult] | None) -> list[GateResult]:
    return [each for each in gates or [] if each.state == GateState.FAILED]


def approval_hint(subject: str, gates: Iterable[GateResult] | None) -> str | None:
    """The command that gives the first approval that is awaited."""
    return next((f"orchestrator approve {subject} {each.name}" for each in gates or [] if each.awaits_approval), None)


def skip_unfinished(gates: Iterable[GateResult] | None) -> None:
    for each in gates or []:
        if each.state in (GateState.PENDING, GateState.RUNNING):
            each.state, each.deadline = GateState.SKIPPED, None


class Arrivals(Model):
    """The Nodes that may be a command's untested replacements. An admission policy keeps them closed."""

    names: list[str] = Field(default_factory=list)
    provider_ids: list[str] = Field(default_factory=list)
    is_any: bool = Field(default=False, description="Any Node may be one that is younger than the command.")
    strangers: list[str] = Field(default_factory=list, description="Young Nodes that are known not to be.")
    is_enforced: bool = Field(default=False, description="The policy has been seen to heed this command.")


class ApprovalSpec(Spec):
    """A person's decision on one gate. `orchestrator approve` and `reject` create it."""

    subject: str = Field(description="The command's id, or the rollout's name.")
    gate: str
    approved: bool
    comment: str | None = Field(default=None, max_length=300)


class Decision(Model):
    """What an approval or rejection has been recorded for."""

    decided_by: str | None = None
    subjects: list[str] = Field(description="The commands, or the rollout, that were waiting at the gate.")
