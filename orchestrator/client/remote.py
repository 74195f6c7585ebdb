"""Commands and rollouts through the HTTP API."""

import json
import ssl
import uuid
from collections.abc import Iterator
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from orchestrator.api import errors
from orchestrator.api.disruption.command import Command, node_reference
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.rollout import Change, Rollout, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.service import MAX_PAGE, Overview
from orchestrator.api.disruption.status import Claim, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import InvalidInput, OrchestratorError, Unauthenticated, Unavailable, UnknownCommand
from orchestrator.client.waiter import Waiter
from orchestrator.settings import PREFIX, Settings

_ANSWER_SECONDS = 60
# A plan is made for each of a rollout's nodes.
_PLAN_SECONDS = 900


class Server:
    def __init__(self) -> None:
        self._settings = Settings.load()
        self.url = str(self._settings.server).rstrip("/")
        try:
            self._pool = urllib3.PoolManager(
                ssl_context=ssl.create_default_context(cafile=self._settings.server_ca), retries=False
            )
        except OSError as error:
            raise InvalidInput(f"{PREFIX}SERVER_CA: cannot read a certificate from it: {error}") from None
        self._credentials: Any = None

    def request(
        self, method: str, *path: str, body: object = None, seconds: int = _ANSWER_SECONDS, **query: object
    ) -> Any:
        """Returns a refused command's status, and raises for any other error."""
        given = {name: value for name, value in query.items() if value is not None}
        url = "/".join([self.url, "v1", *(quote(part, safe="") for part in path)])
        try:
            response = self._pool.request(
                method,
                url + (f"?{urlencode(given)}" if given else ""),
                json=body,
                headers={"Authorization": self._authorization()},
                timeout=urllib3.Timeout(connect=5, read=seconds),
                redirect=False,
            )
        except urllib3.exceptions.SSLError as error:
            raise Unavailable(f"no secure connection to {self.url}: {error}; see {PREFIX}SERVER_CA") from None
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"no answer from {self.url}: {error.__cause__ or error}") from None
        try:
            answer = json.loads(response.data)
            if response.status < 300 or "phase" in answer:
                return answer
            kind = getattr(errors, answer["reason"], Unavailable if response.status >= 500 else OrchestratorError)
            raise kind(answer["message"])
        except (ValueError, LookupError, TypeError):
            raise Unavailable(f"{self.url} answered {response.status}, and not as the orchestrator does") from None

    def pages(self, collection: str, limit: int = MAX_PAGE, **query: Any) -> Iterator[Any]:
        after = None
        while True:
            page = self.request("GET", collection, limit=min(limit, MAX_PAGE), after=after, **query)
            yield from page["items"]
            if not (after := page.get("next")):
                return

    def overview(self) -> Overview:
        return Overview.parse(self.request("GET", "overview"))

    def _authorization(self) -> str:
        if token := self._settings.api_token:
            return f"Bearer {token.get_secret_value()}"
        from orchestrator.kube.client.credentials import Credentials

        advice = f"set {PREFIX}API_TOKEN, for example to what `kubectl create token` prints"
        if not self._is_private():
            raise Unauthenticated(f"your kubeconfig's token is not sent over plain HTTP; use https, or {advice}")
        try:
            self._credentials = self._credentials or Credentials.discover(self._settings.context)
        except Unavailable:
            raise Unauthenticated(f"there is no token to send; {advice}") from None
        connection = self._credentials.current()
        if connection.impersonation:
            raise Unauthenticated(f"your kubeconfig acts as another user, which the HTTP API cannot; {advice}")
        if not (authorization := connection.authorization):
            raise Unauthenticated(f"your kubeconfig has no token to send; {advice}")
        return str(authorization)

    def _is_private(self) -> bool:
        parts = urlsplit(self.url)
        try:
            return (
                parts.scheme == "https" or parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
            )
        except ValueError:
            return False


class RemoteCommands(Waiter):
    """What the command line uses of `Client`."""

    _poll_seconds = 0.25

    def __init__(self, server: Server) -> None:
        self._server = server

    def submit(self, command: Command) -> Status:
        # Chosen here, so that the user can look for the command if the answer is lost.
        document = {"id": str(uuid.uuid4()), **command.document()}
        try:
            return Status.parse(self._server.request("POST", "commands", body=document, wait=0))
        except Unavailable as error:
            raise Unavailable(f"{error}; if it was stored all the same, its id is {document['id']}") from None

    def plan(self, command: Command) -> Status:
        return Status.parse(self._server.request("POST", "commands", body=command.document(), dryRun="true"))

    def get(self, command_id: str) -> Status:
        return Status.parse(self._server.request("GET", "commands", _checked_id(command_id)))

    def cancel(self, command_id: str, timeout: float) -> Status:
        return Status.parse(self._server.request("POST", "commands", _checked_id(command_id), "cancel", wait=timeout))

    def disrupting(self, node: str) -> Claim | None:
        try:
            answer = self._server.request("GET", "nodes", node_reference(node))
        except ValueError as error:
            raise InvalidInput(str(error)) from None
        return Claim.parse(answer) if answer["disrupting"] else None

    def workers(self) -> int:
        return sum(each.workers for each in self._server.overview().pools if each.controller == "disruption")

    def cluster(self) -> str | None:
        return f"the one that {self._server.url} serves"

    def list(self, limit: int, only_open: bool) -> list[Status]:
        if limit < 1:
            raise InvalidInput("the limit must be at least 1")
        found = self._server.pages("commands", limit, open="true" if only_open else None)
        return [Status.parse(each) for _, each in zip(range(limit), found, strict=False)]


class RemoteRollouts:
    """The same methods as `ClusterRollouts`."""

    def __init__(self, server: Server) -> None:
        self.host = f"the one that {server.url} serves"
        self._server = server

    def all(self) -> list[Rollout]:
        return [Rollout.parse(each) for each in self._server.pages("rollouts")]

    def get(self, name: str) -> Rollout:
        return Rollout.parse(self._server.request("GET", "rollouts", name))

    def choose(self, request: RolloutRequest) -> list[str]:
        return self._dry_run(request, plan="false").nodes

    def plan(self, request: RolloutRequest) -> RolloutPlan:
        return self._dry_run(request)

    def create(self, request: RolloutRequest) -> Rollout:
        return Rollout.parse(self._server.request("POST", "rollouts", body=request.document()))

    def change(self, name: str, change: Change) -> Rollout:
        return Rollout.parse(self._server.request("POST", "rollouts", name, change))

    def retrial(self, name: str) -> RolloutRequest:
        return RolloutRequest.parse(self._server.request("GET", "rollouts", name, "retrial"))

    def _dry_run(self, request: RolloutRequest, **query: str) -> RolloutPlan:
        body = request.document()
        return RolloutPlan.parse(
            self._server.request("POST", "rollouts", body=body, seconds=_PLAN_SECONDS, dryRun="true", **query)
        )


class RemoteControls:
    """The same methods as `ClusterControls`."""

    def __init__(self, server: Server) -> None:
        self.host = f"the one that {server.url} serves"
        self._server = server

    def decide(self, decision: ApprovalSpec) -> Decision:
        return Decision.parse(self._server.request("POST", "approvals", body=decision.document()))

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
