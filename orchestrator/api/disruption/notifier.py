"""A Notifier: where to say that work has started, needs approval, is stuck or has ended."""

from datetime import datetime, timedelta
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from orchestrator.api.disruption.endpoint import Endpoint, ObjectName, SecretKey
from orchestrator.api.durations import Duration
from orchestrator.api.model import Model, Spec

EventType = Literal["started", "needsApproval", "stuck", "ended"]


class NotifierSpec(Spec):
    apprise: SecretKey | None = Field(default=None, description="Holds Apprise URLs, one to a line.")
    cloud_events: Endpoint | None = None
    events: list[EventType] = Field(default=list(get_args(EventType)), min_length=1)
    policy: ObjectName | None = Field(default=None, description="Only about this NodePolicy and its rollouts.")
    cluster_name: str | None = Field(
        default=None, pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.:/ ]{0,99}$", description="What messages call this cluster."
    )
    stuck_after: Duration = Field(default=timedelta(minutes=30), description="Without progress.")

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if (self.apprise is None) == (self.cloud_events is None):
            raise ValueError("give exactly one of apprise and cloudEvents")
        return self


class Notification(Model):
    # The same on every delivery, so that a receiver can drop a repeat.
    id: str
    type: EventType
    time: datetime
    kind: Literal["command", "rollout", "policy"]
    name: str
    phase: str
    reason: str | None = None
    message: str
    remedy: str | None = Field(default=None, description="The command that would unblock it.")
    sent_to: list[int] | None = Field(default=None, description="The lines of an Apprise Secret that have had it.")


class NotifierStatus(Model):
    version: Literal[1] = 1
    message: str = ""
    # Whatever happened up to then has been queued, and so has what is `seen`, by its id and time.
    read_until: datetime | None = None
    seen: dict[str, datetime] = Field(default_factory=dict)
    queue: list[Notification] = Field(default_factory=list)
    delivered: int = 0
    dropped: int | None = Field(default=None, description="Notifications that some destination never got.")
    failures: int = Field(default=0, description="Failed deliveries in a row.")
    retry_at: datetime | None = None
    observed_generation: int | None = None
