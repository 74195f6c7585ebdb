"""Everything through the HTTP API: its routes, the caller's token, retries, and errors as exceptions."""

import json
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from itertools import islice
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from orchestrator.api import errors
from orchestrator.api.disruption.command import Command, is_command_id
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.service import MAX_PAGE, Overview
from orchestrator.api.disruption.status import Claim, Status
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.errors import InvalidInput, Unauthenticated, Unavailable
from orchestrator.client.arguments import as_given
from orchestrator.client.transport import Transport
from orchestrator.settings import PREFIX, Settings

_ANSWER_SECONDS = 60
_LONGEST_WAIT_SECONDS = 30
_CONNECTIONS = 16


class _Retry(urllib3.Retry):
    # Only this status proves that nothing was done.
    RETRY_AFTER_STATUS_CODES = frozenset({429})


# Both last about six seconds, in which a server can restart.
_IF_NOT_RECEIVED = _Retry(
    5, read=0, other=0, allowed_methods=None, backoff_factor=0.25, backoff_max=2, raise_on_status=False
)
_IF_UNANSWERED = _IF_NOT_RECEIVED.new(read=2, status_forcelist=(502, 503, 504))


class HttpTransport(Transport):
    poll_seconds = 0.25

    def __init__(self, settings: Settings) -> None:
        self._settings, self._url = settings, str(settings.server).rstrip("/")
        try:
            tls = ssl.create_default_context(cafile=self._settings.server_ca)
        except OSError as error:
            raise InvalidInput(f"{PREFIX}SERVER_CA: cannot read a certificate from it: {error}") from None
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=_CONNECTIONS)
        self._credentials: Any = None

    def submit(self, command_id: str, command: Command) -> Status:
        try:
            return Status.parse(self._request("POST", "commands", {**as_given(command), "id": command_id}, wait=0))
        except Unavailable as error:
            raise Unavailable(f"{error}; if it was stored all the same, its id is {command_id}") from None

    def plan(self, command: Command) -> Status:
        return Status.parse(self._request("POST", "commands", as_given(command), repeatable=False, dryRun=True))

    def get(self, command_id: str) -> Status:
        return Status.parse(self._request("GET", _command_path(command_id)))

    def cancel(self, command_id: str, timeout: float) -> Status:
        seconds = max(0, min(timeout, _LONGEST_WAIT_SECONDS))
        return Status.parse(self._request("POST", f"{_command_path(command_id)}/cancel", wait=seconds))

    def find(self, wanted: CommandFilter, limit: int) -> list[Status]:
        return list(map(Status.parse, islice(self._pages("commands", limit, **wanted.query()), limit)))

    def nodes(self, wanted: NodeFilter) -> list[FleetNode]:
        return list(map(FleetNode.parse, self._pages("nodes", MAX_PAGE, **wanted.query())))

    def disrupting(self, node: str) -> Claim | None:
        answer = self._request("GET", f"nodes/{quote(node, safe='')}")
        return Claim.parse(answer) if answer["disrupting"] else None

    def workers(self) -> int:
        pools = Overview.parse(self._request("GET", "overview")).pools
        return sum(each.workers for each in pools if each.controller == "disruption")

    def cluster(self) -> str | None:
        return Overview.parse(self._request("GET", "overview")).cluster

    def stream(self, after: str | None, seconds: float) -> Iterator[Event]:
        with self._opened("GET", "events", after=after, seconds=round(seconds, 3)) as response, response:
            if response.status != 200:
                self._answer(response)
            fields: dict[str, str] = {}
            for line in response:
                name, _, value = line.decode().rstrip("\n").partition(": ")
                fields[name] = value
                if not name and "data" in fields:
                    yield Event(fields["id"], fields["event"], json.loads(fields.pop("data")))

    def rollouts(self) -> list[Rollout]:
        return list(map(Rollout.parse, self._pages("rollouts", MAX_PAGE)))

    def rollout(self, name: str) -> Rollout:
        return Rollout.parse(self._request("GET", _rollout_path(name)))

    def plan_rollout(self, request: RolloutRequest) -> RolloutPlan:
        return RolloutPlan.parse(self._request("POST", "rollouts", as_given(request), repeatable=False, dryRun=True))

    def rollout_nodes(self, request: RolloutRequest) -> list[str]:
        return RolloutPlan.parse(self._request("POST", "rollouts", as_given(request), dryRun=True, plan=False)).nodes

    def start_rollout(self, request: RolloutRequest) -> Rollout:
        name = request.name_or_new()
        try:
            return Rollout.parse(self._request("POST", "rollouts", {**as_given(request), "name": name}))
        except Unavailable as error:
            raise Unavailable(f"{error}; if it was started all the same, its name is {name}") from None

    def edit_rollout(self, name: str, edit: RolloutEdit) -> Rollout:
        return Rollout.parse(self._request("PATCH", _rollout_path(name), edit.patch()))

    def change_rollout(self, name: str, change: Change) -> Rollout:
        # A second cancel could find the rollout ended, and be refused.
        return Rollout.parse(self._request("POST", f"{_rollout_path(name)}/{change}", repeatable=change != "cancel"))

    def retrial(self, name: str) -> RolloutRequest:
        return RolloutRequest.parse(self._request("GET", f"{_rollout_path(name)}/retrial"))

    def decide(self, decision: ApprovalSpec) -> Decision:
        return Decision.parse(self._request("POST", "approvals", decision.document(), repeatable=False))

    def freeze(self, spec: FreezeSpec) -> FreezeReport:
        return FreezeReport.parse(self._request("PUT", "freeze", spec.document()))

    def unfreeze(self) -> FreezeReport:
        return FreezeReport.parse(self._request("DELETE", "freeze"))

    def freeze_report(self) -> FreezeReport:
        return FreezeReport.parse(self._request("GET", "freeze"))

    def in_flight(self) -> InFlight:
        return InFlight.parse(self._request("GET", "status"))

    def host(self) -> str:
        return f"behind {self._url}"

    def close(self) -> None:
        self._pool.clear()

    def _pages(self, collection: str, limit: int, **query: object) -> Iterator[Any]:
        after = None
        while True:
            page = self._request("GET", collection, limit=min(limit, MAX_PAGE), after=after, **query)
            yield from page["items"]
            if not (after := page.get("next")):
                return

    def _request(self, method: str, path: str, body: object = None, **options: Any) -> Any:
        with self._opened(method, path, body, **options) as response:
            return self._answer(response)

    @contextmanager
    def _opened(
        self,
        method: str,
        path: str,
        body: object = None,
        repeatable: bool = True,
        **query: object,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A `repeatable` request is sent again if its answer is lost, so it must name what it creates."""
        given = urlencode({name: value for name, value in query.items() if value is not None})
        try:
            yield self._pool.request(
                method,
                f"{self._url}/v1/{path}?{given}".removesuffix("?"),
                body=None if body is None else json.dumps(body),
                headers={"Authorization": self._authorization(), "Content-Type": "application/json"},
                timeout=urllib3.Timeout(connect=5, read=_ANSWER_SECONDS),
                retries=_IF_UNANSWERED if repeatable else _IF_NOT_RECEIVED,
                redirect=False,
                preload_content=path != "events",
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason else error
            if isinstance(cause, urllib3.exceptions.SSLError):
                raise Unavailable(f"no secure connection to {self._url}: {cause}; see {PREFIX}SERVER_CA") from None
            raise Unavailable(f"no answer from {self._url}: {cause.__cause__ or cause}") from None

    def _answer(self, response: urllib3.BaseHTTPResponse) -> Any:
        """Returns a refused command's status, and raises for any other error."""
        try:
            answer = json.loads(response.data)
            if response.status < 300 or "phase" in answer:
                return answer
            kind = getattr(
                errors, answer["reason"], Unavailable if response.status >= 500 else errors.OrchestratorError
            )
            raise kind(answer["message"])
        except (ValueError, LookupError, TypeError):
            raise Unavailable(f"{self._url} answered {response.status}, and not as the orchestrator does") from None

    def _authorization(self) -> str:
        if token := self._settings.api_token:
            return f"Bearer {token.get_secret_value()}"
        from orchestrator.kube.client.credentials import Credentials

        advice = f"set {PREFIX}API_TOKEN, for example to what `kubectl create token` prints"
        if self._settings.api_token_file.is_file():
            advice += f", or to the token that `orchestrator up` keeps in {self._settings.api_token_file}"
        if not is_private(self._url):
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


def is_private(url: str) -> bool:
    """Whether nobody on the way can read what is sent to it."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False


def _command_path(command_id: str) -> str:
    """An id that is empty or has a slash would name another route."""
    if not command_id.strip(".") or "/" in command_id:
        raise errors.UnknownCommand(f"no command has the id {command_id!r}")
    return f"commands/{quote(command_id, safe='')}"


def _rollout_path(name: str) -> str:
    if not is_command_id(name):
        raise errors.UnknownRollout(f"there is no rollout named {name!r:.70}")
    return f"rollouts/{name}"
