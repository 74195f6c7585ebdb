"""The liveness probe of a worker or watcher."""

import socket

import pytest
import urllib3

from orchestrator import processes
from orchestrator.settings import Settings
from workers import startup


@pytest.fixture
def port():
    return processes.free_ports(1)[0]


def status(port):
    return urllib3.request("GET", f"http://127.0.0.1:{port}/healthz", retries=False, timeout=60).status


def test_probe_passes_from_the_first_heartbeat_until_a_loop_is_stuck(port, monkeypatch):
    probe = startup.Probe(Settings(probe_port=port))
    assert status(port) == 503

    probe.heartbeat("sweeper")
    assert status(port) == 200

    monkeypatch.setattr(startup, "_STUCK_SECONDS", 0)
    assert status(port) == 503


def test_probe_answers_after_a_caller_that_says_nothing_and_one_that_speaks_no_http(port):
    startup.Probe(Settings(probe_port=port)).heartbeat("sweeper")

    with socket.create_connection(("127.0.0.1", port)), socket.create_connection(("127.0.0.1", port)) as confused:
        confused.sendall(b"\x16\x03\x01\r\n\r\n")

        assert status(port) == 200
