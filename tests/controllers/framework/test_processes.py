"""The framework controller as real processes."""

import json
import re
import signal
import subprocess
from itertools import count, pairwise
from pathlib import Path

import orjson
import pytest

from orchestrator.controllers.framework.controller import CONTROLLER
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import annotations_of, name_of, uid_of
from orchestrator.sdk.testing.passes import lapse_lease
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.framework import play
from tests.controllers.framework.player.invariants import check_invariants
from tests.support.history import History
from tests.support.kubectl import kubectl
from tests.support.manifests.frameworks import framework, role
from tests.support.stack import cli


def completed(space, name="job"):
    def check():
        status = frameworks.status_of(space.get(FRAMEWORK, name))
        return status if status and status.state == "Completed" else None

    return eventually(check)


def test_every_outcome_recorded_from_frameworkcontroller_is_reproduced(plane, stack, capsys):
    stack.serve("framework", workers=2)
    cases = Path(__file__).with_name("cases")

    exit_code = play.main([str(cases), f"--kubeconfig={plane.kubeconfig}", "--jobs=20"])

    report = capsys.readouterr().out
    assert exit_code == 0, report
    assert f"{len(list(cases.glob('*.json')))} passed, 0 failed" in report
    assert "Traceback" not in stack.log()


def test_life_of_frameworks_from_the_shell(plane, fleet, space, stack, proxy, tmp_path):
    fleet.plain("n")
    config = tmp_path / "config.yaml"
    config.write_text("logObjectSnapshot: {task: {onTaskDeletion: false}}\n")
    stack.serve("framework", workers=1, ORCHESTRATOR_FRAMEWORK_CONFIG=str(config))
    secret = [{"name": "main", "image": "simulated", "env": [{"name": "PASSWORD", "value": "hunter2"}]}]
    crash = {"exit-code": 3, "output": "loading\n\x1b[31m[bold]out of cheese"}
    space.create(FRAMEWORK, framework(role("a"), role("a"), name="twins"))
    for depth in (300, 1100):
        deep = json.dumps(framework(role(deep="X"), name=f"deep{depth}")).replace('"X"', "[" * depth + "]" * depth)
        space.api.request("POST", FRAMEWORK.path(namespace=space.name), orjson.Fragment(deep))
    space.create(FRAMEWORK, framework(role("w", retries=1, sim=crash, containers=secret), retries=1))

    shown = stack.cli("describe", "framework", "job", "-n", space.name, "--watch")

    assert shown.returncode == 0, shown.stderr
    last = shown.stdout.split("Framework:")[-1]
    assert re.search(r"w-0 +Completed +1 +n +198\.18\.\S+ +ContainerUnrecognizedFailed \(3\)", last)
    assert "| loading" in last and "[bold]out of cheese" in last and "\x1b" not in shown.stdout
    assert re.search(r"job +Completed +1 +3 ", kubectl(plane, "get", "frameworks", "-n", space.name))
    completed(space, "twins")
    assert "the role 'a' appears 2 times" in kubectl(plane, "describe", "framework", "twins", "-n", space.name)
    for name in ("deep300", "deep1100"):
        assert "nested more than 64 levels deep" in completed(space, name).outcome.diagnostics
    missing = stack.cli("describe", "framework", "nope", "-n", space.name)
    assert (missing.returncode, missing.stdout) == (3, "")
    assert "no Framework 'nope'" in missing.stderr

    space.delete(FRAMEWORK, "job")
    log = eventually(lambda: "OnFrameworkDeletion" in (lines := stack.whole_lines()) and lines)
    snapshots = [(trigger, json.loads(text)) for trigger, text in re.findall(r": (\w+): ObjectSnapshot: (.*)", log)]
    assert {(trigger, obj["kind"], name_of(obj)) for trigger, obj in snapshots} == {
        ("OnTaskRetry", "Task", "job-w-0"),
        ("OnFrameworkRetry", "Framework", "job"),
        ("OnPodDeletion", "Pod", "job-w-0"),
        ("OnFrameworkDeletion", "Framework", "job"),
    }
    assert "hunter2" not in stack.log()


def test_barrier_holds_until_every_task_has_an_address_and_exports_them_in_order(space, stack, tmp_path):
    stack.serve("framework", workers=1)
    space.create(FRAMEWORK, framework(role("ps"), role("worker", tasks=2)))
    eventually(lambda: len(space.names(POD)) == 3)
    space.run_pod("job-worker-1", "192.0.2.1")
    space.run_pod("job-ps-0", "2001:db8::1")
    env = {"FC_FRAMEWORK_NAMESPACE": space.name, "FC_FRAMEWORK_NAME": "job", "BARRIER_CHECK_INTERVAL_SEC": "5"}

    barrier = stack.spawn("barrier", "--directory", tmp_path, env=env)
    eventually(lambda: "waiting for the address of task" in stack.log(barrier))
    assert not (tmp_path / "injector.sh").exists()
    space.run_pod("job-worker-0", "192.0.2.2")

    assert barrier.wait(60) == 0
    script = 'FB_PS_PORT=1 FB_WORKER_PORT=2 . "$0" && printenv FB_WORKER_IPS FB_WORKER_ADDRESSES FB_PS_ADDRESSES'
    exported = subprocess.run(["sh", "-c", script, tmp_path / "injector.sh"], capture_output=True, text=True).stdout
    assert exported.split() == ["192.0.2.2,192.0.2.1", "192.0.2.2:2,192.0.2.1:2", "[2001:db8::1]:1"]
    assert name_of(json.loads((tmp_path / "framework.json").read_text())) == "job"


def test_bad_configuration_stops_a_process_as_it_starts(plane, tmp_path, monkeypatch):
    (tmp_path / "frameworkcontroller.yaml").write_text("podFailureSpec: [{code: 210, podPatterns: [{nameRegex: a}]}]")
    monkeypatch.chdir(tmp_path)

    result = cli("up", "--controllers", "framework", env={"KUBECONFIG": str(plane.kubeconfig)})

    assert result.returncode == 2
    assert "frameworkcontroller.yaml: podFailureSpec: the code 210 is reserved" in result.stderr


@pytest.mark.thorough
def test_workers_killed_after_their_writes_change_no_outcome_and_leak_no_pod(fleet, space, stack, proxy):
    fleet.plain("n")
    stack.serve("framework", workers=1)
    statuses, pods = History(space.api, FRAMEWORK), History(space.api, POD)
    work_queue, writes, killed = WorkQueue(stack.redis, CONTROLLER.queue), count(1), []

    def kill_the_writer(line):
        # After the ConfigMap, a pod, a status and a delete, among others.
        if next(writes) in (2, 7, 12, 15, 19):
            killed.append(line)
            stack.workers[0].send_signal(signal.SIGKILL)

    def finishes():
        if stack.workers[0].poll() is not None:
            lapse_lease(work_queue, space.key("job"))
            stack.workers[0] = stack.spawn("worker")
        return space.get(FRAMEWORK, "job").get("status", {}).get("state") == "Completed"

    proxy.on("^(POST|PATCH|DELETE) .*/(frameworks|pods|configmaps)", after=kill_the_writer)
    space.create(FRAMEWORK, framework(role(retries=2, sim={"exit-code": 7})))
    eventually(finishes, timeout=200)

    for history in (statuses, pods):
        history.watch.stop()
    assert len(killed) == 5
    status = completed(space)
    assert (status.outcome.code, [task.attempt_status.id for _, task in status.tasks()]) == (7, [2])
    assert [(each.task_attempt, each.code) for each in status.orchestrator.history] == [(0, 7), (1, 7), (2, 7)]
    assert space.names(POD) == [] and space.get(CONFIG_MAP, "job-attempt") is None
    versions = [change.obj for change in statuses.changes if uid_of(change.obj) == uid_of(space.get(FRAMEWORK, "job"))]
    for old, new in pairwise(versions):
        check_invariants(old, new)
    attempts = [annotations_of(change.obj)["FC_TASK_ATTEMPT_ID"] for change in pods.changes]
    assert attempts == sorted(attempts) and set(attempts) == {"0", "1", "2"}
