"""The ordinary ways in which a command goes through."""

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME
from tests.faults.census import REFILLING
from tests.support.clients import kube_transport


def test_dry_run_changes_nothing_and_the_command_then_replaces_exactly_the_chosen_machine(group, stepper):
    group.start()
    planned = stepper.plan(candidates=[group.old], launch=True, **group.naming)
    assert planned.reason == "DryRun"
    assert [(each.node, each.provider) for each in planned.plan.machines] == [(group.old, group.provider)]
    assert (group.site.size(NAME), group.site.launched(NAME)) == (2, 2)

    group.submit()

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
    kube_transport(fleet.api).decide(ApprovalSpec(subject="c", gate="test", approved=True))

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


@pytest.mark.quick_on("webhook")
def test_reboot_through_the_provider_needs_no_kubelet_or_is_refused(group, fleet, stepper):
    group.start()
    command = {"candidates": [group.old], "action": "reboot", "reboot_with": "provider", **group.naming}
    if group.provider not in ("webhook", "aws-asg"):
        assert stepper.refusal(**command)[0] == "RebootFailed"
        return
    before = boot_id_of(fleet.node(group.old))
    fleet.set_ready(group.old, "False")
    fleet.api.delete(DEPLOYMENT, fleet.api.get(DEPLOYMENT, "web", "default"))
    eventually(lambda: not fleet.pods("web"))
    for pod in fleet.api.items(POD, "default", fieldSelector=f"spec.nodeName={group.old}"):
        fleet.api.delete(POD, pod, gracePeriodSeconds=0)

    stepper.start(**command)
    if group.provider == "aws-asg":
        # moto takes the call and does nothing.
        stepper.until(lambda status: status.nodes[0].reboot_asked_at)
        fleet.annotate(NODE, group.old, {PREFIX + "boot": "again"})
    stepper.until(lambda status: status.nodes[0].message == "has rebooted, and is not Ready")
    fleet.set_ready(group.old, "True")

    assert stepper.finish().phase is Phase.SUCCEEDED and boot_id_of(fleet.node(group.old)) != before


@pytest.mark.quick_on("aws-asg", "autoscaler")
def test_two_commands_in_one_group_get_one_machine_each(group, stepper):
    group.start(3)
    for command_id, node in zip("cd", group.nodes[1:], strict=True):
        group.submit(command_id, candidates=[node])
    kept = group.machine_of(group.nodes[0])

    stepper.repeat(lambda: sum(stepper.settle(each).phase.is_final for each in "cd") == 2)

    assert [stepper.client.get(each).phase for each in "cd"] == [Phase.SUCCEEDED] * 2
    group.assert_ends_with({kept}, new=2, launched=2)


@pytest.mark.quick_on("cluster-api")
def test_terminate_first_ends_the_old_machine_and_then_has_one_made(group, stepper):
    if not group.start().submit_unless_refused(terminateFirst=True):
        return

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


@pytest.mark.quick_on("aws-asg")
def test_terminate_first_takes_an_early_refill_for_what_it_is(group, fleet, stepper):
    slow = group.start().nodes[0]
    fleet.block_drain(slow)
    if not group.submit_unless_refused(candidates=group.nodes, terminateFirst=True, force=True):
        return
    group.until(lambda _: group.old_machine not in group.site.machines(NAME))
    # The others make no machine until we ask, and we ask once every candidate has gone.
    group.until(lambda _: group.site.launched(NAME) == (3 if group.provider in REFILLING else 2))

    fleet.unblock_drain(slow)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_ends_with(set(), new=2, launched=2)


@pytest.mark.quick_on("cluster-api", "aws-asg")
def test_delete_without_a_replacement_ends_the_machine_and_shrinks_the_group(group, stepper):
    group.start()
    (kept,) = group.first_machines - {group.old_machine}

    group.submit(launch=False, placement=False)

    assert stepper.finish().phase is Phase.SUCCEEDED
    if group.provider == "autoscaler":
        # It adds a machine for the pod that has lost its place.
        group.assert_replaced()
    else:
        eventually(lambda: (group.site.machines(NAME), group.site.size(NAME)) == ([kept], 1))
        assert group.site.launched(NAME) == 2
