"""What is particular to Auto Scaling groups: on moto where it follows AWS, and otherwise on stubbed answers."""

from datetime import timedelta

import pytest
from botocore.stub import Stubber

from orchestrator import Command, Phase
from orchestrator.controllers.disruption.providers.aws import checks, client
from orchestrator.controllers.disruption.providers.aws.provider import AwsAutoScaling
from orchestrator.engine import store
from orchestrator.kube.client.errors import Conflict, TooManyRequests
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sandbox.simulation import PREFIX
from tests.controllers.disruption.providers.groups import NAME
from tests.support.waiting import eventually

pytestmark = pytest.mark.providers("aws-asg")
GROUP = {"AutoScalingGroupName": NAME}


def described(site):
    return site.client.describe_auto_scaling_groups(AutoScalingGroupNames=[NAME])["AutoScalingGroups"][0]


@pytest.fixture
def our_client(site):
    """The provider's own, so that a test can put answers in front of moto's."""
    return client._client("autoscaling", "us-east-1", site.env["AWS_ENDPOINT_URL"])


def answer_instead(our_client, operation, answer):
    """`answer()` gives a parsed response, or None to let the call through. Returns a function that ends this."""

    class Ok:
        status_code = 200

    def respond(**_):
        return (Ok, parsed) if (parsed := answer()) is not None else None

    event = f"before-call.auto-scaling.{operation}"
    our_client.meta.events.register_first(event, respond)
    return lambda: our_client.meta.events.unregister(event, respond)


def test_group_at_its_maximum_is_refused_unless_overridden_and_then_gets_its_maximum_back(group, site, stepper):
    group.start(maximum=2, minimum=2)

    reason, message = stepper.refusal(candidates=[group.old], launch=True)
    assert (reason, "at its maximum of 2" in message) == ("LimitExceeded", True)
    assert stepper.refusal("lower", candidates=[group.old])[0] == "CannotTerminate"

    group.submit(override=["limits"])
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert described(site)["MaxSize"] == 2
    group.assert_replaced()


def test_reboot_is_asked_of_ec2_once_and_changes_no_size(group, site, fleet, stepper):
    def note(params, **_):
        asked.append(params["InstanceIds"])

    group.start(maximum=2, minimum=2)
    fleet.plain("spare")
    events, asked = client._client("ec2", "us-east-1", site.env["AWS_ENDPOINT_URL"]).meta.events, []
    events.register("before-parameter-build.ec2.RebootInstances", note)

    stepper.start(candidates=[group.old], action="reboot", reboot_with="provider")
    stepper.until(lambda status: status.message.endswith("has no new boot ID yet"))
    fleet.annotate(NODE, group.old, {PREFIX + "boot": "again"})

    assert (stepper.finish().phase, asked, site.size(NAME)) == (Phase.SUCCEEDED, [[group.old]], 2)
    events.unregister("before-parameter-build.ec2.RebootInstances", note)


def test_rollback_without_capacity_restores_the_maximum_and_leaves_only_earlier_protection(group, site, stepper):
    group.start(maximum=2).site.set_launch_mode(NAME, "no-capacity")
    site.client.set_instance_protection(**GROUP, InstanceIds=group.nodes[:1], ProtectedFromScaleIn=True)
    group.submit(override=["limits"])
    group.until(lambda status: "could not add an instance" in status.message)

    stepper.client.cancel("c", timeout=0)
    stepper.finish()

    after = described(site)
    assert [each["InstanceId"] for each in after["Instances"] if each["ProtectedFromScaleIn"]] == group.nodes[:1]
    assert after["MaxSize"] == 2
    assert stepper.refusal(candidates=group.nodes[:1])[1].startswith("somebody has protected")
    group.assert_unchanged()


def test_instance_that_starts_just_as_the_size_is_taken_back_is_the_one_that_ends(group, site, stepper, our_client):
    group.start().site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until_grown()
    stepper.client.cancel("c", timeout=0)
    answer_instead(our_client, "SetDesiredCapacity", lambda: site.set_launch_mode(NAME, "stall"))

    assert stepper.finish().phase is Phase.CANCELLED
    group.assert_unchanged(launched=1)


def test_reads_that_lag_neither_grow_the_group_twice_nor_shrink_it_twice(group, site, stepper, our_client, monkeypatch):
    monkeypatch.setattr(AwsAutoScaling, "read_lag", timedelta(hours=1))
    group.start()
    changes = []
    for operation in ("SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"):
        answer_instead(our_client, operation, lambda: changes.append(described(site)))
    stale = {"reads": 0}

    def lag():
        """After each change, five reads show the group as it was before."""
        if stale["reads"] < 5 * len(changes):
            stale["reads"] += 1
            return {"AutoScalingGroups": [changes[-1]]}
        return None

    answer_instead(our_client, "DescribeAutoScalingGroups", lag)
    group.submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (len(changes), stale["reads"]) == (2, 10)
    group.assert_replaced()


def test_command_waits_for_an_instance_in_a_lifecycle_hook_and_does_not_end_it_again(
    group, site, fleet, stepper, our_client
):
    before = described(group.start().site)
    (old,) = (each for each in before["Instances"] if each["InstanceId"] == group.old)
    ended = []
    answer_instead(our_client, "TerminateInstanceInAutoScalingGroup", lambda: ended.append(True))

    def still_listed():
        now = described(site)
        now["Instances"].append(old | {"LifecycleState": "Terminating:Wait"})
        return {"AutoScalingGroups": [now]} if ended else None

    finish_hook = answer_instead(our_client, "DescribeAutoScalingGroups", still_listed)
    group.submit()
    group.until(lambda status: "Terminating:Wait" in status.message)
    assert stepper.settle("c").phase is Phase.TERMINATING

    finish_hook()
    assert (stepper.finish().phase, ended) == (Phase.SUCCEEDED, [True])
    group.assert_replaced()


def test_throttling_pauses_the_command_and_a_denial_refuses_it(group, stepper, our_client):
    group.start()
    with Stubber(our_client) as stub:
        stub.add_client_error("describe_auto_scaling_instances", "AccessDenied", "not authorized", 403)
        assert stepper.refusal(candidates=[group.old], launch=True)[1].endswith("AccessDenied: not authorized")

        stub.add_client_error("describe_auto_scaling_instances", "Throttling", "Rate exceeded")
        group.submit()
        result = stepper.step("c")
        assert (type(result.outcome.error), result.message.countdown >= 4) == (TooManyRequests, True)
        assert "Rate exceeded" in stepper.client.get("c").last_error

        stub.add_client_error("terminate_instance_in_auto_scaling_group", "ScalingActivityInProgress")
        with pytest.raises(Conflict):
            client.AutoScaling(f"us-east-1/{NAME}").terminate(group.old, shrink=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


def test_managed_node_group_that_is_not_active_is_left_alone(site, stepper):
    (node,) = site.add_group(NAME, 1, tags={"eks:cluster-name": "prod", "eks:nodegroup-name": NAME})
    site.set_nodegroup_status(NAME, "UPDATING")

    assert stepper.refusal(candidates=[node], launch=True)[1].endswith("is UPDATING; wait until it is ACTIVE")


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


def test_without_credentials_replace_says_so(fleet, stepper):
    fleet.api.create(NODE, NODE.new({"name": "a"}, spec={"providerID": "aws:///eu-west-1a/i-0123"}))

    assert "the workers have no AWS credentials" in stepper.refusal(candidates=["a"], launch=True)[1]


@pytest.mark.parametrize(
    ("counts", "launch", "suspended", "is_refused"),
    [
        ((2, 2), True, False, True),
        ((2, 2), True, True, False),
        ((2, 1), True, False, False),
        ((1, 2), True, False, False),
        ((1, 1, 2), True, False, True),
        ((2, 2), False, False, False),
        ((1, 2), False, False, True),
        ((3,), True, False, False),
    ],
)
def test_removal_from_the_first_zone_is_refused_if_rebalancing_could_follow(counts, launch, suspended, is_refused):
    instances = [
        {"AvailabilityZone": str(zone), "LifecycleState": "InService", "ProtectedFromScaleIn": False}
        for zone, count in enumerate(counts)
        for _ in range(count)
    ]
    group = GROUP | {
        "MinSize": 0,
        "MaxSize": 9,
        "DesiredCapacity": len(instances),
        "AvailabilityZones": list(map(str, range(len(counts)))),
        "Instances": instances,
        "SuspendedProcesses": [{"ProcessName": "AZRebalance"}] * suspended,
    }

    found = checks.blockers("a", group, instances[0], Command(candidates=["a"], launch=launch), is_admitted=False)

    assert [each.check for each in found] == ["rebalance"] * is_refused
