"""The only ways through a confined program's network: a port on one side leads to the same port on the other."""

import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from orchestrator.sandbox.peers import confine


class Relay:
    def __init__(self, folder: Path, port: int, port_in: int | None = None) -> None:
        """The program can call our `port`, and we can call its `port_in`."""
        self._folder, self._port, self._port_in = folder, port, port_in
        self._sockets: list[socket.socket] = []
        self._supplying = threading.Lock()
        self._handover = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._handover.setblocking(False)
        with confine.handover_address(str(folder)) as address:
            Path(address).unlink(missing_ok=True)
            self._handover.bind(address)

    def command(self, program: Path) -> list[str]:
        """Runs the program confined."""
        direction = "in" if self._port_in else "out"
        return [sys.executable, "-I", confine.__file__, str(self._folder), str(self._port), direction, str(program)]

    def try_start(self) -> bool:
        """False until the command has handed over its listener."""
        try:
            _, descriptors, _, _ = socket.recv_fds(self._handover, 16, 2)
        except BlockingIOError:
            return False
        self._sockets = [socket.socket(fileno=each) for each in descriptors]
        forward(self._sockets[0], socket.socket, self._port)
        if self._port_in:
            self._sockets.append(socket.create_server(("127.0.0.1", self._port_in)))
            forward(self._sockets[-1], self._socket_inside, self._port_in)
        return True

    def close(self) -> None:
        """Connections that are open end with the program."""
        self._handover.close()
        for each in self._sockets:
            # Closing alone would not wake the thread that accepts.
            _hang_up(each)
            each.close()

    def _socket_inside(self) -> socket.socket:
        with self._supplying:
            self._sockets[1].sendall(b"?")
            _, descriptors, _, _ = socket.recv_fds(self._sockets[1], 1, 1)
        if not descriptors:
            raise ConnectionError("the program's network has gone")
        return socket.socket(fileno=descriptors[0])


def forward(listener: socket.socket, new_socket: Callable[[], socket.socket], port: int) -> None:
    """Leads each connection to `port` on loopback, until the listener is shut down."""

    def serve(caller: socket.socket) -> None:
        with caller, suppress(OSError), new_socket() as called:
            called.connect(("127.0.0.1", port))
            answers = threading.Thread(target=_copy, args=[called, caller], daemon=True)
            answers.start()
            _copy(caller, called)
            answers.join()

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
