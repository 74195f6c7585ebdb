"""What every provider must do. No machine is leaked, doubled or wrongly removed."""

from contextlib import suppress

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.client.controls import ClusterControls
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.kube.objects.meta import pick
from orchestrator.kube.objects.nodes import boot_id_of
from tests.controllers.disruption.providers.crashes import Crashes
from tests.controllers.disruption.providers.groups import NAME
from tests.support.waiting import eventually

# An autoscaler removes a machine that never joins only after many minutes, and none of that is our doing.
LAUNCHING = ("karpenter", "cluster-api", "aws-asg", "webhook")


def hold_launch(group, mode="stall"):
    group.start().site.set_launch_mode(NAME, mode)
    group.submit()
    group.until_grown()
    if mode == "stall":
        group.until(lambda _: group.site.launched(NAME) == 3)


def let_launch(group):
    group.site.set_launch_mode(NAME, "join")


def test_replaces_exactly_the_chosen_machine(group, stepper):
    group.start().submit()

    status = stepper.finish()

    assert (status.phase, status.nodes[0].provider) == (Phase.SUCCEEDED, group.provider), status.message
    assert status.with_role("replacement")[0].node in group.fleet.homes("web")
    group.assert_replaced()


@pytest.mark.quick_on("cluster-api")
def test_new_machine_is_cordoned_until_it_has_passed_its_gate(group, fleet, stepper):
    fleet.gate("test", "onNewNode", approval={})
    group.start().submit(gates=["test"])

    (gate,) = stepper.until(lambda status: status.remedy).gates
    assert fleet.cordoned() == [gate.node] and gate.node not in fleet.homes("web")
    ClusterControls(fleet.api).decide(ApprovalSpec(subject="c", gate="test", approved=True))

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


@pytest.mark.providers("webhook")
def test_reboot_through_the_provider_needs_no_kubelet(group, fleet, stepper):
    group.start()
    before = boot_id_of(fleet.node(group.old))
    fleet.set_ready(group.old, "False")
    fleet.api.delete(DEPLOYMENT, fleet.api.get(DEPLOYMENT, "web", "default"))
    eventually(lambda: not fleet.pods("web"))
    for pod in fleet.api.items(POD, "default", fieldSelector=f"spec.nodeName={group.old}"):
        fleet.api.delete(POD, pod, gracePeriodSeconds=0)

    stepper.start(candidates=[group.old], action="reboot", reboot_with="provider", provider="webhook")
    stepper.until(lambda status: status.nodes[0].message == "has rebooted, and is not Ready")
    fleet.set_ready(group.old, "True")

    assert stepper.finish().phase is Phase.SUCCEEDED and boot_id_of(fleet.node(group.old)) != before


@pytest.mark.quick_on("aws-asg", "autoscaler")
def test_two_commands_in_one_group_get_one_machine_each(group, stepper):
    group.start(3)
    for command_id, node in zip("cd", group.nodes[1:], strict=True):
        group.submit(command_id, candidates=[node])
    kept = group.fleet.node(group.nodes[0])["spec"]["providerID"]

    eventually(lambda: sum(stepper.settle(each).phase.is_final for each in "cd") == 2)

    assert [stepper.client.get(each).phase for each in "cd"] == [Phase.SUCCEEDED] * 2
    group.assert_ends_with({kept}, new=2, launched=2)


def test_with_no_capacity_it_rolls_back_and_none_comes_later(group, fleet, stepper):
    group.start().site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until(lambda status: "machine" in status.message or group.site.size(NAME) > 2)
    stepper.settle("c")

    fleet.age("c", minutes=11)
    status = stepper.finish()

    assert (status.phase, status.committed_at) == (Phase.FAILED, None)
    assert status.reason == ("NoPlace" if group.provider == "autoscaler" else "Timeout")
    if group.provider != "autoscaler":
        let_launch(group)
        group.assert_unchanged()
    assert set(group.site.machines(NAME)) == group.first_machines


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.quick_on("webhook")
def test_machine_that_never_joins_is_ended_at_the_timeout(group, fleet, stepper):
    hold_launch(group)
    stepper.settle("c")

    fleet.age("c", minutes=11)

    assert stepper.finish().reason == "Timeout"
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("cluster-api", "autoscaler")
def test_cancel_gives_back_the_new_machine_and_no_other(group, stepper):
    hold_launch(group)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    let_launch(group)
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("aws-asg")
def test_replacement_that_is_not_as_expected_is_ended_with_its_node(group, stepper):
    group.start().submit(expect={"kernelVersion": "7.*"})
    group.until(lambda status: group.site.machines(NAME) and status.phase.is_final)

    assert stepper.client.get("c").reason == "ExpectationNotMet"
    group.assert_unchanged(launched=1)


@pytest.mark.parametrize("when", [pytest.param("before", marks=pytest.mark.thorough), "after"])
def test_crash_at_every_write_still_replaces_it_once(group, stepper, monkeypatch, when):
    group.start().submit()
    crashes = Crashes(stepper, monkeypatch, when)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert len(crashes.struck) > 10
    group.assert_replaced()


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.parametrize("mode", ["stall", pytest.param("no-capacity", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("when", [pytest.param("before", marks=pytest.mark.thorough), "after"])
@pytest.mark.quick_on("karpenter", "webhook")
def test_crash_at_every_write_still_rolls_it_back(group, stepper, monkeypatch, when, mode):
    group.start().site.set_launch_mode(NAME, mode)
    crashes = Crashes(stepper, monkeypatch, when)
    group.submit()
    group.until(
        lambda status: (
            group.site.launched(NAME) == 3
            if mode == "stall"
            else "machine" in status.message or group.site.size(NAME) > 2
        )
    )

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    assert len(crashes.struck) > 5
    let_launch(group)
    group.assert_unchanged(launched=int(mode == "stall"))


@pytest.mark.quick_on("aws-asg")
def test_redis_emptied_between_any_two_passes_loses_nothing(group, stepper):
    group.start().submit()
    stepper.step("c")

    def empty_and_step(key):
        stepper.redis.flushall()
        stepper.rebuild()
        # The first only finds out which step is due.
        stepper.step(key)
        return stepper.step(key)

    eventually(lambda: empty_and_step("c") and "finishedAt" in group.fleet.record("c")["status"])

    assert group.fleet.record("c")["status"]["phase"] == "Succeeded"
    group.assert_replaced()


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.quick_on("cluster-api", "aws-asg")
def test_machine_that_somebody_else_adds_meanwhile_stays(group, stepper):
    hold_launch(group)

    group.site.scale(NAME, 4)
    let_launch(group)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced(others=1)


@pytest.mark.providers("cluster-api", "aws-asg")
def test_group_that_somebody_else_shrinks_meanwhile_is_not_shrunk_twice(group, stepper):
    group.start().site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until_grown()

    group.site.scale(NAME, 2)
    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    let_launch(group)
    group.assert_unchanged()


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.quick_on("webhook")
def test_replacement_that_has_workloads_stays_after_a_rollback(group, fleet, stepper):
    group.start()
    group.submit()
    group.site.set_launch_mode(NAME, "stall")
    group.until(lambda _: group.site.launched(NAME) == 3)
    let_launch(group)
    (new,) = eventually(lambda: set(group.node_names()) - set(group.nodes))
    fleet.pod("landed", new)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().with_role("replacement")[0].state == "Kept"
    group.assert_ends_with(group.first_machines, new=1, launched=1)


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.quick_on("cluster-api")
def test_terminate_first_ends_the_old_machine_and_then_has_one_made(group, stepper):
    group.start().submit(terminateFirst=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


@pytest.mark.providers(*LAUNCHING)
@pytest.mark.quick_on("cluster-api", "aws-asg")
def test_delete_without_a_replacement_ends_the_machine_and_shrinks_the_group(group, stepper):
    group.start()
    (kept,) = group.first_machines - {group.old_machine}

    group.submit(launch=False, placement=False)

    assert stepper.finish().phase is Phase.SUCCEEDED
    eventually(lambda: (group.site.machines(NAME), group.site.size(NAME)) == ([kept], 1))
    assert group.site.launched(NAME) == 2


def test_dry_run_names_the_provider_and_changes_nothing(group, stepper):
    group.start()

    status = stepper.plan(candidates=[group.old], launch=True, **group.naming)

    assert (status.reason, [(each.node, each.provider) for each in status.plan.machines]) == (
        "DryRun",
        [(group.old, group.provider)],
    )
    assert (group.site.size(NAME), group.site.launched(NAME)) == (2, 2)


@pytest.mark.providers("cluster-api", "aws-asg")
@pytest.mark.quick_on("aws-asg")
def test_terminate_first_takes_an_early_refill_for_what_it_is(group, fleet, stepper):
    slow = group.start().nodes[0]
    fleet.block_drain(slow)
    group.submit(candidates=group.nodes, terminateFirst=True, force=True)
    group.until(lambda _: group.site.launched(NAME) == 3)

    fleet.unblock_drain(slow)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_ends_with(set(), new=2, launched=2)


@pytest.mark.providers("aws-asg")
def test_machine_that_has_registered_anew_since_admission_is_not_ended(group, fleet, stepper):
    hold_launch(group)
    node = fleet.node(group.old)
    fleet.api.delete(NODE, node)
    with suppress(Conflict):
        fleet.api.create(
            NODE, NODE.new(pick(node["metadata"], "name", "labels"), spec=pick(node["spec"], "providerID"))
        )

    let_launch(group)

    assert stepper.finish().reason == "CandidateBusy"
    assert group.old_machine in group.site.machines(NAME)
