"""The HTTP server, as a caller sees it."""

import json
from contextlib import suppress

import urllib3

from orchestrator import processes
from orchestrator.sdk.testing.waiting import eventually

TOKEN = "the-api-token"


class Http:
    def __init__(self, url, token=TOKEN, **tls):
        self.url, self.token, self._tls = url, token, tls
        self._pool = urllib3.PoolManager(retries=False, timeout=60, **tls)

    @classmethod
    def serve(cls, stack, scheme="http", tls=None, program=None, **env):
        (port,) = processes.free_ports(1)
        stack.spawn("serve", f"--http-port={port}", env={"ORCHESTRATOR_API_TOKEN": TOKEN, **env}, program=program)
        return cls(f"{scheme}://127.0.0.1:{port}", **(tls or {})).awaited()

    def awaited(self, path="/healthz"):
        eventually(lambda: self.is_up(path))
        return self

    def is_up(self, path="/healthz"):
        with suppress(urllib3.exceptions.HTTPError):
            return self.get(path).status == 200

    def using(self, token):
        return Http(self.url, token, **self._tls)

    def request(self, method, path, body=None, headers=None, **options):
        """A mapping is sent as JSON, and anything else as it is."""
        given = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = json.dumps(body) if isinstance(body, dict) else body
        return self._pool.request(method, self.url + path, body=data, headers=given | (headers or {}), **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, body, **options)

    def events(self, query="", **headers):
        """Yields (id, kind, data) as they come."""
        response = self.get(f"/v1/events{query}", headers=headers, preload_content=False)
        assert response.status == 200
        pending = ""
        for chunk in response.stream():
            *blocks, pending = (pending + chunk.decode()).split("\n\n")
            for fields in (dict(line.split(": ", 1) for line in each.splitlines() if line != ":") for each in blocks):
                if fields:
                    yield fields["id"], fields["event"], json.loads(fields["data"])


def cause(response):
    return response.status, response.json()["reason"]
