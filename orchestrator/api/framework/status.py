"""A Framework's status, in FrameworkController's format, so that either controller can carry on the other's work."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, Literal

from pydantic import AwareDatetime, Field, field_validator

from orchestrator.api.model import Frozen

VERSION = 1
# The completion codes that readers outside the controller tell apart.
CONFIG_MAP_DELETED_CODE, POD_DELETED_CODE, STOPPED_CODE = -100, -101, -210
POD_INVALID_CODE, POD_REFUSED_CODE, ATTEMPT_ENDED_CODE = -200, -310, -220


class State(StrEnum):
    """For frameworks and tasks alike. Within an attempt the state only moves down this list."""

    CREATION_PENDING = "AttemptCreationPending"
    CREATION_REQUESTED = "AttemptCreationRequested"
    PREPARING = "AttemptPreparing"
    RUNNING = "AttemptRunning"
    DELETION_PENDING = "AttemptDeletionPending"
    DELETION_REQUESTED = "AttemptDeletionRequested"
    DELETING = "AttemptDeleting"
    ATTEMPT_COMPLETED = "AttemptCompleted"
    COMPLETED = "Completed"


class Attribute(StrEnum):
    TRANSIENT = "Transient"
    PERMANENT = "Permanent"
    CONFLICT = "Conflict"
    # Ours. FrameworkController passes over it.
    EVICTED = "Evicted"


def _left_out_if_unset() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


class CompletionType(Frozen):
    name: Literal["Succeeded", "Failed"] = "Failed"
    attributes: list[str] = []

    @field_validator("attributes", mode="before")
    @classmethod
    def _null_is_empty(cls, attributes: object) -> object:
        return attributes or []


class Trigger(Frozen):
    message: str = ""
    task_role_name: str
    task_index: int


class ContainerEnding(Frozen):
    name: str
    reason: str | None = _left_out_if_unset()
    message: str | None = _left_out_if_unset()
    signal: int | None = _left_out_if_unset()
    code: int = 0


class PodEnding(Frozen):
    reason: str | None = _left_out_if_unset()
    message: str | None = _left_out_if_unset()
    containers: list[ContainerEnding] | None = _left_out_if_unset()


class Completion(Frozen):
    code: int
    phrase: str
    type: CompletionType
    diagnostics: str = ""
    trigger: Trigger | None = _left_out_if_unset()
    pod: PodEnding | None = _left_out_if_unset()

    @property
    def failed(self) -> bool:
        return self.type.name == "Failed"

    @property
    def summary(self) -> str:
        return f"{self.phrase} ({self.code})"


class Retries(Frozen):
    total_retried_count: int = 0
    accountable_retried_count: int = 0
    retry_delay_sec: int | None = None


class Attempt(Frozen):
    id: int = 0
    start_time: AwareDatetime
    run_time: AwareDatetime | None = None
    completion_time: AwareDatetime | None = None
    instance_uid: str | None = Field(None, alias="instanceUID")
    completion_status: Completion | None = None


class Lifecycle(Frozen):
    """What the status of a framework and of a task have in common."""

    state: State = State.CREATION_PENDING
    start_time: AwareDatetime
    run_time: AwareDatetime | None = None
    completion_time: AwareDatetime | None = None
    transition_time: AwareDatetime
    retry_policy_status: Retries = Retries()
    attempt_status: Attempt

    @property
    def outcome(self) -> Completion | None:
        return self.attempt_status.completion_status


class TaskAttempt(Attempt):
    pod_name: str
    pod_uid: str | None = Field(None, alias="podUID")
    pod_node_name: str | None = None
    pod_ip: str | None = Field(None, alias="podIP")
    pod_host_ip: str | None = Field(None, alias="podHostIP")


class Task(Lifecycle):
    index: int
    instance_uid: str = Field(alias="instanceUID")
    deletion_pending: bool = False
    attempt_status: TaskAttempt


class Role(Frozen):
    name: str
    instance_uid: str = Field(alias="instanceUID")
    pod_graceful_deletion_timeout_sec: int | None = None
    task_statuses: list[Task] = []

    @field_validator("task_statuses", mode="before")
    @classmethod
    def _null_is_empty(cls, tasks: object) -> object:
        return tasks or []


class FrameworkAttempt(Attempt):
    config_map_name: str
    config_map_uid: str | None = Field(None, alias="configMapUID")
    task_role_statuses: list[Role] = []


class Failure(Frozen):
    """A failed attempt: of a task if it names one, and otherwise of the framework."""

    time: AwareDatetime
    framework_attempt: int
    task: str | None = _left_out_if_unset()
    task_attempt: int | None = _left_out_if_unset()
    node: str | None = _left_out_if_unset()
    code: int
    phrase: str
    diagnostics: str
    log: str | None = _left_out_if_unset()


class Extras(Frozen):
    """Ours alone. FrameworkController drops these when it takes over, and nothing depends on them."""

    version: int = VERSION
    history: list[Failure] = []
    # A digest of the children that were last deleted for being unrecorded. Only its changing matters.
    disowned: str | None = _left_out_if_unset()


class FrameworkStatus(Lifecycle):
    attempt_status: FrameworkAttempt
    orchestrator: Extras = Extras()

    @property
    def roles(self) -> list[Role]:
        return self.attempt_status.task_role_statuses

    def tasks(self) -> Iterator[tuple[Role, Task]]:
        return ((role, task) for role in self.roles for task in role.task_statuses)
