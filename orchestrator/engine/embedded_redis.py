"""The Redis that `orchestrator up` runs when it is given none: on loopback, with a password and an AOF."""

import secrets
import socket
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator import processes


def configure(folder: Path) -> tuple[Path, str]:
    """Writes the configuration, and returns its path and the URL.

    The URL stays the same from run to run where it can, so that a client's wait outlasts a restart.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    saved = folder / "url"
    url = saved.read_text() if saved.exists() else ""
    if not url or not _is_free(urlsplit(url).port or 0):
        url = f"redis://:{secrets.token_hex(24)}@127.0.0.1:{processes.free_ports(1)[0]}/0"
        processes.write_private(saved, url)
    directory = "".join(f"\\x{byte:02x}" for byte in bytes(folder.absolute()))
    lines = [
        "bind 127.0.0.1",
        f"port {urlsplit(url).port}",
        f"requirepass {urlsplit(url).password}",
        f'dir "{directory}"',
        "logfile redis.log",
        "appendonly yes",
        'save ""',
        "maxmemory-policy noeviction",
    ]
    return processes.write_private(folder / "redis.conf", "\n".join(lines) + "\n"), url


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
