"""The documents that only the HTTP API answers with."""

from pydantic import Field

from orchestrator.api.disruption.rollout import Rollout
from orchestrator.api.disruption.status import Role, Status
from orchestrator.api.model import Model

MAX_PAGE = 500
# The API server's proxy takes `Authorization` for itself.
PROXIED_AUTHORIZATION = "Orchestrator-Authorization"


class Problem(Model):
    """Why a request was not carried out. A command that admission refuses has its whole status beside these."""

    reason: str = Field(description="A stable code.")
    message: str


class CommandPage(Model):
    items: list[Status]
    next: str | None = Field(default=None, description="Pass it as `after` for the next page. The last has none.")


class RolloutPage(Model):
    items: list[Rollout]
    next: str | None = Field(default=None, description="Pass it as `after` for the next page. The last has none.")


class NodeAnswer(Model):
    disrupting: bool
    command: str | None = None
    role: Role | None = None


class Pool(Model):
    """One controller's workers and their work."""

    controller: str
    workers: int
    watcher_synced: bool
    keys: int
    running_keys: int
    overdue_keys: int
    lag_seconds: float
    queued_messages: int
    set_aside: int


class Overview(Model):
    cluster: str | None = None
    installation: str | None = None
    pools: list[Pool]
