"""While a command runs, AWS ends no instance of its own choice."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.aws import client
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.aws.helpers import GROUP, ZONES, instances, launched_and_stalled, shield
from tests.controllers.disruption.providers.groups import NAME

pytestmark = pytest.mark.providers("aws-asg")


def test_another_scalers_stale_size_ends_nothing_and_is_not_lowered_again(group, site, stepper):
    group.start().fleet.block_drain(group.old)
    group.submit(force=True)
    new = group.until(lambda status: status.committed_at).nodes[1].machine_id

    site.scale(NAME, 2)

    assert instances(site) == [*group.nodes, new]
    group.fleet.unblock_drain(group.old)
    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()
    assert shield(site) == set()


def test_stale_size_before_the_new_instance_is_protected_ends_only_that_one(group, site, fleet, stepper):
    group.start().site.set_launch_mode(NAME, "stall")
    transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
    site.client.put_lifecycle_hook(**GROUP, LifecycleHookName="hook", LifecycleTransition=transition)
    group.submit()
    group.until_grown()

    site.scale(NAME, 2)

    assert (stepper.finish().phase, shield(site)) == (Phase.FAILED, set())
    group.assert_unchanged(launched=1)


def test_instances_stay_protected_if_an_extra_machine_stays_above_a_stale_size(group, site, fleet, stepper):
    group.start().fleet.block_drain(group.old)
    group.submit(force=True)
    new = group.until(lambda status: status.committed_at).nodes[1].machine_id
    site.scale(NAME, 2)
    fleet.pod("landed", new)

    stepper.client.cancel("c", timeout=0)

    assert "stay protected from scale-in" in stepper.finish().warnings[-1]
    assert instances(site) == [*group.nodes, new]


def test_commands_share_the_shield_and_the_last_leaves_what_the_owner_had_set(site, stepper):
    owners, first, second, idle = site.add_group(NAME, 4, zones=ZONES)
    site.set_launch_mode(NAME, "stall")
    site.client.set_instance_protection(**GROUP, InstanceIds=[owners], ProtectedFromScaleIn=True)
    site.client.suspend_processes(**GROUP, ScalingProcesses=["ScheduledActions"])
    for command, node in (("c", first), ("d", second)):
        stepper.start(command, candidates=[node], launch=True, override=["budget"])
        stepper.until(lambda status: status.nodes[1].machine_id, command)
    assert stepper.refusal(candidates=[owners], override=["budget"])[1].startswith("somebody has protected")

    stepper.client.cancel("c", timeout=0)
    stepper.finish("c")
    assert shield(site) >= {owners, first, second, idle, "AZRebalance"}

    stepper.client.cancel("d", timeout=0)
    stepper.finish("d")
    assert (shield(site), instances(site)) == ({owners, "ScheduledActions"}, [owners, first, second, idle])


def test_rebalancing_that_the_owner_had_suspended_stays_so(group, site, stepper):
    group.start(zones=ZONES)
    site.client.suspend_processes(**GROUP, ScalingProcesses=["AZRebalance"])
    group.submit()

    assert (stepper.finish().phase, shield(site)) == (Phase.SUCCEEDED, {"AZRebalance"})


def test_extra_machine_that_stays_does_not_get_another_ended_to_even_the_zones(group, site, fleet, stepper):
    new = launched_and_stalled(group, size=3, zones=ZONES)
    site.set_launch_mode(NAME, "join")
    eventually(lambda: new in group.node_names())
    fleet.pod("landed", new)

    stepper.client.cancel("c", timeout=0)
    status = stepper.finish()

    site.tick()
    assert (instances(site), shield(site)) == ([*group.nodes, new], {"AZRebalance"})
    assert "AZRebalance stays suspended" in status.warnings[-1]


def test_command_that_shared_the_shield_keeps_it_for_the_extra_machine_of_another(group, site, fleet, stepper):
    new = launched_and_stalled(group, size=3, zones=ZONES)
    site.set_launch_mode(NAME, "join")
    eventually(lambda: new in group.node_names())
    fleet.pod("landed", new)
    site.set_launch_mode(NAME, "stall")
    stepper.start("d", candidates=[group.nodes[1]], launch=True, override=["budget"])
    stepper.until(lambda status: status.nodes[1].machine_id, "d")

    for command in "cd":
        stepper.client.cancel(command, timeout=0)
        status = stepper.finish(command)

    site.tick()
    assert (instances(site), shield(site)) == ([*group.nodes, new], {"AZRebalance"})
    assert "AZRebalance stays suspended" in status.warnings[-1]


def test_shield_is_not_lifted_while_redis_lacks_a_command_that_shares_it(site, stepper):
    first, second = site.add_group(NAME, 2, zones=ZONES)
    site.set_launch_mode(NAME, "stall")
    for command, node in (("c", first), ("d", second)):
        stepper.start(command, candidates=[node], launch=True, override=["budget"])
        stepper.until(lambda status: status.nodes[1].machine_id, command)
    stepper.redis.delete(store.key("disruption", "command", "d"))

    stepper.client.cancel("c", timeout=0)
    stepper.until(lambda status: status.phase.is_final or status.nodes[1].state == "Removed")

    assert shield(site) >= {first, second, "AZRebalance"}
    stepper.settle("d")
    assert stepper.finish("c").phase is Phase.CANCELLED
    assert shield(site) >= {first, second, "AZRebalance"}


@pytest.mark.parametrize(("reboot_with", "state"), [("provider", "has no new boot ID yet"), ("job", "is down")])
def test_slow_reboot_is_not_taken_for_a_failed_health_check(site, fleet, stepper, reboot_with, state):
    (node,) = site.add_group(NAME, 1, maximum=1, minimum=1)
    fleet.annotate(NODE, node, {PREFIX + "reboot": "hang"})
    stepper.start(candidates=[node], action="reboot", reboot_with=reboot_with)
    stepper.until(lambda status: status.message.endswith(state))

    site.set_failing(node)
    assert instances(site) == [node]

    site.set_failing(node, False)
    fleet.annotate(NODE, node, {PREFIX + "boot": "again"})
    fleet.set_ready(node, "True")
    assert (stepper.finish().phase, shield(site), instances(site)) == (Phase.SUCCEEDED, set(), [node])


def test_health_checks_stay_suspended_until_the_last_node_of_a_reboot_is_back(site, fleet, stepper):
    quick, slow = site.add_group(NAME, 2)
    fleet.annotate(NODE, slow, {PREFIX + "reboot": "hang"})
    stepper.start(candidates=[quick, slow], action="reboot", override=["budget"])

    stepper.until(lambda status: status.nodes[0].state == "Rebooted")

    assert shield(site) == {"HealthCheck"}
    fleet.annotate(NODE, slow, {PREFIX + "boot": "again"})
    fleet.set_ready(slow, "True")
    assert (stepper.finish().phase, shield(site)) == (Phase.SUCCEEDED, set())


def test_reboot_is_asked_of_ec2_once_and_health_checks_resume_if_the_node_never_returns(site, fleet, stepper):
    def note(params, **_):
        if not params.get("DryRun"):
            asked.append(params["InstanceIds"])

    (node,) = site.add_group(NAME, 1)
    events, asked = client._client("ec2", "us-east-1", site.env["AWS_ENDPOINT_URL"]).meta.events, []
    events.register("before-parameter-build.ec2.RebootInstances", note)
    stepper.start(candidates=[node], action="reboot", reboot_with="provider")
    stepper.until(lambda status: status.message.endswith("has no new boot ID yet"))

    stepper.advance(hours=2)

    assert (stepper.finish().reason, asked, shield(site)) == ("RebootFailed", [[node]], set())
    events.unregister("before-parameter-build.ec2.RebootInstances", note)
