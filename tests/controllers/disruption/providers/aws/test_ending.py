"""Ending the chosen instance, and no other."""

import pytest
from botocore.exceptions import ReadTimeoutError

from orchestrator import Phase
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.aws.helpers import (
    GROUP,
    ZONES,
    add_terminate_hook,
    complete_hook,
    described,
    instances,
    launched_and_stalled,
    shield,
)
from tests.controllers.disruption.providers.groups import NAME

pytestmark = pytest.mark.providers("aws-asg")


def test_replacement_that_was_reclaimed_under_its_pods_is_not_kept_and_its_refill_is_ended(group, site, fleet, stepper):
    new = launched_and_stalled(group)
    site.set_launch_mode(NAME, "join")
    eventually(lambda: new in group.node_names())
    fleet.pod("landed", new)
    add_terminate_hook(site)
    site.client.terminate_instance_in_auto_scaling_group(InstanceId=new, ShouldDecrementDesiredCapacity=False)

    stepper.client.cancel("c", timeout=0)
    stepper.until(lambda status: status.phase.is_final or "Terminating" in (status.nodes[1].message or ""))
    complete_hook(site, new, "CONTINUE")
    site.client.delete_lifecycle_hook(**GROUP, LifecycleHookName="hook")
    status = stepper.finish()

    assert [(each.role, each.state) for each in status.nodes[1:]] == [("replacement", "Gone"), ("surplus", "Removed")]
    assert (instances(site), site.size(NAME)) == (group.nodes, 2)


def test_candidate_that_cannot_return_is_still_ended_after_a_cancel(site, fleet, stepper, answer_instead):
    def time_out(call):
        if is_down and call.get("InstanceId") == ordered:
            raise ReadTimeoutError(endpoint_url="sandbox")

    ordered, occupied = site.add_group(NAME, 2)
    fleet.block_drain(occupied)
    is_down = True
    answer_instead("TerminateInstanceInAutoScalingGroup", time_out)
    stepper.start(candidates=[ordered, occupied], force=True, placement=False, override=["budget"])
    stepper.until(lambda status: status.nodes and status.nodes[0].state == "Deleting")

    stepper.client.cancel("c", timeout=0)
    stepper.until(lambda status: status.nodes[1].state == "Restored")
    is_down = False

    assert stepper.finish().phase is Phase.CANCELLED
    assert (instances(site), site.size(NAME), fleet.node(ordered)) == ([occupied], 1, None)


def test_rollback_that_aws_holds_up_for_an_hour_ends_and_names_the_machine(group, site, fleet, stepper):
    new = launched_and_stalled(group)
    site.set_rights(denied=["autoscaling:TerminateInstanceInAutoScalingGroup"])
    stepper.client.cancel("c", timeout=0)
    assert stepper.until(lambda status: status.last_error).phase is Phase.ROLLING_BACK

    stepper.advance(minutes=61)
    status = stepper.finish()

    assert (status.phase, shield(site), stepper.claims()) == (Phase.CANCELLED, set(), {})
    assert status.warnings[0].startswith(f"the extra machine {new} could not be ended")


def test_second_of_two_deletes_that_together_would_unbalance_the_zones_ends_nothing(site, fleet, stepper):
    first, *others = site.add_group(NAME, 4, zones=ZONES)
    second = others[1]
    fleet.block_drain(second)
    stepper.start("d", candidates=[second], force=True, override=["budget"])
    stepper.until(lambda status: status.committed_at, "d")
    stepper.start(candidates=[first], override=["budget"])
    assert stepper.finish().phase is Phase.SUCCEEDED

    fleet.unblock_drain(second)
    status = stepper.finish("d")

    site.tick()
    assert (status.reason, "AZRebalance" in status.message, instances(site)) == ("CannotTerminate", True, others)
    assert fleet.cordoned() == []


def test_termination_that_was_answered_is_not_repeated_however_long_reads_lag(site, stepper, answer_instead):
    *others, old = site.add_group(NAME, 3)
    add_terminate_hook(site)
    before, is_lagging = {"AutoScalingGroups": [described(site)]}, True
    answer_instead("DescribeAutoScalingGroups", lambda _: before if is_lagging else None)
    stepper.start(candidates=[old])
    stepper.until(lambda status: "waiting for AWS" in status.message)
    stepper.settle("c")

    is_lagging = False
    stepper.until(lambda status: "Terminating:Wait" in status.message)
    complete_hook(site, old, "CONTINUE")

    assert (stepper.finish().phase, instances(site), site.size(NAME)) == (Phase.SUCCEEDED, others, 2)


def test_retained_instance_fails_the_command_at_once_and_its_node_stays_cordoned(group, site, fleet, stepper):
    group.start()
    add_terminate_hook(site)
    policy = {"RetentionTriggers": {"TerminateHookAbandon": "retain"}}
    site.client.update_auto_scaling_group(**GROUP, InstanceLifecyclePolicy=policy)
    group.submit()
    group.until(lambda status: "Terminating:Wait" in status.message)

    complete_hook(site, group.old, "ABANDON")
    status = stepper.finish()

    assert (status.phase, status.reason) == (Phase.FAILED, "CannotTerminate")
    assert f"retains {group.old}" in status.message
    assert (fleet.cordoned(), site.size(NAME), site.launched(NAME)) == ([group.old], 2, 3)
    assert shield(site) <= {group.old}


def test_second_node_with_an_instances_provider_id_cannot_have_it_ended(site, fleet, stepper):
    (node,) = site.add_group(NAME, 1)
    fleet.api.create(NODE, NODE.new({"name": "impostor"}, spec=fleet.node(node)["spec"]))

    fleet.api.create(NODE, NODE.new({"name": "respelt"}, spec={"providerID": f"aws:///us-east-1z/{node}"}))

    assert stepper.refusal(candidates=["impostor"])[0] == "AmbiguousNode"
    assert stepper.refusal("again", candidates=["respelt"])[0] == "CannotTerminate"


def test_replacement_that_gets_pods_while_a_rollback_waits_for_the_group_stays(group, site, fleet, stepper):
    group.start().site.set_launch_mode(NAME, "stall")
    group.submit()
    group.until(lambda status: status.nodes[1].machine_id)
    stepper.redis.hset(store.key("disruption", "claims"), lock := f"group/aws-asg/us-east-1/{NAME}", "candidate:other")
    stepper.client.cancel("c", timeout=0)
    group.until(lambda status: "command other" in status.nodes[1].message)

    site.set_launch_mode(NAME, "join")
    fleet.pod("landed", eventually(lambda: set(group.node_names()) - set(group.nodes)).pop())
    stepper.redis.hdel(store.key("disruption", "claims"), lock)

    assert stepper.finish().nodes[1].state == "Kept"
    group.assert_ends_with(group.first_machines, new=1, launched=1)
