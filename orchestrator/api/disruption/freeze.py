"""A freeze: while it lasts, nothing is admitted, committed or evicted."""

from datetime import datetime

from pydantic import Field

from orchestrator.api.model import Model, Spec


class FreezeSpec(Spec):
    reason: str | None = Field(default=None, max_length=300)


class Freeze(Model):
    since: datetime
    requested_by: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return f"frozen by {self.requested_by or 'someone unnamed'}" + (f": {self.reason}" if self.reason else "")


class FreezeReport(Model):
    """What a freeze cannot stop, or has not stopped yet."""

    freeze: Freeze | None = None
    draining: list[str] = Field(default=[], description="Nodes that their provider is draining and deleting.")
    rebooting: list[str] = Field(default=[], description="Nodes that have been told to reboot.")
    unconfirmed: list[str] = Field(default=[], description="Commands that no worker has stopped yet.")
