"""A node that somebody's own tool reboots while it is drained."""

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.disruption.status import Requester
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_true
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sandbox import manifests
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.gates.test_arrivals import is_held
from tests.support.clients import kube_transport


def reboot(fleet, name):
    before = boot_id_of(fleet.node(name))
    fleet.annotate(NODE, name, {PREFIX + "boot": "again"})
    eventually(lambda: boot_id_of(node := fleet.node(name)) != before and is_true(node, "Ready"))


def carry_out(stepper, command_id, action, **fields):
    stepper.start(command_id, candidates=["a"], action=action, **fields)
    return stepper.finish(command_id)


def test_release_tests_a_node_only_if_it_has_booted_since_its_drain_and_until_it_passes(fleet, stepper, receiver):
    fleet.plain("a")
    fleet.gate("test", "onNewNode", timeout="1ms", http={"url": receiver.url})
    carry_out(stepper, "first", "drain", gates=["test"])
    assert (carry_out(stepper, "unchanged", "release").gates, fleet.cordoned()) == (None, [])

    carry_out(stepper, "second", "drain", gates=["test"])
    reboot(fleet, "a")
    carry_out(stepper, "third", "drain")
    receiver.status = 500
    status = carry_out(stepper, "broken", "release")
    assert (status.reason, status.nodes[0].message, fleet.cordoned()) == ("GateFailed", "stays cordoned", ["a"])

    receiver.status = 200
    status = carry_out(stepper, "mended", "release")
    assert (status.phase, status.gates[0].state, fleet.cordoned()) == (Phase.SUCCEEDED, "Passed", [])
    assert receiver.requests[-1].headers["X-Gate-Node"] == "a"


def test_release_tests_and_opens_a_rebooted_node_during_a_freeze(fleet, stepper, receiver):
    fleet.plain("a")
    fleet.gate("test", "onNewNode", http={"url": receiver.url})
    carry_out(stepper, "drain", "drain", gates=["test"])
    reboot(fleet, "a")
    fleet.api.create(FREEZE, FREEZE.new({"name": "cluster"}, spec={}))

    status = carry_out(stepper, "release", "release")

    assert (status.phase, status.gates[0].state, fleet.cordoned()) == (Phase.SUCCEEDED, "Passed", [])


def test_reboot_that_has_begun_tests_and_opens_its_node_during_a_freeze(fleet, stepper):
    fleet.plain("a")
    fleet.gate("test", "onNewNode", approval={})
    stepper.start(candidates=["a"], action="reboot", gates=["test"])
    stepper.until(lambda status: status.gates[0].awaits_approval)
    fleet.api.create(FREEZE, FREEZE.new({"name": "cluster"}, spec={}))

    kube_transport(fleet.api).decide(ApprovalSpec(subject="c", gate="test", approved=True))

    assert (stepper.settle("c").nodes[0].state, fleet.cordoned()) == ("Rebooted", [])


def test_release_is_refused_when_the_gate_that_must_test_the_node_is_gone(fleet, stepper):
    fleet.plain("a")
    fleet.gate("test", "onNewNode", approval={}, selector={})
    carry_out(stepper, "drain", "drain")
    reboot(fleet, "a")

    fleet.api.delete(GATE, fleet.api.get(GATE, "test"))

    assert "Gate test, which must test a, was deleted" in stepper.refusal(candidates=["a"], action="release")[1]


def test_drain_rollout_follows_the_release_that_the_tool_asked_for(fleet, stepper, rollout):
    fleet.plain("a", role="metal")
    fleet.gate("test", "onNewNode", approval={})
    rollout.start(selector="role=metal", action="drain", gates=["test"])
    rollout.until(lambda status: status["nodes"][0]["stage"] == "Drained")
    reboot(fleet, "a")
    stepper.start("tools", candidates=["a"], action="release")

    rollout.until(lambda status: status["nodes"][0].get("remedy") == "orchestrator approve tools test")
    kube_transport(fleet.api).decide(ApprovalSpec(subject="tools", gate="test", approved=True))

    assert (rollout.finish(), fleet.cordoned(), len(stepper.client.list())) == ("Succeeded", [], 2)


@pytest.mark.parametrize(("tool", "approved"), [("reboots", False), ("images", True)])
def test_drain_rollout_opens_a_node_that_is_back_only_once_it_has_passed(fleet, rollout, tool, approved):
    fleet.plain("a", role="metal")
    fleet.gate("test", "onNewNode", approval={}, selector={})
    rollout.start(selector="role=metal", action="drain", maxFailures=5)
    rollout.until(lambda status: status["nodes"][0]["stage"] == "Drained")

    if tool == "reboots":
        reboot(fleet, "a")
    else:
        fleet.api.delete(NODE, fleet.node("a"))
        fleet.api.create(NODE, manifests.plain_node("a", {}))
        assert is_held(fleet, "a")
    rollout.until(lambda status: "orchestrator approve" in status["nodes"][0].get("remedy", ""))
    assert fleet.cordoned() == ["a"]
    decision = ApprovalSpec(subject="r", gate="test", approved=approved)
    kube_transport(fleet.api, Requester("bob", "http")).decide(decision)

    assert (rollout.finish(), fleet.cordoned()) == (("Succeeded", []) if approved else ("Failed", ["a"]))
    assert rollout.status["nodes"][0]["approvals"][0]["decidedBy"] == "bob"
