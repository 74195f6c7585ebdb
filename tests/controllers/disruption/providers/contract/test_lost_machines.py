"""Something else ends a machine while the command runs. A group that is kept at a size then makes another."""

from contextlib import suppress
from datetime import timedelta

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.aws.provider import AwsAutoScaling
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import pick
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME
from tests.controllers.disruption.repeats import thorough


def assert_has_two_machines_in_use(group):
    group.assert_counts_right()
    eventually(lambda: len(set(group.fleet.homes("web")) - {None}) == len(group.site.machines(NAME)) == 2)


@pytest.mark.quick_on("cluster-api")
@pytest.mark.parametrize("moment", ["ready", *thorough("launching")])
def test_candidate_that_something_else_ends_before_the_commit_leaves_no_machine_over(group, stepper, moment):
    group.start().hold(moment)

    group.owner.end(group.old_machine)
    group.let_go()
    status = stepper.finish()

    # A command that has yet to learn which machine is its own gives up, and the group's refill serves.
    may_give_up = moment == "launching" and group.provider == "cluster-api"
    assert status.reason == "Completed" or (may_give_up and status.reason == "CandidateBusy"), status.message
    assert_has_two_machines_in_use(group)


@pytest.mark.thorough
@pytest.mark.parametrize("moment", ["ready", "committed"])
def test_cancel_just_as_something_else_ends_the_candidate_leaves_no_machine_over(group, stepper, moment):
    group.start().hold(moment)

    group.cancel()
    group.owner.end(group.old_machine)
    status = stepper.finish()

    is_too_late = any("cancel came too late" in each for each in status.warnings or [])
    assert status.phase is (Phase.SUCCEEDED if is_too_late else Phase.CANCELLED)


@pytest.mark.quick_on("aws-asg")
@pytest.mark.parametrize("moment", ["moved", *thorough("committed")])
def test_candidate_that_something_else_ends_after_the_commit_is_replaced_once(group, stepper, moment):
    group.start().hold(moment)

    group.owner.end(group.old_machine)
    status = stepper.finish()

    assert status.phase is Phase.SUCCEEDED, status.message
    assert_has_two_machines_in_use(group)


@pytest.mark.quick_on("aws-asg")
@pytest.mark.parametrize("mode", ["stall", *thorough("join")])
def test_replacement_that_something_else_ends_at_once_after_its_launch_leaves_no_machine_over(
    group, stepper, monkeypatch, mode
):
    # For so long, an instance that AWS does not list may be too new as well as gone.
    monkeypatch.setattr(AwsAutoScaling, "read_lag", timedelta(seconds=2))
    group.start().site.set_launch_mode(NAME, mode)
    group.submit()
    (new,) = eventually(lambda: stepper.step("c") and group.new_machines())

    group.owner.end(new)
    group.let_launch()
    status = stepper.finish()

    # It may take the machine that the group makes next for its own.
    assert status.reason in ("Completed", "ReplacementLost", "CannotLaunch"), status.message
    assert_has_two_machines_in_use(group)


@pytest.mark.quick_on("cluster-api")
@pytest.mark.parametrize("moment", ["ready", *thorough("committed", "moved")])
def test_replacement_that_something_else_ends_later_leaves_no_machine_over(group, moment):
    new = group.start().hold(moment)

    group.owner.end(group.machine_of(new))
    group.let_go()
    group.outlast()

    assert_has_two_machines_in_use(group)


@pytest.mark.quick_on("aws-asg")
def test_machine_that_has_registered_anew_since_admission_is_not_ended(group, fleet, stepper):
    group.start().hold_launch()
    node = fleet.node(group.old)
    # Karpenter ends the machine of a Node that is deleted with its finalizer.
    fleet.api.delete(NODE, fleet.patch(NODE, group.old, {"metadata": {"finalizers": None}}))
    with suppress(Conflict):
        fleet.api.create(
            NODE, NODE.new(pick(node["metadata"], "name", "labels"), spec=pick(node["spec"], "providerID"))
        )

    group.let_launch()

    assert stepper.finish().reason == "CandidateBusy"
    assert group.old_machine in group.site.machines(NAME)
