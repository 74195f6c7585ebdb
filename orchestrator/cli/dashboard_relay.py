"""Brings the dashboard to a browser on this machine, and signs its requests in."""

import hmac
import secrets
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import orjson
import urllib3

from orchestrator.api.disruption.query import LIFETIME, QuerySpec
from orchestrator.api.disruption.service import PROXIED_AUTHORIZATION
from orchestrator.api.documents import MAX_BYTES
from orchestrator.api.errors import Forbidden, InvalidInput, OrchestratorError, Unauthenticated, Unavailable
from orchestrator.client import queries
from orchestrator.client.http import is_private
from orchestrator.client.identity import own_api
from orchestrator.client.redis import RedisConnection
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import SERVICE
from orchestrator.settings import Settings

# A plan is made for each of a rollout's nodes.
_ANSWER_SECONDS = 120
_SENT = ("Accept", "Content-Type")
_HOP_BY_HOP = ("connection", "content-encoding", "content-length", "date", "server", "transfer-encoding")


@dataclass(frozen=True)
class Upstream:
    address: str
    # Gets the method, the path, the body and the headers.
    send: Callable[[str, str, bytes | None, Mapping[str, str]], urllib3.BaseHTTPResponse]
    token: Callable[[], str]


def upstream(server: str | None, context: str | None) -> Upstream:
    """The server that is named, or else that of a running `up`, or else the cluster's. Raises unless it lets us in."""
    settings = Settings.load(**({"server": server} if server else {}))
    if server or (settings.server and not context):
        given = settings.api_token
        token = given.get_secret_value if given else _SignIn(own_api(context))
        if not given and not is_private(str(settings.server)):
            raise Unauthenticated("a sign-in is not sent over plain HTTP; use https")
        found = _direct(str(settings.server), settings, token)
    elif not context and settings.server_url_file.exists():
        kept = settings.api_token.get_secret_value() if settings.api_token else settings.api_token_file.read_text()
        found = _direct(settings.server_url_file.read_text().strip(), settings, kept.strip)
    else:
        api = own_api(context)
        if settings.redis_url and not context:
            # The other verbs go to that Redis, and this one must not show another cluster.
            RedisConnection(None).check_serves(api)
        found = _in_cluster(api)
    response = found.send("GET", "/v1/overview", None, {PROXIED_AUTHORIZATION: f"Bearer {found.token()}"})
    if response.status != 200:
        kind = Forbidden if response.status in (401, 403) else Unavailable
        raise kind(f"the dashboard cannot be opened: {_message_in(response)}")
    return found


def _in_cluster(api: KubeApi) -> Upstream:
    answer = queries.ask(api, QuerySpec())
    if not answer.dashboard_service:
        raise Unavailable("this installation's server is not in the cluster; give its address with --server")
    root = SERVICE.path(answer.dashboard_service, answer.namespace, "proxy").replace("%3A", ":")

    def send(method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        return api.send(method, root + path, body, headers, _ANSWER_SECONDS)

    return Upstream(api.host, send, _SignIn(api))


def _direct(url: str, settings: Settings, token: Callable[[], str]) -> Upstream:
    pool = urllib3.PoolManager(ssl_context=ssl.create_default_context(cafile=settings.server_ca), retries=False)

    def send(method: str, path: str, body: bytes | None, headers: Mapping[str, str]) -> urllib3.BaseHTTPResponse:
        timeout = urllib3.Timeout(connect=5, read=_ANSWER_SECONDS)
        try:
            return pool.request(method, url.rstrip("/") + path, body, headers=headers, timeout=timeout)
        except urllib3.exceptions.HTTPError as error:
            raise Unavailable(f"no answer from {url}: {error.__cause__ or error}") from None

    return Upstream(url, send, token)


def _message_in(response: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(orjson.loads(response.data)["message"])
    except (ValueError, LookupError, TypeError):
        return f"the answer was {response.status}"


class _SignIn:
    """Gives a token that is good for a while yet."""

    def __init__(self, api: KubeApi) -> None:
        self._api, self._token, self._made = api, "", 0.0
        self._lock = threading.Lock()

    def __call__(self) -> str:
        with self._lock:
            # By the wall clock, which goes on while a laptop sleeps.
            if time.time() - self._made > LIFETIME.total_seconds() / 2:
                self._token, self._made = queries.sign_in(self._api), time.time()
            return self._token


class Relay(ThreadingHTTPServer):
    """Other users of this machine and other sites can reach loopback too, so the page has a token for the relay."""

    def __init__(self, upstream: Upstream, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InvalidInput(f"--port: cannot listen on {port}: {error.strerror}") from None
        self.upstream, self.token = upstream, secrets.token_urlsafe(24)
        self.link = f"http://127.0.0.1:{self.server_port}/#token={self.token}"
        # A browser is given its address as an argument, which other users can read.
        self.single_use_paths = {f"/open/{secrets.token_urlsafe(24)}"}
        self.single_use_link = f"http://127.0.0.1:{self.server_port}{min(self.single_use_paths)}"

    def handle_error(self, request: object, client_address: object) -> None:
        """A browser that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    timeout = 30

    def do_GET(self) -> None:
        try:
            self.server.single_use_paths.remove(self.path)
        except KeyError:
            self._relay()
        else:
            self._reply(303, {"Location": self.server.link}, b"")

    def _relay(self) -> None:
        headers = {name: self.headers[name] for name in _SENT if name in self.headers}
        given = self.headers.get("Authorization", "").encode()
        is_ours = hmac.compare_digest(given, f"Bearer {self.server.token}".encode())
        length, path = int(self.headers.get("Content-Length", 0)), unquote(self.path.partition("?")[0])
        if not is_ours and (self.command, self.path) != ("GET", "/"):
            return self._refuse(401, "open the address that `orchestrator dashboard` printed")
        # Dots would lead out of the Service, to the rest of the API server.
        if not path.startswith("/") or ".." in path.split("/") or not 0 <= length <= MAX_BYTES:
            return self._refuse(400, "that is no request of the dashboard's")
        try:
            headers |= {PROXIED_AUTHORIZATION: f"Bearer {self.server.upstream.token()}"} if is_ours else {}
            response = self.server.upstream.send(self.command, self.path, self.rfile.read(length) or None, headers)
            body = response.data
        except (OrchestratorError, urllib3.exceptions.HTTPError) as error:
            return self._refuse(503, str(error))
        kept = {name: value for name, value in response.headers.items() if name.lower() not in _HOP_BY_HOP}
        return self._reply(response.status, kept, body)

    do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def _refuse(self, status: int, message: str) -> None:
        self._reply(status, {"Content-Type": "application/json"}, orjson.dumps({"message": message}))

    def _reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
