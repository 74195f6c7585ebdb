"""Adding one instance, once, whatever AWS answers and however late."""

from datetime import timedelta

import pytest
from botocore.exceptions import ReadTimeoutError

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.aws.provider import AwsAutoScaling
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.aws.helpers import GROUP, ZONES, described, instances, repeat_launch, shield
from tests.controllers.disruption.providers.groups import LARGE, NAME

pytestmark = pytest.mark.providers("aws-asg")


def test_replacement_starts_in_the_zone_of_its_candidates_volume(group, site, fleet, stepper):
    # The group itself would add to the second zone, which has fewer.
    *others, old = site.add_group(NAME, 3, zones=ZONES)
    for node in others:
        fleet.pod(f"on-{node}", node, requests=LARGE)
    fleet.workload("db", needs=LARGE, pod={"volumes": fleet.volume("data", ZONE, ZONES[0])})

    stepper.start(candidates=[old], launch=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    (new,) = fleet.homes("db")
    assert (instances(site), site.machines(NAME)[-1]) == ([*others, new], f"aws:///{ZONES[0]}/{new}")
    assert shield(site) == set()


def test_launch_that_a_stalled_worker_sends_after_the_command_has_ended_adds_nothing(
    group, site, stepper, answer_instead
):
    def hold_back_the_first(call):
        calls.append(call)
        if len(calls) == 1:
            raise ReadTimeoutError(endpoint_url="sandbox")

    calls = []
    answer_instead("LaunchInstances", hold_back_the_first)
    group.start().submit()
    group.until(lambda _: calls)
    stepper.client.cancel("c", timeout=0)
    assert stepper.finish().phase is Phase.CANCELLED

    repeat_launch(site, calls[0])

    group.assert_unchanged(launched=1)


def test_launch_that_is_answered_with_only_its_token_is_not_made_twice(group, site, stepper, answer_instead):
    def time_out_once(call):
        if site.launched(NAME) > 2:
            return None
        repeat_launch(site, call)
        return GROUP | {"ClientToken": call["ClientToken"]}

    answer_instead("LaunchInstances", time_out_once)
    group.start().submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


def test_launch_without_capacity_says_why_and_is_tried_again_with_the_size_unchanged(group, site, fleet, stepper):
    group.start().site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until(lambda status: "sufficient m5.large capacity" in status.message)
    assert site.size(NAME) == 2

    site.set_launch_mode(NAME, "join")
    stepper.advance(seconds=5)

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


def test_launch_that_aws_rejects_does_not_keep_other_commands_from_the_group(group, site, stepper, answer_instead):
    group.start(maximum=3)
    answer_instead("LaunchInstances", lambda _: site.scale(NAME, 3))
    group.submit()

    group.until(lambda status: "max" in status.message)

    assert not [each for each in stepper.claims() if each.startswith("group/")]


def test_instance_that_a_rollback_finds_is_ended_though_listings_do_not_show_it_yet(
    group, site, stepper, answer_instead, monkeypatch
):
    def lose_the_first(call):
        calls.append(call)
        if len(calls) == 1:
            raise ReadTimeoutError(endpoint_url="sandbox")

    def lag(_):
        return {"AutoScalingGroups": [before]} if len(calls) > 1 and next(stale, None) else None

    monkeypatch.setattr(AwsAutoScaling, "read_lag", timedelta(hours=1))
    group.start()
    calls, before, stale = [], described(site), iter(range(1, 6))
    answer_instead("LaunchInstances", lose_the_first)
    answer_instead("DescribeAutoScalingGroups", lag)
    group.submit()
    eventually(lambda: stepper.step("c") and calls)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    group.assert_unchanged(launched=1)


def test_reads_that_lag_neither_grow_the_group_twice_nor_shrink_it_twice(
    group, site, stepper, answer_instead, monkeypatch
):
    def note(call):
        if "InstanceIds.member.1" not in call:
            changes.append(described(site))

    def lag(_):
        """After each change, five reads show the group as it was before."""
        if stale["reads"] < 5 * len(changes):
            stale["reads"] += 1
            return {"AutoScalingGroups": [changes[-1]]}
        return None

    monkeypatch.setattr(AwsAutoScaling, "read_lag", timedelta(hours=1))
    group.start()
    changes, stale = [], {"reads": 0}
    answer_instead("LaunchInstances", note)
    answer_instead("TerminateInstanceInAutoScalingGroup", note)
    answer_instead("DescribeAutoScalingGroups", lag)
    group.submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (len(changes), stale["reads"]) == (2, 10)
    group.assert_replaced()


def store_as_earlier_release(group, **scaling):
    """Leaves the command as it was stored once the group's size was about to be written."""
    group.site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until(lambda status: "could not add an instance" in status.message)
    record = group.fleet.record("c")
    replacement = record["status"]["nodes"][1]
    replacement["scaling"] = {"hasLock": True, "members": group.nodes, **scaling}
    if scaling.get("isDone"):
        replacement |= {"state": "Launching", "launchedAt": record["status"]["admittedAt"]}
    group.fleet.api.set_status(DISRUPTION, record, record["status"])
    group.site.client.set_instance_protection(**GROUP, InstanceIds=group.nodes, ProtectedFromScaleIn=False)
    group.stepper.redis.flushall()
    group.stepper.rebuild()


@pytest.mark.parametrize("is_done", [True, None])
def test_launch_that_an_earlier_release_made_by_size_gets_no_second_machine(group, site, stepper, is_done):
    store_as_earlier_release(group.start(maximum=3), size=3, isDone=is_done, raisedMaximum=True)
    site.scale(NAME, 3)
    site.set_launch_mode(NAME, "join")

    status = stepper.finish()

    assert (status.phase, "raised the maximum" in status.warnings[-1], shield(site)) == (Phase.SUCCEEDED, True, set())
    group.assert_replaced()


def test_protection_that_an_earlier_release_set_for_a_rollback_is_lifted(group, site, stepper):
    store_as_earlier_release(group.start(), size=2, isDone=True, protected=group.nodes)
    site.client.set_instance_protection(**GROUP, InstanceIds=group.nodes, ProtectedFromScaleIn=True)
    stepper.step("c")

    stepper.client.cancel("c", timeout=0)

    assert (stepper.finish().phase, shield(site)) == (Phase.CANCELLED, set())
    group.assert_unchanged()
