"""`action: reboot`."""

import subprocess

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.controllers.disruption.checks import reboots
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.pods import reboot_job
from orchestrator.kube.objects.kinds import JOB, NAMESPACE, NODE
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.settings import Settings
from tests.support.clients import kube_transport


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

    monkeypatch.setattr(reboots, "settings", lambda: Settings(reboot_image="registry.example/reboot"))
    assert [name for name in systems if stepper.plan(candidates=[name], action="reboot").plan.blockers] == ["win"]


@pytest.mark.parametrize(("is_same_boot", "calls"), [(True, "-t 1 -m -- systemctl reboot\n"), (False, "")])
def test_script_asks_for_a_reboot_only_in_the_boot_that_it_was_made_for(tmp_path, is_same_boot, calls):
    # With nothing else on the PATH, no real reboot is within the script's reach.
    for name, body in {"cat": "echo this-boot", "nsenter": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    env = {"PATH": str(tmp_path), "BOOT_ID": "this-boot" if is_same_boot else "an-earlier-boot"}

    ran = subprocess.run(["/bin/sh", "-c", reboot_job.SCRIPT], env=env, capture_output=True, text=True, check=True)

    assert ran.stdout == calls
