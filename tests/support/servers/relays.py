"""Loopback relays: a name that moves between servers, an HTTP proxy and a SOCKS proxy."""

import socket
import socketserver
import threading
from base64 import b64encode
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    """Joins each new connection to the loopback port in `target`. Like DNS, a change leaves open ones alone."""

    daemon_threads = True

    def __init__(self, target, login=None, port=0):
        super().__init__(("127.0.0.1", port), None)
        self.target, self.login, self.port = target, login, self.server_address[1]
        # The hosts that callers asked for, which are never dialled.
        self.asked = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, caller, _):
        with suppress(OSError):
            if self.greet(caller):
                with self.dial() as server:
                    threading.Thread(target=_copy, args=[server, caller], daemon=True).start()
                    _copy(caller, server)

    def greet(self, caller):
        return True

    def dial(self):
        return socket.create_connection(("127.0.0.1", self.target))


class Service(Relay):
    """Joins each connection to the first of its `endpoints`, all on loopback, that listens on the same port."""

    allow_reuse_address = True

    def __init__(self, port):
        self.endpoints = []
        super().__init__(port, port=port)

    def dial(self):
        for address in self.endpoints:
            with suppress(OSError):
                return socket.create_connection((address, self.target))
        raise ConnectionRefusedError


class HttpProxy(Relay):
    def greet(self, caller):
        with caller.makefile("rb") as stream:
            head = b"".join(iter(lambda: stream.readline().rstrip(b"\r\n"), b""))
        self.asked.append(head.split()[1].decode().rpartition(":")[0])
        is_known = not self.login or b"Basic " + b64encode(":".join(self.login).encode()) in head
        caller.sendall(b"HTTP/1.1 %s\r\n\r\n" % (b"200 OK" if is_known else b"407 Proxy Authentication Required"))
        return is_known


class SocksProxy(Relay):
    def greet(self, caller):
        def read(count):
            return caller.recv(count, socket.MSG_WAITALL)

        def field():
            return read(read(1)[0]).decode()

        read(1), field()
        caller.sendall(b"\5\2" if self.login else b"\5\0")
        if self.login:
            read(1)
            is_known = (field(), field()) == self.login
            caller.sendall(b"\1\0" if is_known else b"\1\1")
            if not is_known:
                return False
        self.asked.append(field() if read(4)[3] == 3 else socket.inet_ntoa(read(4)))
        read(2)
        caller.sendall(b"\5\0\0\1" + bytes(6))
        return True


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
