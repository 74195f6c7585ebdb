"""The part of a Volcano Job's spec that a Framework can honour. Anything else is refused, by name."""

from collections import Counter
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from orchestrator.api.model import Manifest, Opaque

Event = Literal["PodFailed", "PodEvicted", "TaskCompleted", "*"]
Action = Literal["CompleteJob", "TerminateJob", "AbortJob", "RestartJob", "RestartTask", "RestartPod"]
RESTARTS: tuple[Action, ...] = ("RestartJob", "RestartTask", "RestartPod")
PLUGINS = ("env", "svc", "pytorch")
_DEFAULT_RETRIES = 3


class _Known(Manifest):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _needs_no_volcano(cls, fields: Any) -> Any:
        for field in ("networkTopology", "partitionPolicy", "timeout"):
            if isinstance(fields, dict) and fields.get(field) is not None:
                raise ValueError(f"{field} needs Volcano")
        return fields


class Policy(_Known):
    action: Action
    event: Event | None = None
    events: list[Event] = []
    exit_code: int | None = None

    def covers(self, event: Event) -> bool:
        return bool({event, "*"} & {self.event, *self.events})


class TaskDependency(_Known):
    name: list[str] = []
    iteration: Literal["any", "all"] = "all"


class Task(_Known):
    name: str = Field("", pattern=r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$")
    replicas: int = Field(0, ge=0)
    min_available: int | None = Field(None, ge=0)
    template: Opaque = {}
    policies: list[Policy] = []
    depends_on: TaskDependency = TaskDependency()
    topology_policy: Literal["none", ""] = "none"
    # Only the TaskFailed event reads it.
    max_retry: int = 0

    @property
    def minimum(self) -> int:
        return self.replicas if self.min_available is None else self.min_available


class Volume(_Known):
    mount_path: str
    volume_claim_name: str | None = None
    volume_claim: Opaque | None = None

    @model_validator(mode="after")
    def _has_a_claim(self) -> Self:
        if not self.volume_claim_name and self.volume_claim is None:
            raise ValueError("give volumeClaimName or volumeClaim")
        return self


class JobSpec(_Known):
    tasks: list[Task] = []
    min_available: int = Field(0, ge=0)
    min_success: int | None = Field(None, ge=1)
    max_retry: int = Field(0, ge=0)
    policies: list[Policy] = []
    plugins: dict[str, list[str] | None] = {}
    volumes: list[Volume] = []
    queue: str = "default"
    scheduler_name: str = ""
    priority_class_name: str = ""
    ttl_seconds_after_finished: int | None = Field(None, ge=0, lt=2**31)
    running_estimate: str = ""

    @field_validator("tasks")
    @classmethod
    def _named(cls, tasks: list[Task]) -> list[Task]:
        tasks = [task.but(name=task.name or f"default{index}") for index, task in enumerate(tasks)]
        for name, count in Counter(task.name for task in tasks).items():
            if count > 1:
                raise ValueError(f"the task {name!r} appears {count} times")
        try:
            TopologicalSorter({task.name: task.depends_on.name for task in tasks}).prepare()
        except CycleError as error:
            raise ValueError(f"dependsOn: tasks wait for each other: {' -> '.join(error.args[1])}") from None
        return tasks

    @field_validator("plugins")
    @classmethod
    def _are_ours(cls, plugins: dict[str, list[str] | None]) -> dict[str, list[str] | None]:
        if others := [name for name in plugins if name not in PLUGINS]:
            raise ValueError(f"{', '.join(others)} needs Volcano; only {', '.join(PLUGINS)} work without it")
        return plugins

    @model_validator(mode="after")
    def _can_succeed(self) -> Self:
        pods = sum(task.replicas for task in self.tasks)
        if not pods:
            raise ValueError("tasks: no task has any replicas, so the job would never end")
        if self.minimum > pods:
            raise ValueError(f"minAvailable: {self.minimum} is more than the job's {pods} pods")
        return self

    @property
    def minimum(self) -> int:
        return self.min_available or sum(task.minimum for task in self.tasks)

    @property
    def attempts(self) -> int:
        """The restart that reaches maxRetry fails the job, so it is also the number of attempts."""
        return self.max_retry or _DEFAULT_RETRIES
