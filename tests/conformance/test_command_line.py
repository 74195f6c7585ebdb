"""`orchestrator sandbox --karpenter`, with the real program."""

import signal
import subprocess
from pathlib import Path

import pytest

from orchestrator import processes
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.stack import BIN

pytestmark = pytest.mark.conformance


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_karpenter_runs_outside_the_hosts_network_and_ends_with_the_sandbox(
    karpenter_program, monkeypatch, tmp_path, ending
):
    # A killed sandbox leaves its folder behind.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [BIN / "orchestrator", "sandbox", "--nodes=2", "--karpenter", karpenter_program]
    sandbox = processes.spawn(command, log=tmp_path / "log")
    try:
        eventually(lambda: sandbox.poll() or "export KUBECONFIG" in (tmp_path / "log").read_text(), timeout=180)
        assert sandbox.poll() is None, (tmp_path / "log").read_text()
        api = KubeApi(Credentials.discover(kubeconfig=tmp_path / "home/sandbox/kubeconfig"))
        assert [name_of(node)[:11] for node in api.items(NODE)] == ["kwok-node-1", "kwok-node-2"]
        children = subprocess.check_output(["pgrep", "-P", str(sandbox.pid)], text=True).split()
        (pid,) = (each for each in children if Path(f"/proc/{each}/exe").samefile(karpenter_program))
        listeners = subprocess.check_output(["ss", "--listening", "--tcp", "--udp", "--processes"], text=True)
        assert f"pid={sandbox.pid}," in listeners
        assert f"pid={pid}," not in listeners

        sandbox.send_signal(ending)

        eventually(lambda: not is_running(pid))
    finally:
        processes.stop([sandbox], grace=60)
