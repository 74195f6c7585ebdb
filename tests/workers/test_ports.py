"""A port that is chosen for a child process is still free when that starts."""

import socket

import pytest

from orchestrator import processes


def test_chosen_port_is_kept_for_a_server_that_asks_for_it():
    (port,) = processes.free_ports(1)

    # Like the kernel's own choice for an outgoing connection, this takes only a port that nothing holds.
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(("127.0.0.1", port))
    socket.create_server(("127.0.0.1", port)).close()
