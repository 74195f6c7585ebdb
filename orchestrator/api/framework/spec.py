"""A Framework's spec: named roles, each with a number of tasks that run one pod template."""

from collections import Counter
from enum import StrEnum
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from orchestrator.api.model import Manifest, Opaque

NAME_PATTERN = r"^[a-z0-9]{1,63}$"
# Even compressed, the status of many more would not fit in etcd.
MAX_TASKS = 15_000


class ExecutionType(StrEnum):
    CREATE = "Create"
    START = "Start"
    STOP = "Stop"


class RetryPolicy(Manifest):
    fancy_retry_policy: bool = Field(False, description="Retry transient failures for free, and never permanent ones.")
    max_retry_count: int = Field(0, ge=-2, description="-1 retries every failure, and -2 every success too.")


class CompletionPolicy(Manifest):
    min_failed_task_count: int = Field(0, ge=-1, description="So many failed tasks end the attempt. Off below 1.")
    min_succeeded_task_count: int = Field(0, ge=-1, description="Likewise for succeeded tasks.")


class _Container(Manifest):
    env: list[Any] = []
    volume_mounts: list[Any] = []


class _PodSpec(Manifest):
    init_containers: list[_Container] = []
    containers: list[_Container] = []
    volumes: list[Any] = []


class _PodMetadata(Manifest):
    labels: dict[str, Any] = {}
    annotations: dict[str, Any] = {}
    owner_references: list[Any] = []


class _EditedParts(Manifest):
    """The parts of a pod template that we, or a JobFlow, add to. The API server judges the rest."""

    metadata: _PodMetadata = _PodMetadata()
    spec: _PodSpec = _PodSpec()


class TaskSpec(Manifest):
    retry_policy: RetryPolicy = RetryPolicy()
    pod_graceful_deletion_timeout_sec: int | None = Field(
        None, description="A pod still terminating after this long is deleted by force. Null waits for ever."
    )
    pod: Opaque = Field({}, description="A pod template.")

    @field_validator("pod")
    @classmethod
    def _has_the_shape_of_a_pod(cls, pod: dict[str, Any]) -> dict[str, Any]:
        _EditedParts.model_validate(pod)
        return pod


class RoleSpec(Manifest):
    name: str = Field(pattern=NAME_PATTERN)
    task_number: int = Field(0, ge=0, le=10_000)
    framework_attempt_completion_policy: CompletionPolicy = CompletionPolicy()
    task: TaskSpec = TaskSpec()


class FrameworkSpec(Manifest):
    description: str = ""
    execution_type: ExecutionType = ExecutionType.START
    retry_policy: RetryPolicy = RetryPolicy()
    task_roles: list[RoleSpec] = []

    @model_validator(mode="after")
    def _roles_are_distinct_and_bounded(self) -> Self:
        for name, count in Counter(role.name for role in self.task_roles).items():
            if count > 1:
                raise ValueError(f"taskRoles: the role {name!r} appears {count} times")
        if self.task_count > MAX_TASKS:
            raise ValueError(f"taskRoles: {self.task_count} tasks in all, and the limit is {MAX_TASKS}")
        return self

    @property
    def task_count(self) -> int:
        return sum(role.task_number for role in self.task_roles)

    @property
    def roles(self) -> dict[str, RoleSpec]:
        return {role.name: role for role in self.task_roles}
