"""How a worker or watcher joins its installation, and then shows a kubelet that it lives."""

import socket
import threading
import time
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import structlog

from orchestrator.api.errors import Unavailable
from orchestrator.runtime.installation import Installation
from orchestrator.sdk import Controller
from orchestrator.sdk.running import connect
from orchestrator.settings import Settings
from workers.listening import listen

# Longer than one round of any loop that waits out all its timeouts.
_STUCK_SECONDS = 90

log = structlog.get_logger()


def join(settings: Settings, enabled: Sequence[Controller]) -> Installation:
    """A pod may start while Redis's own pod is moving, and exiting would cost it minutes of backoff."""
    deadline, last_error = time.monotonic() + settings.startup_seconds, ""
    while True:
        try:
            return Installation.join(settings, [each.name for each in enabled], connect(enabled, settings.context))
        except Unavailable as error:
            if time.monotonic() >= deadline:
                raise
            if str(error) != last_error:
                log.warning("waiting to start", error=(last_error := str(error)))
        time.sleep(1)


class Probe:
    """Answers any GET with 200 while every loop that has ever sent a heartbeat goes on doing so.

    An outage of Redis or the cluster is no reason to fail, since a restart would not cure it.
    """

    def __init__(self, settings: Settings) -> None:
        self._heartbeats: dict[str, float] = {}
        if settings.probe_port:
            server = _ProbeServer(listen(settings, "probe_port"), self)
            threading.Thread(target=server.serve_forever, name="probe", daemon=True).start()

    def heartbeat(self, loop: str) -> None:
        self._heartbeats[loop] = time.monotonic()

    def is_alive(self) -> bool:
        return bool(self._heartbeats) and time.monotonic() - min(self._heartbeats.values()) < _STUCK_SECONDS


class _ProbeServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, probe: Probe) -> None:
        super().__init__(listener.getsockname(), _ProbeHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.probe = listener, probe

    def handle_error(self, request: object, client_address: object) -> None:
        """A caller that hangs up is not worth a traceback among the lines of the log."""


class _ProbeHandler(BaseHTTPRequestHandler):
    server: _ProbeServer
    timeout = 1

    def do_GET(self) -> None:
        self.send_response(200 if self.server.probe.is_alive() else 503)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass
