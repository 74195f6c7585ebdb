"""How a worker or watcher joins its installation, and then shows a kubelet that it lives."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import structlog

from orchestrator.api.errors import Unavailable
from orchestrator.runtime.contract import Controller, connect
from orchestrator.runtime.installation import Installation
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
    """Answers any request with 200 while every loop that has ever sent a heartbeat goes on doing so.

    An outage of Redis or the cluster is no reason to fail, since a restart would not cure it.
    """

    def __init__(self, settings: Settings) -> None:
        self._heartbeats: dict[str, float] = {}
        if settings.probe_port:
            listener = listen(settings, "probe_port")
            threading.Thread(target=self._serve, args=[listener], name="probe", daemon=True).start()

    def heartbeat(self, loop: str) -> None:
        self._heartbeats[loop] = time.monotonic()

    def _serve(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as caller:
                caller.settimeout(1)
                caller.recv(4096)
                is_alive = self._heartbeats and time.monotonic() - min(self._heartbeats.values()) < _STUCK_SECONDS
                caller.sendall(b"HTTP/1.0 %s\r\nContent-Length: 0\r\n\r\n" % (b"200 OK" if is_alive else b"503 Stuck"))
