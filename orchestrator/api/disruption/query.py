"""What somebody with only a kubeconfig asks of the workers, and their answers."""

import zlib
from base64 import b64decode, b64encode
from datetime import timedelta
from typing import Annotated, Self

from pydantic import Field

from orchestrator.api import errors
from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.filters import NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.rollout import RolloutPlan, RolloutRequest
from orchestrator.api.disruption.status import Status
from orchestrator.api.findings import Finding
from orchestrator.api.model import Model, Spec

# After this a query is deleted, and a sign-in ends.
LIFETIME = timedelta(minutes=2)

_ControllerName = Annotated[str, Field(pattern="^[a-z][-a-z0-9]{0,29}$")]


class User(Spec):
    """As the API server describes whoever calls it."""

    username: str
    uid: str = ""
    groups: list[str] = Field(default_factory=list)
    extra: dict[str, list[str]] = Field(default_factory=dict)


class NodePage(Spec):
    filter: NodeFilter
    after: tuple[float, str] | None = None


class QuerySpec(Spec):
    """With none of these, it asks only what every answer has."""

    plan: Command | None = Field(default=None, description="Asks for a dry run.")
    rollout: RolloutRequest | None = Field(default=None, description="Asks for the dry run of a rollout.")
    command: str | None = Field(default=None, description="Asks for the status of a command that has no record.")
    nodes: NodePage | None = Field(default=None, description="Asks for a page of nodes.")
    errors: bool = Field(default=False, description="Asks for the errors that open commands keep meeting.")
    checks: dict[_ControllerName, bool] | None = Field(
        default=None,
        max_length=20,
        description="Asks for the checks of these controllers. True for one with a webhook.",
    )
    sign_in: User | None = Field(default=None, description="Its creator, whom the HTTP API then knows by its name.")


class Answer(Model):
    workers: int
    installation: str | None = None
    namespace: str
    dashboard_service: str | None = None

    status: Status | None = None
    rollout: RolloutPlan | None = None
    nodes: list[FleetNode] = Field(default_factory=list)
    next: tuple[float, str] | None = None
    errors: dict[str, str] = Field(default_factory=dict)
    findings: list[Finding] = Field(default_factory=list)
    # In place of the above: the name of an error of `orchestrator.api.errors`, and its message.
    problem: tuple[str, str] | None = None

    def checked(self) -> Self:
        """Raises the error that the worker met."""
        if self.problem:
            kind, message = self.problem
            raise getattr(errors, kind, errors.Unavailable)(message)
        return self

    def packed(self) -> str:
        """A page of nodes would otherwise be more than the cluster stores in one object."""
        return b64encode(zlib.compress(self.model_dump_json(exclude_none=True).encode())).decode()

    @classmethod
    def unpack(cls, text: str) -> Self:
        return cls.model_validate_json(zlib.decompress(b64decode(text)))
