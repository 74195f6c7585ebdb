"""`orchestrator up`, `sandbox` and `demo`, each as one command."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from orchestrator import Client, Phase, Unavailable, processes
from orchestrator.controllers import NAMES
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.spreads import SPREAD
from orchestrator.sandbox import binaries
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.spreads import spread
from tests.support.stack import BIN, cli

linux_only = pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds processes through /proc")


def processes_mentioning(folder):
    """Every process of ours has the test's folder in its command line or environment, or works in it."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            text = (entry / "cmdline").read_bytes() + (entry / "environ").read_bytes()
            if bytes(folder) in text + bytes((entry / "cwd").readlink()):
                found.append(int(entry.name))
    return found


def http(port, path, login=None):
    headers = urllib3.make_headers(basic_auth=login)
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", headers=headers, retries=False)
    return urllib3.HTTPResponse(status=0)


class Up:
    def __init__(self, plane, folder, *flags):
        self.http_port, self.flower_port = processes.free_ports(2)
        self.log = folder / "up.log"
        command = [BIN / "orchestrator", "up", f"--http-port={self.http_port}", f"--flower-port={self.flower_port}"]
        self.process = processes.spawn([*command, *flags], os.environ | {"KUBECONFIG": str(plane.kubeconfig)}, self.log)
        eventually(lambda: "Ready." in self.log.read_text())
        assert http(self.http_port, "/healthz").status == 200

    def await_ready(self):
        eventually(lambda: http(self.http_port, "/readyz").status == 200 and self.pids("flower"))

    def pids(self, role):
        return [int(pid) for pid in re.findall(rf'"process": "{role}", "pid": (\d+)', self.log.read_text())]


@pytest.fixture
def up(plane, fleet, tmp_path):
    up = Up(plane, tmp_path)
    yield up
    processes.stop([up.process], grace=30)
    print(up.log.read_text())


@linux_only
def test_flower_shows_a_commands_steps_behind_a_login_metrics_add_up_and_nothing_outlives_a_kill(fleet, up, tmp_path):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    eventually(lambda: http(up.flower_port, "/api/tasks").status == 401)
    login = (tmp_path / "home/flower-login").read_text().strip()
    eventually(lambda: http(up.flower_port, "/api/workers?status=true", login).json())

    with Client() as client:
        client.submit(id="c", candidates=["a"], launch=True)

        def retried_tasks():
            tasks = [task for task in http(up.flower_port, "/api/tasks", login).json().values() if "'c'" in str(task)]
            return tasks if any(task["name"] == "disruption.wait" and task["retries"] >= 2 for task in tasks) else None

        assert {task["name"] for task in eventually(retried_tasks)} == {
            "disruption.admit",
            "disruption.prepare",
            "disruption.wait",
        }
        assert "orchestrator_disruption_queue_depth 1.0" in http(up.http_port, "/metrics").data.decode()
        fleet.initialize(client.get("c").nodes[1].name)
        assert client.wait("c", timeout=60).phase is Phase.SUCCEEDED

    families = text_string_to_metric_families(http(up.http_port, "/metrics").data.decode())
    values = {sample.name.removeprefix("orchestrator_"): sample.value for each in families for sample in each.samples}
    assert values["disruption_queue_depth"] == 0
    assert values["nodeclaims_terminated_total"] == 1
    assert values["disruption_replacement_nodeclaim_initialized_seconds_count"] == 1

    assert len(processes_mentioning(tmp_path)) == 7
    up.process.kill()
    eventually(lambda: processes_mentioning(tmp_path) == [])


@linux_only
@pytest.mark.thorough
def test_up_restarts_what_dies_keeps_its_secrets_and_leaves_nothing_when_stopped(fleet, plane, up, tmp_path):
    fleet.nodes("a")
    assert cli("up", env={"KUBECONFIG": str(plane.kubeconfig)}).returncode == 3
    url_file = tmp_path / "home/redis-url"
    password = urllib3.util.parse_url(url_file.read_text().strip()).auth.lstrip(":")
    assert url_file.stat().st_mode & 0o077 == 0
    running = processes_mentioning(tmp_path)
    assert len(running) == 7
    assert not any(password.encode() in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in running)

    for pid in (*up.pids("redis"), *up.pids("worker")):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: len(up.pids("worker")) >= 4 and len(up.pids("redis")) == 2)
    up.await_ready()
    with Client() as client:
        assert client.wait(client.submit(candidates=["a"], launch=True).id, timeout=60).phase is Phase.SUCCEEDED
    assert http(up.http_port, "/healthz").status == 200

    up.process.terminate()
    assert up.process.wait(60) == 0
    assert processes_mentioning(tmp_path) == []
    assert password not in up.log.read_text()


def test_readyz_says_what_is_missing(stack, redis_server):
    (port,) = processes.free_ports(1)
    stack.spawn("serve", f"--http-port={port}")
    eventually(lambda: http(port, "/healthz").status == 200)

    unready = http(port, "/readyz")
    assert (unready.status, unready.data.count(b"\n")) == (503, 2)
    redis_server.kill()
    assert http(port, "/readyz").data == b"Redis cannot be reached\n"
    assert (http(port, "/metrics").status, http(port, "/healthz").status) == (503, 200)


@linux_only
@pytest.mark.long
@pytest.mark.timeout(600)
def test_demo_replaces_rolls_back_leaves_nothing_and_ignores_the_users_own_settings(tmp_path, redis_server):
    scratch = tmp_path / "scratch"
    (scratch / ".kube").mkdir(parents=True)
    # Opening a pipe that nobody writes blocks for ever, so a demo that read this would never end.
    os.mkfifo(scratch / ".kube/config")
    env = {
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "XDG_CACHE_HOME": str(binaries.cache_folder().parent),
        "KUBECONFIG": str(scratch / ".kube/config"),
        "ORCHESTRATOR_REDIS_URL": redis_server.url,
        "ORCHESTRATOR_CONTEXT": "production",
    }

    result = subprocess.run([BIN / "orchestrator", "demo"], env=os.environ | env, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    phases = dict.fromkeys(re.findall(r"^\d\d:\d\d:\d\d  (\w+)", result.stdout, re.MULTILINE))
    assert list(phases) == ["Pending", "Waiting", "Terminating", "Succeeded", "RollingBack", "Failed", "Returning"]
    assert re.search(r"Failed +after the commit, pod default/web-\S+ .* CrashLoopBackOff", result.stdout)
    assert result.stdout.count("web had at least 2 of 2 Ready") == result.stdout.count("$ orchestrator replace") >= 3
    assert re.search(r"Failed +pod default/web-\S+ has no place: .* untolerated taint", result.stdout)
    assert processes_mentioning(scratch) == []
    assert [path.name for path in scratch.iterdir()] == [".kube"]
    assert redis_server.redis.dbsize() == 0


@pytest.mark.thorough
def test_sandbox_serves_a_cluster_until_it_is_interrupted(tmp_path):
    kubeconfig = tmp_path / "home/sandbox/kubeconfig"
    sandbox = processes.spawn([BIN / "orchestrator", "sandbox", "--nodes=2"], log=tmp_path / "sandbox.log")
    try:
        eventually(lambda: "export KUBECONFIG" in (tmp_path / "sandbox.log").read_text(), timeout=180)
        api = KubeApi(Credentials.discover(kubeconfig=kubeconfig))
        assert [name_of(node) for node in api.items(NODE)] == ["node-1", "node-2"]
        assert "disruptions.orchestrator.dev created" in cli("install", env={"KUBECONFIG": str(kubeconfig)}).stdout
        assert json.loads(kubeconfig.read_text())["current-context"] == "orchestrator-sandbox"
    finally:
        processes.stop([sandbox], grace=60)

    assert sandbox.returncode == 0
    assert not kubeconfig.exists()


@pytest.mark.parametrize("provider", ["webhook", "cluster-api", "aws-asg", "autoscaler"])
@pytest.mark.thorough
def test_what_the_sandbox_prints_for_a_provider_replaces_its_nodes(provider, tmp_path):
    log, up_log = tmp_path / "sandbox.log", tmp_path / "up.log"
    started = [processes.spawn([BIN / "orchestrator", "sandbox", "--nodes=1", f"--provider={provider}"], log=log)]
    try:
        eventually(lambda: "Ctrl-C" in log.read_text(), timeout=180)
        _, advice = log.read_text().split("In another terminal:")
        *setup, up = re.findall(r"^  (.+)", advice, re.MULTILINE)
        (rollout,) = re.findall(r"Then try: (.+)", advice)
        http_port, flower_port = processes.free_ports(2)
        env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
        env |= {"ORCHESTRATOR_HTTP_PORT": str(http_port), "ORCHESTRATOR_FLOWER_PORT": str(flower_port)}
        started.append(processes.spawn(["sh", "-c", "\n".join([*setup, f"exec {up} --workers=1"])], env, up_log))
        eventually(lambda: http(http_port, "/readyz").status == 200)

        result = subprocess.run(["sh", "-c", "\n".join([*setup, rollout])], env=env, capture_output=True, timeout=200)

        assert (result.returncode, b"Succeeded  1/1" in result.stdout) == (0, True), result
    finally:
        processes.stop(started[1:], grace=30)
        processes.stop(started[:1], grace=60)

    assert not (tmp_path / "home/sandbox/env").exists()


def test_platform_without_binaries_is_told_what_to_do(monkeypatch, tmp_path):
    async def nothing_for_this_platform(*_):
        raise RuntimeError("No candidates were found for etcd")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_fetch", nothing_for_this_platform)

    with pytest.raises(Unavailable, match=r"could not fetch etcd, .*No candidates.*put those programs on PATH"):
        binaries.locate(binaries.KUBERNETES)


def test_old_python_is_told_what_to_do(tmp_path):
    root = Path(__file__).parents[2]
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_bytes((root / name).read_bytes())
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 10, 0)")

    command = ["make", "demo", f"PYTHON=env PYTHONPATH={tmp_path} {BIN / 'python'}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode != 0
    assert "Python 3.11 or newer is needed" in result.stdout
    assert not (tmp_path / ".venv").exists()


@pytest.mark.thorough
def test_up_serves_every_controller_and_registers_its_webhook_only_while_it_runs(plane, fleet, space, tmp_path):
    def registered():
        return [name_of(each) for kind in (MUTATING, VALIDATING) for each in plane.api.items(kind)]

    up = Up(
        plane,
        tmp_path,
        f"--controllers={','.join(NAMES)}",
        f"--webhook-port={processes.free_ports(1)[0]}",
        "--workers=1",
    )
    try:
        assert registered() == ["orchestrator-spread"] * 2
        with pytest.raises(KubeError, match="add up to 120"):
            space.create(SPREAD, spread("60%", "60%"))
        checked = cli("doctor", f"--controllers={','.join(NAMES)}", env={"KUBECONFIG": str(plane.kubeconfig)})
        assert checked.returncode == 0 and "the API server calls it" in checked.stdout, checked.stdout
    finally:
        processes.stop([up.process], grace=60)
        print(up.log.read_text())

    assert (up.process.returncode, registered()) == (0, [])
