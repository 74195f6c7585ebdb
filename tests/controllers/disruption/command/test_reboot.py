"""`action: reboot`."""

import subprocess

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.controllers.disruption.checks import reboots
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.pods import reboot_job
from orchestrator.kube.objects.kinds import DAEMON_SET, JOB, NAMESPACE, NODE, POD, RESOURCE_QUOTA
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.settings import Settings
from tests.support.clients import kube_transport
from tests.support.rollouts import Rollout


@pytest.fixture
def stuck_pod(fleet, stepper, monkeypatch):
    """Starts a reboot whose pod on `a` the simulated kubelet leaves Pending, so that a test can report on it."""
    monkeypatch.setattr(reboot_job, "settings", lambda: Settings(reboot_image="registry.invalid/busybox"))

    def bound():
        found = fleet.api.items(POD, "kube-system", fieldSelector="spec.nodeName=a")
        return [each for each in found if "containerStatuses" in each["status"]]

    def start(command_id="c", candidates=("a",), **fields):
        stepper.start(command_id, candidates=candidates, action="reboot", **fields)
        stepper.until(lambda _: bound(), command_id)
        return bound()[0]

    return start


def report(fleet, pod, status):
    """In place of what the simulated kubelet has said of its containers. A pod that is refused has no such status."""
    fleet.patch(POD, name_of(pod), {"status": {"containerStatuses": None, **status}}, "kube-system", "status")


def in_state(**state):
    container = {"name": "reboot", "image": "busybox", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [{**container, "state": state}]}


def exited(code, reason="Error", message=""):
    return {"phase": "Failed", **in_state(terminated={"exitCode": code, "reason": reason, "message": message})}


def boot(fleet, name):
    before = boot_id_of(fleet.node(name))
    fleet.annotate(NODE, name, {PREFIX + "boot": before})
    eventually(lambda: boot_id_of(fleet.node(name)) != before)


def test_node_is_drained_rebooted_tested_and_returned_to_service(fleet, stepper, record_changes):
    fleet.plain("a")
    fleet.workload("web")
    fleet.plain("b")
    fleet.annotate(NODE, "a", {PREFIX + "next-kernel": "6.8.1"})
    fleet.job_gate("test", "onNewNode", "sleep 1")
    before, seen = boot_id_of(fleet.node("a")), record_changes(NODE)

    stepper.start(candidates=["a"], action="reboot", expect={"kernelVersion": "6.8.*"}, gates=["test"])
    stepper.until(lambda status: status.gates[0].state == "Running")
    assert (fleet.cordoned(), fleet.homes("web")) == (["a"], ["b"])
    status = stepper.finish()

    assert (status.phase, status.message, status.nodes[0].state) == (Phase.SUCCEEDED, "rebooted a", "Rebooted")
    assert len({boot_id_of(each) for each in seen if each["metadata"]["name"] == "a"} | {before}) == 2
    assert fleet.cordoned() == fleet.marked() == [] and not markers.marker_of(fleet.node("a"), markers.DRAINED)
    assert [job["metadata"]["labels"]["orchestrator.dev/job"] for job in fleet.api.items(JOB)] == ["gate"]


def test_machine_that_does_not_come_back_fails_and_stays_cordoned_while_the_other_returns(fleet, stepper):
    fleet.plain("a", "b")
    fleet.annotate(NODE, "a", {PREFIX + "reboot": "hang"})
    stepper.start(candidates=["a", "b"], action="reboot")
    stepper.until(
        lambda status: [each.message for each in status.nodes] == ["is down", "is rebooted and back in service"]
    )

    stepper.advance(minutes=11)

    status = stepper.finish()
    assert (status.phase, status.reason) == (Phase.FAILED, "RebootFailed")
    assert "not back within 10m: a is down" in status.message
    assert (fleet.cordoned(), fleet.api.items(JOB)) == (["a"], [])


@pytest.mark.parametrize("reason", ["ExpectationNotMet", "GateFailed"])
def test_node_that_comes_back_wrong_stays_cordoned_until_it_is_released(fleet, stepper, reason):
    fleet.plain("a")
    fleet.job_gate("test", "onNewNode", "exit 1")
    check = {"gates": ["test"]} if reason == "GateFailed" else {"expect": {"kernelVersion": "9.*"}}

    stepper.start(candidates=["a"], action="reboot", **check)

    assert (stepper.finish().reason, fleet.cordoned()) == (reason, ["a"])
    stepper.start("back", candidates=["a"], action="release")
    assert fleet.cordoned() == []


def test_job_starts_only_when_its_command_lets_it_and_not_while_frozen(fleet, proxy, stepper):
    def is_suspended():
        return fleet.api.items(JOB)[0]["spec"]["suspend"]

    fleet.plain("a")
    fleet.annotate(NODE, "a", {PREFIX + "reboot": "hang"})
    proxy.on("PATCH .*/jobs", status=500)
    stepper.start(candidates=["a"], action="reboot")
    assert is_suspended()

    proxy.heal()
    stepper.settle("c")
    assert not is_suspended()

    assert kube_transport(fleet.api).freeze(FreezeSpec()).rebooting == ["a"]
    stepper.settle("c")
    assert is_suspended()


def test_reboot_is_refused_if_more_pods_would_wait_for_the_node_than_their_budget_allows(fleet, stepper):
    fleet.plain("a")
    fleet.workload("web", 2)
    fleet.pdb("web", minAvailable=1)

    reason, message = stepper.refusal(candidates=["a"], action="reboot")

    assert reason == "Blocked" and "2 pods of Deployment default/web cannot leave a" in message


def test_pods_that_come_back_past_the_cordon_are_not_rebooted_beyond_their_budget(fleet, stepper):
    fleet.plain("a")
    fleet.workload("web", 2, pod={"tolerations": [{"operator": "Exists"}]})
    fleet.pdb("web", minAvailable=1)
    # They are not tied to their node, but find no room on this one.
    fleet.plain("full", capacity={"pods": "0"})

    stepper.start(candidates=["a"], action="reboot", placement=False)

    stepper.until(lambda status: "2 pods came back past the cordon" in status.message)
    assert fleet.api.items(JOB) == []


def test_cordon_that_was_there_before_stays(fleet, stepper):
    fleet.plain("a")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": True}})
    stepper.start(candidates=["a"], action="reboot")

    assert (stepper.finish().phase, fleet.cordoned()) == (Phase.SUCCEEDED, ["a"])


def test_node_that_could_not_be_rebooted_is_refused_before_it_is_drained(fleet, stepper):
    def refusal(name, **fields):
        return stepper.refusal(name, candidates=[name], action="reboot", **fields)

    fleet.plain("a", "dead", "strict")
    fleet.nodes("pooled")
    fleet.set_ready("dead", "False")

    assert "none, reboots nothing" in refusal("a", rebootWith="provider")[1]
    assert "Karpenter reboots nothing" in refusal("pooled", rebootWith="provider")[1]
    assert "it would start no Job" in refusal("dead")[1]
    level = "pod-security.kubernetes.io/enforce"
    fleet.patch(NAMESPACE, "kube-system", {"metadata": {"labels": {level: "baseline"}}})
    try:
        plan = eventually(lambda: stepper.plan(candidates=["strict"], action="reboot").plan.blockers)
        assert "its privileged pod is rejected" in plan[0].message
    finally:
        fleet.patch(NAMESPACE, "kube-system", {"metadata": {"labels": {level: None}}})


def test_job_is_refused_on_a_system_that_it_cannot_reboot_unless_the_image_is_the_administrators(
    fleet, stepper, monkeypatch
):
    systems = {
        "talos": "Talos (v1.9.1)",
        "rocket": "Bottlerocket OS 1.30.0 (aws-k8s-1.31)",
        "win": "Windows Server 2022",
    }
    fleet.plain(*systems)
    for name, system in systems.items():
        fleet.patch(NODE, name, {"status": {"nodeInfo": {"osImage": system}}}, subresource="status")

        reason, message = stepper.refusal(name, candidates=[name], action="reboot")

        assert reason == "RebootFailed" and f"on {system.split()[0]}; use --reboot-with provider" in message
    assert fleet.cordoned() == []

    monkeypatch.setattr(reboots, "settings", lambda: Settings(reboot_image="mirror.example:5000/library/busybox:1.36"))
    assert all(stepper.plan(candidates=[name], action="reboot").plan.blockers for name in systems)

    monkeypatch.setattr(reboots, "settings", lambda: Settings(reboot_image="registry.example/reboot"))
    assert [name for name in systems if stepper.plan(candidates=[name], action="reboot").plan.blockers] == ["win"]


def test_rollout_with_a_node_that_no_job_can_reboot_is_refused_before_it_touches_any(fleet, proxy, stepper):
    fleet.plain("a", role="metal")
    fleet.plain("win", role="metal", **{"kubernetes.io/os": "windows"})
    rollout = Rollout(fleet, stepper)

    rollout.start(selector="role=metal", action="reboot")

    assert rollout.status["phase"] == "Refused"
    assert "cannot reboot win: the Job cannot run on Windows; use" in rollout.status["message"]
    assert proxy.seen("PATCH /api/v1/nodes") == []


def test_job_has_the_priority_that_a_kubelet_under_pressure_admits(fleet, stuck_pod):
    fleet.plain("a")

    assert stuck_pod()["spec"]["priority"] >= 2_000_000_000


def test_job_goes_without_a_priority_that_its_namespace_may_not_use(fleet, stepper):
    fleet.plain("a")
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    spec = {"hard": {"pods": "0"}, "scopeSelector": {"matchExpressions": [scope]}}
    quota = fleet.api.create(
        RESOURCE_QUOTA, RESOURCE_QUOTA.new({"name": "critical", "namespace": "kube-system"}, spec=spec)
    )
    try:
        eventually(lambda: fleet.api.get(RESOURCE_QUOTA, "critical", "kube-system")["status"].get("used"))
        stepper.start(candidates=["a"], action="reboot")
        status = stepper.finish()
    finally:
        fleet.api.delete(RESOURCE_QUOTA, quota)

    assert status.phase is Phase.SUCCEEDED
    assert "has no priority" in status.warnings[0] and "quota" in status.warnings[0]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (exited(127, message="sh: nsenter: not found\n" * 2), "failed with exit code 127 (sh: nsenter: not found)"),
        (exited(128, "StartError", 'exec: "sh": not found'), 'failed with exit code 128 (exec: "sh": not found)'),
        (exited(1), "failed with exit code 1 (Error)"),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "The node had condition: [DiskPressure]. "},
            "was refused by the kubelet (Evicted): The node had condition: [DiskPressure]",
        ),
    ],
)
def test_failed_job_ends_the_command_at_once_and_its_node_returns_to_service(fleet, stepper, stuck_pod, ending, cause):
    fleet.plain("a")
    fleet.workload("web")

    report(fleet, stuck_pod(), ending)

    status = stepper.finish()
    assert (status.phase, status.reason, status.nodes[0].state) == (Phase.FAILED, "RebootFailed", "Restored")
    assert status.message.startswith(f"after the commit, a was not rebooted, since its Job {cause}. It is back in")
    assert "stays cordoned" not in status.message
    assert fleet.cordoned() == fleet.marked() == fleet.api.items(JOB) == []
    eventually(lambda: fleet.homes("web") == ["a"])


@pytest.mark.parametrize(
    "ending",
    [
        exited(143),
        exited(255, "Unknown"),
        exited(137, "ContainerStatusUnknown"),
        exited(1) | {"reason": "Terminated"},
        {"phase": "Failed", "reason": "NodeShutdown"},
    ],
)
def test_pod_that_dies_of_the_reboot_is_no_failure_and_is_not_run_again(
    fleet, stepper, stuck_pod, record_changes, ending
):
    fleet.plain("a")
    seen = record_changes(POD)

    report(fleet, stuck_pod(), ending)

    status = stepper.until(lambda status: "its Job" in status.message)
    assert (status.phase, fleet.cordoned()) == (Phase.TERMINATING, ["a"])
    boot(fleet, "a")
    assert (stepper.finish().phase, fleet.cordoned()) == (Phase.SUCCEEDED, [])
    assert len({name_of(each) for each in seen}) == 1


@pytest.mark.parametrize("is_cordoned", [True, False])
def test_daemon_that_the_shutdown_ended_is_made_again_while_the_node_is_closed(fleet, stepper, stuck_pod, is_cordoned):
    fleet.plain("a")
    fleet.workload("agent", kind=DAEMON_SET)
    fleet.job_gate("look", "onNewNode", "sleep 1")
    (daemon,) = fleet.pods("agent")
    stuck_pod(gates=["look"])

    # A kubelet with a `shutdownGracePeriod` ends its pods for good.
    fleet.patch(POD, name_of(daemon), {"status": {"phase": "Failed", "reason": "Terminated"}}, "default", "status")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": is_cordoned}})
    boot(fleet, "a")

    stepper.until(lambda status: status.gates[0].state == "Running")
    assert fleet.homes("agent") == fleet.cordoned() == ["a"] and name_of(fleet.pods("agent")[0]) != name_of(daemon)
    assert (stepper.finish().phase, fleet.cordoned(), fleet.marked()) == (Phase.SUCCEEDED, [], [])


def test_failed_job_does_not_open_a_node_that_has_gone_down(fleet, stepper, stuck_pod):
    fleet.plain("a")
    report(fleet, stuck_pod(), exited(1))
    fleet.set_ready("a", "False")
    eventually(lambda: is_true(fleet.api.items(JOB)[0], "Failed"))

    assert (stepper.settle("c").message, fleet.cordoned()) == ("a is down", ["a"])


def test_failed_job_does_not_open_a_node_that_an_earlier_reboot_left_unfit(fleet, stepper, request):
    fleet.plain("a")
    stepper.start("first", candidates=["a"], action="reboot", expect={"kernelVersion": "9.*"})
    assert stepper.finish("first").reason == "ExpectationNotMet"
    eventually(lambda: not fleet.api.items(POD, "kube-system"))

    report(fleet, request.getfixturevalue("stuck_pod")(), exited(1))

    assert "has not passed an earlier command's checks" in stepper.finish().message
    assert fleet.cordoned() == ["a"]


def test_node_whose_job_failed_returns_while_the_other_is_still_rebooting(fleet, stepper, stuck_pod):
    fleet.plain("a", "b")

    report(fleet, stuck_pod(candidates=["a", "b"]), exited(1))

    stepper.until(lambda _: fleet.cordoned() == ["b"])
    boot(fleet, "b")
    status = stepper.finish()
    assert (status.reason, [each.state for each in status.nodes]) == ("RebootFailed", ["Restored", "Rebooted"])


def test_pod_that_cannot_start_is_named_at_once_and_is_gone_before_its_node_returns(fleet, stepper, stuck_pod):
    fleet.plain("a")
    pod = stuck_pod()
    held = {"metadata": {"finalizers": [*pod["metadata"]["finalizers"], "example.com/hold"]}}
    fleet.patch(POD, name_of(pod), held, "kube-system")
    report(fleet, pod, in_state(waiting={"reason": "ImagePullBackOff"}))
    stepper.until(lambda status: "its Job has a container in ImagePullBackOff" in status.message)
    assert not fleet.api.items(JOB)[0]["spec"]["suspend"]

    stepper.advance(seconds=61)

    stepper.until(lambda _: is_deleting(fleet.api.items(POD, "kube-system")[0]))
    eventually(lambda: is_true(fleet.api.items(JOB)[0], "Suspended"))
    assert "is waiting for its Job to stop" in stepper.settle("c").message and fleet.cordoned() == ["a"]
    fleet.patch(POD, name_of(pod), {"metadata": {"finalizers": None}}, "kube-system")
    status = stepper.finish()
    assert "since its Job has a container in ImagePullBackOff. It is back in service" in status.message
    assert (status.reason, fleet.cordoned()) == ("RebootFailed", [])


def test_node_returns_to_service_if_the_cluster_rejects_its_job(fleet, proxy, stepper):
    fleet.plain("a")
    proxy.on("POST .*/jobs", status=422)

    stepper.start(candidates=["a"], action="reboot")

    assert "its Job cannot be made" in stepper.finish().message and fleet.cordoned() == []


@pytest.mark.parametrize(
    ("boot_id", "host", "code", "requests"),
    [
        ("this-boot", "exit 0", 0, ["systemctl reboot"]),
        ("an-earlier-boot", "exit 0", 0, []),
        ("this-boot", '[ "$1" = reboot ]', 0, ["systemctl reboot", "reboot"]),
        ("this-boot", "echo running; exit 5", 5, ["systemctl reboot", "reboot", "systemctl is-system-running"]),
        ("this-boot", "echo stopping; exit 1", 0, ["systemctl reboot", "reboot", "systemctl is-system-running"]),
    ],
)
def test_script_asks_only_in_its_own_boot_and_fails_only_if_the_host_stays_up(tmp_path, boot_id, host, code, requests):
    # With nothing else on the PATH, no real reboot is within the script's reach.
    log = tmp_path / "log"
    log.touch()
    for name, body in {"cat": "echo this-boot", "sleep": "", "nsenter": f'echo "$@" >>{log}; shift 4; {host}'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    ran = subprocess.run(
        ["/bin/sh", "-c", reboot_job.SCRIPT], env={"PATH": str(tmp_path), "BOOT_ID": boot_id}, check=False
    )

    assert (ran.returncode, log.read_text().splitlines()) == (code, [f"-t 1 -m -- {each}" for each in requests])
