"""How the sandbox runs a program that must not be seen on the network. Scripts take Karpenter's place."""

import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from orchestrator import Unavailable, processes
from orchestrator.sandbox.peers.relay import Relay
from orchestrator.sdk.testing.waiting import eventually
from tests.support.stack import cli


@pytest.fixture
def namespaces():
    if subprocess.run(["sh", "-c", "unshare -Urn true"], capture_output=True).returncode:
        pytest.skip("this machine allows no unprivileged user namespaces")


@pytest.fixture
def run_confined(namespaces, plane, tmp_path):
    yield lambda source, **options: plane.run_confined("script", script(tmp_path, source), {}, **options)
    plane.stop_confined("script")
    (plane.folder / "script.log").unlink()


def script(folder, source):
    path = folder / "program"
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o700)
    return path


def test_program_has_a_network_of_its_own_and_reaches_the_api_server(plane, run_confined):
    run_confined(f"""
import http.client, os, signal, socket, ssl
tls = ssl.create_default_context(cafile={str(plane.folder / "ca.crt")!r})
api = http.client.HTTPSConnection("127.0.0.1", {urlsplit(plane.api.host).port}, context=tls)
api.request("GET", "/readyz")
print(api.getresponse().status, os.readlink("/proc/self/ns/net"), flush=True)
signal.pause()
""")

    def printed():
        plane.check_alive()
        text = (plane.folder / "script.log").read_text()
        return text.endswith("\n") and text.split()

    status, network = eventually(printed)
    assert status == "200"
    assert network != str(Path("/proc/self/ns/net").readlink())


def test_program_that_listens_on_every_interface_can_be_called_on_the_chosen_port(plane, run_confined):
    def greeting():
        with socket.create_connection(("127.0.0.1", port)) as connection:
            return connection.recv(9)

    (port,) = processes.free_ports(1)
    run_confined(
        f"import socket\nserver = socket.create_server(('', {port}))\nwhile True: server.accept()[0].sendall(b'hello')",
        port=port,
    )

    assert [eventually(greeting) for _ in range(3)] == [b"hello"] * 3


def test_program_that_exits_is_reported_with_the_cause_and_not_its_stack_trace(plane, run_confined):
    with pytest.raises(Unavailable, match=r"script exited with code 2: panic: no such kind$"):
        run_confined(r"print('starting\npanic: no such kind\n\tmain.go:30'); exit(2)")
        eventually(plane.check_alive)


def test_program_is_not_started_where_it_cannot_be_confined(namespaces, tmp_path):
    program = script(tmp_path, "print('started')")

    with closing(Relay(tmp_path, processes.free_ports(1)[0])) as relay:
        # A user who has no id in its namespace may not make another.
        result = subprocess.run(["unshare", "--user", *relay.command(program)], capture_output=True, text=True)

    assert (result.returncode, result.stdout) == (1, "")
    assert "allow unprivileged user namespaces" in result.stderr


@pytest.mark.parametrize(("name", "cause"), [("missing", "there is no program at"), ("text", "is not executable")])
def test_sandbox_refuses_a_karpenter_that_cannot_be_run(tmp_path, name, cause):
    (tmp_path / "text").touch()

    result = cli("sandbox", "--karpenter", tmp_path / name)

    assert result.returncode == 2
    assert cause in result.stderr
