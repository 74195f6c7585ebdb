"""A command that fails or is cancelled gives its machine back, unless a workload needs it."""

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.kinds import DEPLOYMENT, POD
from orchestrator.kube.objects.pods import is_ready
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME
from tests.support.fleet import STOP_DELAY


def test_with_no_capacity_it_rolls_back_and_none_comes_later(group, fleet, stepper):
    group.start().hold_launch("no-capacity")
    stepper.settle("c")

    stepper.advance(minutes=11)
    status = stepper.finish()

    assert (status.phase, status.committed_at) == (Phase.FAILED, None)
    assert status.reason == ("NoPlace" if group.provider == "autoscaler" else "Timeout")
    assert set(group.site.machines(NAME)) == group.first_machines
    group.let_launch()
    # An autoscaler's order is its own. It gets that machine, and removes it when it has stayed empty.
    group.assert_unchanged(launched=int(group.provider == "autoscaler"))


@pytest.mark.quick_on("webhook")
def test_machine_that_never_joins_is_ended_at_the_timeout(group, fleet, stepper):
    group.start().hold_launch()
    stepper.settle("c")

    stepper.advance(minutes=11)

    assert stepper.finish().reason == ("NoPlace" if group.provider == "autoscaler" else "Timeout")
    if group.provider == "autoscaler":
        # We have no means to end it. The autoscaler does, after many minutes or once it has joined.
        group.let_launch()
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("cluster-api", "autoscaler")
def test_cancel_gives_back_the_new_machine_and_no_other(group, stepper):
    group.start().hold_launch()

    group.cancel()

    assert stepper.finish().phase is Phase.CANCELLED
    group.let_launch()
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("aws-asg")
def test_replacement_that_is_not_as_expected_is_ended_with_its_node(group, stepper):
    group.start().submit(expect={"kernelVersion": "7.*"})
    eventually(lambda: stepper.step("c") and group.new_machines())

    assert stepper.finish().reason == "ExpectationNotMet"
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("aws-asg")
@pytest.mark.parametrize("ending", [Phase.FAILED, pytest.param(Phase.CANCELLED, marks=pytest.mark.thorough)])
def test_failure_after_the_commit_ends_the_empty_replacement(group, fleet, stepper, ending):
    group.start().hold("committed")

    group.cancel() if ending is Phase.CANCELLED else stepper.advance(minutes=61)

    assert stepper.finish().phase is ending
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("cluster-api")
@pytest.mark.parametrize("moment", [pytest.param("ready", marks=pytest.mark.thorough), "committed"])
def test_replacement_that_a_workload_needs_stays_and_the_status_names_both(group, fleet, stepper, moment):
    new = group.start().hold(moment)
    fleet.workload("tenant", pod={"nodeName": new})

    stepper.advance(minutes=61) if moment == "committed" else group.cancel()
    status = stepper.finish()

    (kept,) = (each for each in status.nodes if each.state == "Kept")
    assert (kept.node, kept.needed_by) == (new, [f"{DEPLOYMENT.name} default/tenant"])
    assert new in status.message and "default/tenant" in status.message
    group.assert_ends_with(group.first_machines, new=1, launched=1)


@pytest.mark.quick_on("webhook")
def test_replacement_stays_for_a_pod_that_landed_before_any_pass_saw_its_node(group, fleet, stepper):
    group.start().hold_launch()
    group.let_launch()
    (new,) = eventually(lambda: set(group.node_names()) - set(group.nodes))
    fleet.pod("landed", new)

    group.cancel()

    states = [each.state for each in stepper.finish().with_role("replacement")]
    group.assert_ends_with(group.first_machines, new=1, launched=1)
    if group.provider == "autoscaler":
        # The command never took it from the autoscaler, which keeps it for just as long as it is needed.
        fleet.api.delete(POD, fleet.api.get(POD, "landed", "default"))
        group.assert_unchanged(launched=1)
    assert states == ([] if group.provider == "autoscaler" else ["Kept"])


@pytest.mark.quick_on("karpenter", "aws-asg")
def test_replacement_whose_only_pod_is_stopping_is_ended_once_that_has_stopped(group, fleet, stepper):
    new = group.start().hold("ready")
    fleet.pod("stopping", new)
    fleet.annotate(POD, "stopping", {STOP_DELAY: "1h"}, "default")
    fleet.api.delete(POD, eventually(lambda: is_ready(pod := fleet.api.get(POD, "stopping", "default")) and pod))

    group.cancel()
    group.until(lambda status: status.phase.is_final or "to stop" in (status.nodes[-1].message or ""))

    assert group.machine_of(new) in group.site.machines(NAME)
    fleet.annotate(POD, "stopping", {STOP_DELAY: None}, "default")
    assert stepper.finish().phase is Phase.CANCELLED
    group.assert_unchanged(launched=1)


@pytest.mark.quick_on("aws-asg", "cluster-api")
def test_cancelled_terminate_first_spares_a_machine_that_the_owner_has_added(group, fleet, stepper):
    group.start()
    fleet.pdb("web", maxUnavailable=0)
    if not group.submit_unless_refused(terminateFirst=True, surge=False):
        return
    group.until(lambda status: status.committed_at and "disruption budget" in status.message)
    group.owner.grow()
    eventually(lambda: len(group.node_names()) == 3)
    machines = set(group.site.machines(NAME))

    group.cancel()

    assert (stepper.finish().phase, set(group.site.machines(NAME))) == (Phase.CANCELLED, machines)
