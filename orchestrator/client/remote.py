"""Commands and rollouts through the HTTP API."""

import uuid
from collections.abc import Iterator
from itertools import islice

from orchestrator.api.disruption.command import Command, is_command_id, node_reference
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.service import MAX_PAGE
from orchestrator.api.disruption.status import Claim, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import (
    InvalidInput,
    Unavailable,
    UnknownCommand,
    UnknownRollout,
)
from orchestrator.client.arguments import as_given
from orchestrator.client.commands import check_limit
from orchestrator.client.server import Server
from orchestrator.client.waiter import Waiter

# A plan is made for each of a rollout's nodes.
_PLAN_SECONDS = 900
_LONGEST_WAIT_SECONDS = 30


class RemoteCommands(Waiter):
    """The same methods as `RedisCommands`."""

    _poll_seconds = 0.25

    def __init__(self, server: Server) -> None:
        self.server = server

    def submit(self, command: Command) -> Status:
        # Chosen here, so that the request can be repeated if its answer is lost.
        document = {"id": str(uuid.uuid4()), **as_given(command)}
        try:
            return Status.parse(self.server.request("POST", "commands", body=document, wait=0))
        except Unavailable as error:
            raise Unavailable(f"{error}; if it was stored all the same, its id is {document['id']}") from None

    def plan(self, command: Command) -> Status:
        return Status.parse(
            self.server.request("POST", "commands", body=as_given(command), repeatable=False, dryRun="true")
        )

    def get(self, command_id: str) -> Status:
        return Status.parse(self.server.request("GET", "commands", _checked_id(command_id)))

    def cancel(self, command_id: str, timeout: float) -> Status:
        seconds = max(0, min(timeout, _LONGEST_WAIT_SECONDS))
        return Status.parse(self.server.request("POST", "commands", _checked_id(command_id), "cancel", wait=seconds))

    def disrupting(self, node: str) -> Claim | None:
        try:
            answer = self.server.request("GET", "nodes", node_reference(node))
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        return Claim.parse(answer) if answer["disrupting"] else None

    def workers(self) -> int:
        return sum(each.workers for each in self.server.overview().pools if each.controller == "disruption")

    def cluster(self) -> str | None:
        return self.server.overview().cluster

    def find(self, wanted: CommandFilter, limit: int) -> list[Status]:
        check_limit(limit)
        return list(map(Status.parse, islice(self.server.pages("commands", limit, **wanted.query()), limit)))

    def nodes(self, wanted: NodeFilter) -> list[FleetNode]:
        return list(map(FleetNode.parse, self.server.pages("nodes", MAX_PAGE, **wanted.query())))

    def close(self) -> None:
        self.server.close()

    def _stream(self, after: str | None, seconds: float) -> Iterator[Event]:
        return self.server.events(after=after, seconds=round(seconds, 3))


class RemoteRollouts:
    """The same methods as `ClusterRollouts`."""

    def __init__(self, server: Server) -> None:
        self.host = f"behind {server.url}"
        self._server = server

    def all(self) -> list[Rollout]:
        return [Rollout.parse(each) for each in self._server.pages("rollouts")]

    def get(self, name: str) -> Rollout:
        return Rollout.parse(self._server.request("GET", "rollouts", _checked_name(name)))

    def choose(self, request: RolloutRequest) -> list[str]:
        return self._dry_run(request, plan="false").nodes

    def plan(self, request: RolloutRequest) -> RolloutPlan:
        return self._dry_run(request)

    def create(self, request: RolloutRequest) -> Rollout:
        document = {**as_given(request), "name": request.name_or_new()}
        try:
            return Rollout.parse(self._server.request("POST", "rollouts", body=document))
        except Unavailable as error:
            raise Unavailable(f"{error}; if it was started all the same, its name is {document['name']}") from None

    def edit(self, name: str, edit: RolloutEdit) -> Rollout:
        return Rollout.parse(self._server.request("PATCH", "rollouts", _checked_name(name), body=edit.patch()))

    def change(self, name: str, change: Change) -> Rollout:
        # A second cancel could find the rollout ended, and be refused.
        path = ("rollouts", _checked_name(name), change)
        return Rollout.parse(self._server.request("POST", *path, repeatable=change != "cancel"))

    def retrial(self, name: str) -> RolloutRequest:
        return RolloutRequest.parse(self._server.request("GET", "rollouts", _checked_name(name), "retrial"))

    def _dry_run(self, request: RolloutRequest, **query: str) -> RolloutPlan:
        body = as_given(request)
        return RolloutPlan.parse(
            self._server.request(
                "POST", "rollouts", body=body, seconds=_PLAN_SECONDS, repeatable=False, dryRun="true", **query
            )
        )


class RemoteControls:
    """The same methods as `ClusterControls`."""

    def __init__(self, server: Server) -> None:
        self.host = f"behind {server.url}"
        self._server = server

    def decide(self, decision: ApprovalSpec) -> Decision:
        return Decision.parse(self._server.request("POST", "approvals", body=decision.document(), repeatable=False))

    def freeze(self, spec: FreezeSpec) -> FreezeReport:
        return FreezeReport.parse(self._server.request("PUT", "freeze", body=spec.document()))

    def unfreeze(self) -> FreezeReport:
        return FreezeReport.parse(self._server.request("DELETE", "freeze"))

    def freeze_report(self) -> FreezeReport:
        return FreezeReport.parse(self._server.request("GET", "freeze"))

    def in_flight(self) -> InFlight:
        return InFlight.parse(self._server.request("GET", "status"))


def _checked_id(command_id: str) -> str:
    """An id that is empty or has a slash would name another route."""
    if not command_id.strip(".") or "/" in command_id:
        raise UnknownCommand(f"no command has the id {command_id!r}")
    return command_id


def _checked_name(name: str) -> str:
    if not is_command_id(name):
        raise UnknownRollout(f"there is no rollout named {name!r:.70}")
    return name
