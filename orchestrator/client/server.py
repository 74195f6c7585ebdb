"""Requests to the HTTP API: its address, the caller's token, retries, and errors as exceptions."""

import json
import os
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3

from orchestrator.api import errors
from orchestrator.api.disruption.events import Event
from orchestrator.api.disruption.service import MAX_PAGE, Overview
from orchestrator.api.errors import InvalidInput, OrchestratorError, Unauthenticated, Unavailable
from orchestrator.settings import PREFIX, Settings

_ANSWER_SECONDS = 60
_CONNECTIONS = 16


class _Retry(urllib3.Retry):
    # Only this status proves that nothing was done.
    RETRY_AFTER_STATUS_CODES = frozenset({429})


# Both last about six seconds, in which a server can restart.
_IF_NOT_RECEIVED = _Retry(
    5, read=0, other=0, allowed_methods=None, backoff_factor=0.25, backoff_max=2, raise_on_status=False
)
_IF_UNANSWERED = _IF_NOT_RECEIVED.new(read=2, status_forcelist=(502, 503, 504))


class Server:
    def __init__(
        self, url: str | None = None, token: str | None = None, ca_file: str | os.PathLike[str] | None = None
    ) -> None:
        """What is not given comes from the settings."""
        given = {"server": url and url.strip(), "api_token": token, "server_ca": ca_file}
        self._settings = Settings.load(**{name: value for name, value in given.items() if value is not None})
        self.url = str(self._settings.server).rstrip("/")
        try:
            tls = ssl.create_default_context(cafile=self._settings.server_ca)
        except OSError as error:
            raise InvalidInput(f"{PREFIX}SERVER_CA: cannot read a certificate from it: {error}") from None
        self._pool = urllib3.PoolManager(ssl_context=tls, maxsize=_CONNECTIONS)
        self._credentials: Any = None

    def request(
        self,
        method: str,
        *path: str,
        body: object = None,
        seconds: int = _ANSWER_SECONDS,
        repeatable: bool = True,
        **query: object,
    ) -> Any:
        """Returns a refused command's status, and raises for any other error.

        A `repeatable` request is sent again if its answer is lost, so it must name what it creates.
        """
        with self._reachable():
            return self._answer(self._open(method, path, query, body, seconds, repeatable))

    def events(self, **query: object) -> Iterator[Event]:
        with self._reachable(), self._open("GET", ["events"], query, stream=True) as response:
            if response.status != 200:
                self._answer(response)
            fields: dict[str, str] = {}
            for line in response:
                name, _, value = line.decode().rstrip("\n").partition(": ")
                fields[name] = value
                if not name and "data" in fields:
                    yield Event(fields["id"], fields["event"], json.loads(fields.pop("data")))

    def close(self) -> None:
        self._pool.clear()

    def _open(
        self,
        method: str,
        path: Sequence[str],
        query: dict[str, object],
        body: object = None,
        seconds: int = _ANSWER_SECONDS,
        repeatable: bool = True,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        given = {name: value for name, value in query.items() if value is not None}
        url = "/".join([self.url, "v1", *(quote(part, safe="") for part in path)])
        return self._pool.request(
            method,
            url + (f"?{urlencode(given)}" if given else ""),
            body=None if body is None else json.dumps(body),
            headers={"Authorization": self._authorization(), "Content-Type": "application/json"},
            timeout=urllib3.Timeout(connect=5, read=seconds),
            retries=_IF_UNANSWERED if repeatable else _IF_NOT_RECEIVED,
            redirect=False,
            preload_content=not stream,
        )

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError as error:
            cause = error.reason if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason else error
            if isinstance(cause, urllib3.exceptions.SSLError):
                raise Unavailable(f"no secure connection to {self.url}: {cause}; see {PREFIX}SERVER_CA") from None
            raise Unavailable(f"no answer from {self.url}: {cause.__cause__ or cause}") from None

    def _answer(self, response: urllib3.BaseHTTPResponse) -> Any:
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
