"""The HTTP server process."""

import socket

import uvicorn

from orchestrator import controllers
from orchestrator.api.errors import InvalidInput
from orchestrator.engine import store
from orchestrator.settings import Settings
from orchestrator.web.app import create_app


def listen(address: str, port: int, variable: str, shared: bool = False) -> socket.socket:
    """Processes that all say `shared` can listen on one port."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, reuse_port=shared)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {address}:{port}: {error.strerror}; set {variable}") from None


def run(settings: Settings) -> None:
    app = create_app(store.connect(settings.find_redis_url()), controllers.load(settings.controllers))
    with listen(settings.bind, settings.http_port, "ORCHESTRATOR_HTTP_PORT") as listener:
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
