"""A script that becomes another program, in a network that has only a loopback interface of its own.

    confine.py FOLDER PORT in|out PROGRAM [ARGUMENT...]

First it listens on PORT in that network, and hands the listener to whoever awaits it in FOLDER. With `in`, it also
hands over a channel on which to ask for sockets of that network, by which the program can be called.
It imports nothing of ours, because only a process with a single thread can enter a new user namespace.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


@contextmanager
def handover_address(folder: str) -> Iterator[str]:
    """By way of a descriptor, since a socket's path may have only 107 bytes and the folder's can be longer."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/handover"
    finally:
        os.close(descriptor)


def _leave_network() -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWUSER | _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _supply_sockets() -> socket.socket:
    """Returns a channel that answers each byte with a new socket, until it is closed."""
    channel, ours = socket.socketpair()
    if os.fork():
        ours.close()
        return channel
    channel.close()
    try:
        while ours.recv(1):
            with socket.socket() as made:
                socket.send_fds(ours, [b"s"], [made.fileno()])
    finally:
        os._exit(0)


def main(folder: str, port: str, direction: str, program: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as parent:
        with handover_address(folder) as address:
            parent.connect(address)
        try:
            _leave_network()
        except OSError as error:
            sys.exit(
                f"it was not started, because it listens on every interface and cannot be given a network of its own "
                f"here ({error.strerror}); allow unprivileged user namespaces, so that `unshare -Urn true` works"
            )
        channels = [_supply_sockets()] if direction == "in" else []
        with socket.create_server(("127.0.0.1", int(port))) as listener:
            socket.send_fds(parent, [b"listener"], [each.fileno() for each in (listener, *channels)])
    os.chdir(folder)
    try:
        os.execv(program, [program, *arguments])
    except OSError as error:
        sys.exit(f"cannot run {program}: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
