"""The HTTP side of the webhook provider's contract: the token, the bodies and the status codes."""

import hmac
import json
import secrets
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Protocol

from orchestrator.kube.objects.shapes import JsonObject


class Impossible(Exception):
    """The request will never succeed."""


class Operations(Protocol):
    """Each returns the body of its answer."""

    def describe(self, node: str, provider_id: str | None) -> JsonObject: ...

    def launch(self, key: str, replaces: str) -> JsonObject: ...

    def cancel(self, key: str) -> JsonObject: ...

    def terminate(self, machine_id: str) -> JsonObject: ...

    def reboot(self, machine_id: str, boot_id: str) -> JsonObject: ...


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, operations: Operations, host: str = "127.0.0.1", tls: ssl.SSLContext | None = None) -> None:
        super().__init__((host, 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.operations = operations
        self.url = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.token = secrets.token_urlsafe()
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_POST(self) -> None:
        status, answer = self._answer()
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> tuple[int, JsonObject]:
        # Read first: closing a connection with unread data resets it, and the caller may lose the answer.
        length = self.headers.get("Content-Length", "")
        raw = self.rfile.read(int(length) if length.isdecimal() else 0)
        if not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.token}".encode()
        ):
            return 401, {"message": "wrong token"}
        try:
            body = json.loads(raw)
        except ValueError:
            return 400, {"message": "the body is not JSON"}
        try:
            return self._call(body)
        except Impossible as error:
            return 422, {"message": str(error)}

    def _call(self, body: object) -> tuple[int, JsonObject]:
        operations = self.server.operations
        match self.path, body:
            case "/describe", {"node": {"name": str(name), "labels": dict()} as node}:
                return 200, operations.describe(name, node.get("providerID"))
            case "/launch", {"key": str(key), "replaces": {"id": str(old), "node": {"name": str(), "labels": dict()}}}:
                if self.headers.get("Idempotency-Key") != key:
                    return 400, {"message": "the header Idempotency-Key must repeat the key"}
                return 200, operations.launch(key, old)
            case "/cancel", {"key": str(key)}:
                return 200, operations.cancel(key)
            case "/terminate", {"id": str(machine_id)}:
                return 200, operations.terminate(machine_id)
            case "/reboot", {"id": str(machine_id), "bootID": str(boot_id)}:
                return 200, operations.reboot(machine_id, boot_id)
        return 400, {"message": f"not a valid request for {self.path}"}

    def log_message(self, format: str, *args: object) -> None:
        pass
