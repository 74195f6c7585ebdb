"""The only way out of a confined program's network: one port there leads to the same port on our loopback."""

import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from orchestrator.sandbox.peers import confine


class Relay:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder = folder
        self._port = port
        self._listener: socket.socket | None = None
        self._handover = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._handover.setblocking(False)
        with confine.handover_address(str(folder)) as address:
            Path(address).unlink(missing_ok=True)
            self._handover.bind(address)

    def command(self, program: Path) -> list[str]:
        """Runs the program confined."""
        return [sys.executable, "-I", confine.__file__, str(self._folder), str(self._port), str(program)]

    def try_start(self) -> bool:
        """False until the command has handed over its listener."""
        try:
            _, (descriptor,), _, _ = socket.recv_fds(self._handover, 16, 1)
        except BlockingIOError:
            return False
        self._listener = socket.socket(fileno=descriptor)
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()
        return True

    def close(self) -> None:
        """Connections that are open end with the program."""
        self._handover.close()
        if self._listener:
            # Closing alone would not wake the thread that accepts.
            _hang_up(self._listener)
            self._listener.close()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0]], daemon=True).start()

    def _serve(self, inside: socket.socket) -> None:
        with inside, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as outside:
            answers = threading.Thread(target=_copy, args=[outside, inside], daemon=True)
            answers.start()
            _copy(inside, outside)
            answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
