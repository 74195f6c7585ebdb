"""A loopback proxy in front of the real API server, which records requests and injects faults."""

import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.batching import hang_up
from orchestrator.kube.client.credentials import Credentials

WRITE = "POST|PATCH|PUT|DELETE"
_AS = "as:"
_EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "injected fault"}}\n'


@dataclass
class Rule:
    pattern: str
    times: float = float("inf")
    status: int | None = None
    message: str = "injected fault"
    retry_after: int | None = None
    # Each is called with the request line. `after` runs once the server has acted, before the answer is sent.
    before: Callable | None = None
    after: Callable | None = None
    lose_answer: bool = False
    # Asked for each request that matches.
    applies: Callable = lambda: True
    hits: int = 0


@cache
def _connection_to(kubeconfig):
    return Credentials.discover(kubeconfig=kubeconfig).current()


class Proxy:
    def __init__(self, plane, folder):
        self.upstream = _connection_to(plane.kubeconfig)
        self.requests = []
        self.authorizations = []
        self.rules = []
        self._watches = {}
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.kubeconfig = write_kubeconfig(folder / "proxy-kubeconfig", {"server": self.url}, {})

    def api(self, user=None, timeout=120):
        """With that user's rights, or else an administrator's. A busy machine can take long over a large write."""
        path = self.kubeconfig.with_name(f"proxy-{user}")
        kubeconfig = write_kubeconfig(path, {"server": self.url}, {"token": _AS + user}) if user else self.kubeconfig
        return KubeApi(Credentials.discover(kubeconfig=kubeconfig), timeout)

    def shortcut(self, user):
        """Like `api`, at half the cost: a request that no rule is for is recorded, and sent straight to the server."""
        return KubeApi(_Shortcut(self, user), timeout=120)

    def on(self, pattern, **behaviour):
        """`pattern` is searched for in lines such as `DELETE /api/v1/nodes/a`."""
        self.rules.append(Rule(pattern, **behaviour))
        return self.rules[-1]

    def heal(self):
        self.rules = []

    def seen(self, pattern):
        return [line for line in self.requests if re.search(pattern, line)]

    def writes(self):
        """A dry run and a SelfSubjectReview store nothing."""
        return [line for line in self.seen(f"^({WRITE})") if not re.search("/leases|dryRun|/selfsubjectreviews", line)]

    def evictions(self):
        """Those that were asked for, each as its pod's name up to the first dash."""
        return [line.split("/")[-2].split("-")[0] for line in self.seen("POST .*/eviction")]

    def drop_watches(self):
        for response in list(self._watches):
            hang_up(response)

    def silence_watches(self):
        """The open ones stay open for ever, and say nothing more."""
        for state in list(self._watches.values()):
            state["silent"] = True

    def hold_watches(self, plural, seconds, expire=False):
        """The events of the open ones come that much later. If they `expire`, the events are lost instead."""
        for state in list(self._watches.values()):
            if f"/{plural}" in state["path"]:
                state.update(until=time.monotonic() + seconds, expire=expire)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.drop_watches()

    def _match(self, line, authorization):
        with self._lock:
            self.requests.append(line)
            self.authorizations.append(authorization)
            for rule in self.rules:
                if rule.hits < rule.times and re.search(rule.pattern, line) and rule.applies():
                    rule.hits += 1
                    return rule
        return Rule("")


def write_kubeconfig(path, cluster, user):
    document = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    path.write_text(json.dumps(document))
    return path


class _Shortcut:
    """Is both the credentials and the pool of connections of a `KubeApi`."""

    def __init__(self, proxy, user):
        self._proxy, self._user = proxy, user
        self._to_proxy = urllib3.PoolManager(maxsize=16, retries=False)
        self._connection = replace(proxy.upstream, host=proxy.url, pool=self, authorization=f"Bearer {_AS}{user}")

    def current(self):
        return self._connection

    def rejected(self, _):
        return False

    def urlopen(self, method, url, headers, **options):
        proxy, path = self._proxy, url.removeprefix(self._proxy.url)
        if any(re.search(rule.pattern, f"{method} {path}") for rule in proxy.rules):
            return self._to_proxy.urlopen(method, url, headers=headers, **options)
        proxy.requests.append(f"{method} {path}")
        headers = {**headers, "Authorization": proxy.upstream.authorization, "Impersonate-User": self._user}
        return proxy.upstream.pool.urlopen(method, proxy.upstream.host + path, headers=headers, **options)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError, urllib3.exceptions.HTTPError):
            super().handle()

    def forward(self):
        proxy, line = self.server.proxy, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        rule = proxy._match(line, self.headers.get("Authorization"))
        if rule.before:
            rule.before(line)
        if rule.status:
            self.answer(rule.status, json.dumps({"message": rule.message}).encode(), rule.retry_after)
            return
        user = self.headers.get("Authorization", "").partition(f"Bearer {_AS}")[2]
        headers = {name: self.headers[name] for name in ("Content-Type", "User-Agent")}
        headers["Authorization"] = proxy.upstream.authorization
        response = proxy.upstream.pool.urlopen(
            self.command,
            proxy.upstream.host + self.path,
            body=body or None,
            headers=headers | ({"Impersonate-User": user} if user else {}),
            preload_content=False,
        )
        if "watch=true" in self.path and response.status == 200:
            self.stream(response)
            return
        data = response.read()
        if rule.after:
            rule.after(line)
        if rule.lose_answer:
            self.close_connection = True
        else:
            self.answer(response.status, data, response.headers.get("Retry-After"))

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = forward

    def answer(self, status, data, retry_after):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if retry_after:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, response):
        watches = self.server.proxy._watches
        state = watches[response] = {"silent": False, "path": self.path, "until": 0, "expire": False}
        try:
            self.send_response(200)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            is_between_events = True
            for chunk in response.stream():
                time.sleep(max(0, state["until"] - time.monotonic()))
                if state["expire"] and is_between_events:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(_EXPIRED), _EXPIRED))
                    break
                if not state["silent"]:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                is_between_events = chunk.endswith(b"\n")
            if not state["silent"]:
                self.wfile.write(b"0\r\n\r\n")
        finally:
            del watches[response]
            response.close()
