"""Sockets and certificates for the processes that serve."""

import socket
import ssl
import tempfile

from orchestrator.api.errors import InvalidInput
from orchestrator.settings import PREFIX, Settings


def listen(settings: Settings, port_setting: str, shared: bool = False) -> socket.socket:
    """Processes that all say `shared` can listen on one port."""
    address, port = settings.bind, getattr(settings, port_setting)
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, reuse_port=shared)
    except OSError as error:
        variable = PREFIX + port_setting.upper()
        raise InvalidInput(f"cannot listen on {address}:{port}: {error.strerror}; set {variable}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def load_certificate(tls: ssl.SSLContext, pem: str) -> None:
    """Connections made from now on use it. Python takes a key only from a file."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(pem)
        file.flush()
        try:
            # A pair that does not match would leave the live context with no key at all.
            for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), tls):
                context.load_cert_chain(file.name)
        except ssl.SSLError as error:
            raise InvalidInput(f"tls.key and tls.crt are no matching pair in PEM: {error.reason}") from None
