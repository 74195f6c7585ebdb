"""Nodes of the control plane."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.checks.control_plane import is_control_plane
from orchestrator.kube.objects.kinds import JOB, NODE
from tests.support.rollouts import Rollout

ROLE = {"node-role.kubernetes.io/control-plane": ""}
REBOOT = {"action": "reboot", "override": ["control-plane", "budget", "unhealthy"]}


@pytest.mark.parametrize(
    ("role", "expected"), [("control-plane", True), ("master", True), ("etcd", True), ("worker", False)]
)
def test_role_says_whether_a_node_is_of_the_control_plane(role, expected):
    assert is_control_plane({"metadata": {"labels": {f"node-role.kubernetes.io/{role}": "true"}}}) == expected


def test_it_is_never_deleted_whatever_its_provider_and_may_be_drained(fleet, stepper):
    fleet.plain("plain", **ROLE)
    fleet.nodes("pooled", labels=ROLE)
    stepper.sync()
    listed = {each.name: each.blockers for each in stepper.client.nodes()}

    for number, fields in enumerate(
        [
            {"candidates": ["plain"], "provider": None},
            {"candidates": ["plain"], "provider": "none"},
            {"candidates": ["plain"], "provider": "autoscaler", "launch": True},
            {"candidates": ["pooled"], "launch": True},
        ]
    ):
        reason, message = stepper.refusal(f"r{number}", override=["control-plane"], **fields)
        assert (reason, [message]) == ("CannotTerminate", listed[fields["candidates"][0]])
        assert "is a control-plane machine" in message
    assert stepper.start(candidates=["plain"], action="drain").phase is Phase.SUCCEEDED


def test_reboot_takes_an_override_and_goes_one_at_a_time_across_commands(fleet, stepper):
    fleet.plain("a", "b", **ROLE)
    fleet.gate("person", "beforeCommit", approval={})

    assert "override `control-plane`" in stepper.refusal("unasked", candidates=["a"], action="reboot")[1]
    assert "one at a time" in stepper.refusal("both", candidates=["a", "b"], **REBOOT)[1]
    assert stepper.start("first", candidates=["a"], gates=["person"], **REBOOT).phase is Phase.WAITING
    stepper.rebuild()
    assert "command first holds a share" in stepper.refusal("second", candidates=["b"], **REBOOT)[1]

    stepper.client.cancel("first", 0)
    stepper.finish("first")
    stepper.start(candidates=["b"], **REBOOT)
    assert stepper.finish().message == "rebooted b"


def test_reboot_waits_for_the_other_members_at_admission_and_again_once_its_node_is_drained(fleet, stepper):
    fleet.plain("a", "b", **ROLE)
    fleet.block_drain("a")
    fleet.set_ready("b", "False")
    assert stepper.refusal(candidates=["a"], force=True, **REBOOT)[1].endswith("wait for b")

    fleet.set_ready("b", "True")
    assert stepper.start(candidates=["a"], force=True, **REBOOT).committed_at
    fleet.set_ready("b", "False")
    fleet.unblock_drain("a")
    stepper.until(lambda status: status.message.endswith("wait for b"))
    assert fleet.api.items(JOB) == []

    fleet.set_ready("b", "True")
    assert stepper.finish().nodes[0].state == "Rebooted"


def test_drain_rollout_takes_one_member_at_a_time_and_the_next_when_that_is_back(fleet, stepper, rollout):
    fleet.plain("a", "b", "c", **ROLE)
    fleet.set_ready("c", "False")
    stages = rollout.start(nodes=["a", "b"], action="drain", maxParallel=3, command={"override": ["unhealthy"]})
    assert stages == {"a": "Queued", "b": "Queued"}
    assert rollout.status["nodes"][0]["message"].endswith("wait for c")

    fleet.set_ready("c", "True")
    stepper.advance(seconds=6)
    assert rollout.advance() == {"a": "Drained", "b": "Queued"}
    assert Rollout(fleet, stepper, "other").start(nodes=["c"], action="drain") == {"c": "Queued"}
    assert "wait until a, which was drained, is back" in stepper.refusal(candidates=["c"], **REBOOT)[1]

    stepper.start("back", candidates=["a"], action="release")
    stepper.advance(seconds=6)
    rollout.until(lambda _: rollout.stages == {"a": "Done", "b": "Drained"})


def test_drain_rollout_waits_for_a_member_whose_node_is_gone_while_it_is_imaged(fleet, rollout, stepper):
    fleet.plain("a", "b", **ROLE)
    assert rollout.start(nodes=["a", "b"], action="drain", maxParallel=2) == {"a": "Drained", "b": "Queued"}

    fleet.api.delete(NODE, fleet.node("a"))
    stepper.advance(seconds=6)

    assert rollout.advance() == {"a": "Drained", "b": "Queued"}
