"""A rollout one pass at a time, for the orders of events that real workers rarely produce."""

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.servers.proxy import WRITE


def reboot(fleet, name, kernel):
    before = boot_id_of(fleet.node(name))
    fleet.annotate(NODE, name, {PREFIX + "boot": "again", PREFIX + "kernel": kernel})
    eventually(lambda: boot_id_of(fleet.node(name)) != before)


def test_not_ready_node_that_uses_up_the_budget_is_taken_first(fleet, rollout):
    fleet.pool(budgets=[{"nodes": "1"}])
    fleet.nodes("a", "b", "c")
    fleet.set_ready("c", "False")
    rollout.start(nodePool="default")

    assert rollout.finish() == "Succeeded"


def test_command_does_not_commit_for_a_rollout_that_was_cancelled_a_moment_ago(fleet, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    rollout.start(nodePool="default")
    (command,) = stepper.client.list()
    rollout.change(cancelled=True)
    fleet.initialize(command.nodes[1].name)

    assert stepper.finish(command.id).phase is Phase.CANCELLED
    assert rollout.finish() == "Cancelled"
    assert fleet.is_alive("a")


def test_slot_is_kept_while_a_machine_is_down_although_it_was_uncordoned_or_its_node_deleted(fleet, rollout):
    fleet.plain("a", "b", role="metal")
    holding = rollout.start(selector="role=metal", action="drain", command={"expect": {"kernelVersion": "9.*"}})
    assert holding == {"a": "Drained", "b": "Queued"}

    fleet.set_ready("a", "False")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": None}})
    assert rollout.advance() == holding
    fleet.api.delete(NODE, fleet.node("a"))
    assert rollout.advance() == holding

    fleet.plain("a", role="metal")
    assert rollout.advance() == {"a": "Failed", "b": "Skipped"}


def test_fault_in_a_running_spec_pauses_it_and_lets_no_node_past_its_expectation(fleet, rollout):
    fleet.plain("a", role="metal")
    rollout.start(selector="role=metal", action="drain", command={"expect": {"kernelVersion": "9.*"}})
    rollout.change(window={"schedule": "0 2 * * 5-MON", "duration": "1h"})
    reboot(fleet, "a", "6.1.0")

    assert rollout.advance() == {"a": "Drained"}
    assert "is not a cron schedule" in rollout.status["message"]

    rollout.change(window=None)
    assert rollout.finish() == "Failed"
    assert fleet.cordoned() == ["a"]


def test_return_to_a_blocked_node_uses_the_replacement_that_it_already_has(fleet, proxy, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    rollout.start(nodePool="default", command={"force": True})
    (command,) = stepper.client.list()
    replacement = command.nodes[1].name
    fleet.pod("precious", "a", {DO_NOT_DISRUPT: "true"})
    fleet.initialize(replacement)
    fleet.pod("squatter", fleet.api.get(NODE_CLAIM, replacement)["status"]["nodeName"])
    stepper.advance(minutes=11)
    assert rollout.advance() == {"a": "Queued"}

    fleet.annotate(POD, "precious", {DO_NOT_DISRUPT: None}, "default")

    stepper.advance(seconds=6)
    assert rollout.finish() == "Succeeded"
    assert len(proxy.seen("POST .*/nodeclaims")) == 1


def test_rollout_ends_the_same_way_when_every_other_write_loses_its_answer(fleet, proxy, stepper, rollout):
    fleet.nodes("a", "b")
    rollout.fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodePool": "default"}))

    def flip(_):
        rule.lose_answer = not rule.lose_answer

    rule = proxy.on(f"^({WRITE}) (?!.*leases)", before=flip)

    assert rollout.finish() == "Succeeded"
    assert len(fleet.claim_names()) == len(proxy.seen("POST .*/nodeclaims")) == len(stepper.client.list()) == 2
    assert fleet.marked() == []


def test_rollout_says_what_error_it_is_retrying_and_goes_on_afterwards(fleet, proxy, rollout):
    fleet.nodes("a")
    proxy.on("GET .*/nodepools/", status=403)

    rollout.start(nodePool="default")
    assert "answered 403" in rollout.status["message"]

    proxy.heal()
    assert rollout.finish() == "Succeeded"


def test_command_that_cannot_be_read_keeps_its_slot_and_the_other_nodes_go_on(fleet, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b")
    rollout.start(nodePool="default", maxParallel=2)
    newer, other = (node["command"] for node in rollout.status["nodes"])
    stepper.redis.hset(store.key("disruption", "command", newer), "version", 99)

    rollout.change(cancelled=True)

    eventually(lambda: rollout.advance() and stepper.client.get(other).phase == Phase.CANCELLED)
    first = rollout.status["nodes"][0]
    assert first["stage"] == "Active" and "newer release" in first["message"]


def test_finished_command_whose_copy_is_damaged_is_read_from_its_record(fleet, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    rollout.start(nodePool="default")
    command = rollout.status["nodes"][0]["command"]
    fleet.initialize(stepper.client.get(command).nodes[1].name)
    stepper.finish(command)

    stepper.redis.hset(store.key("disruption", "command", command), "status", "{")

    assert rollout.finish() == "Succeeded"
