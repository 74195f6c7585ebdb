"""The one endpoint of a kubelet that the sandbox serves: a container's log, for the API server alone."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import full_name
from orchestrator.sandbox.behaviour import behaviour_of
from orchestrator.sandbox.simulation import Simulation


class LogServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, simulation: Simulation, certificates: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.simulation = simulation
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.crt")
        tls.load_cert_chain(certificates / "server.crt", certificates / "server.key")
        tls.verify_mode = ssl.CERT_REQUIRED
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def stop(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: LogServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        match url.path.split("/"):
            case ["", "containerLogs", namespace, name, _]:
                pod = self.server.simulation.objects(POD).get(full_name(name, namespace))
            case _:
                pod = None
        if pod is None:
            self.send_error(404)
            return
        query = dict(parse_qsl(url.query))
        lines = behaviour_of(pod).output.encode().splitlines(keepends=True)
        first = max(0, len(lines) - int(query.get("tailLines", len(lines))))
        log = b"".join(lines[first:])
        log = log[: int(query.get("limitBytes", len(log)))]
        self.send_response(200)
        self.send_header("Content-Length", str(len(log)))
        self.end_headers()
        self.wfile.write(log)

    def log_message(self, format: str, *args: object) -> None:
        pass
