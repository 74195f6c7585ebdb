"""What a forecast rests on, in a real cluster."""

from datetime import timedelta

from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.client.forecasts import length_of
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX

SLOW = {PREFIX + "start-delay": "2s"}


def test_first_forecast_goes_by_the_present_machines_and_pods_and_names_what_it_lacks(fleet, stepper):
    fleet.nodes("a", annotations={PREFIX + "boot-delay": "2s"})
    fleet.workload("web", annotations=SLOW, wait=False)
    fleet.workload("ledger", kind=STATEFUL_SET, annotations=SLOW)

    forecast = stepper.plan(candidates=["a"], launch=True).plan.forecast

    # Each of the cluster's own times is in whole seconds.
    assert forecast.seconds >= 1 + 1 and forecast.extra_machine_hours > 0
    assert [(each.workload, each.seconds >= 1) for each in forecast.outages] == [("StatefulSet default/ledger", True)]
    assert forecast.outages[0].is_lower_bound
    assert "as the present ones did" in forecast.measured[0]
    assert forecast.unmeasured == ["how long pods take to stop, and a machine to end"]


def test_forecast_says_that_it_has_no_time_for_a_reboot(fleet, stepper):
    fleet.plain("a")

    forecast = stepper.plan(candidates=["a"], action="reboot").plan.forecast

    assert (forecast.measured, forecast.extra_machine_hours) == ([], 0)
    assert "how long a reboot takes" in forecast.unmeasured


def test_running_rollout_and_later_plans_go_by_the_commands_that_have_ended(fleet, stepper, rollout):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b", "c")
    rollout.start(nodePool="default")
    (first,) = stepper.client.list()
    stepper.advance(minutes=5)
    fleet.initialize(first.nodes[1].name)

    status = RolloutStatus.parse(rollout.until(lambda _: rollout.stages["b"] == "Active"))
    forecast = stepper.plan(candidates=["c"], launch=True).plan.forecast

    took = stepper.client.get(first.id).finished_at - first.submitted_at
    assert abs(status.time_left - 2 * took) < timedelta(seconds=2)
    assert abs(forecast.seconds - took.total_seconds()) < 0.1
    assert forecast.unmeasured == [] and "1 recent command" in forecast.measured[0]


def test_stop_of_a_member_is_not_measured_until_a_command_has_moved_it(fleet, stepper):
    fleet.plain("empty")
    stepper.start(candidates=["empty"], action="drain")
    fleet.plain("a")
    fleet.workload("ledger", kind=STATEFUL_SET)
    fleet.plain("b")

    before = stepper.plan(candidates=["a"], action="drain").plan.forecast
    stepper.start("move", candidates=["a"], action="drain")
    stepper.finish("move")
    fleet.plain("c")
    after = stepper.plan(candidates=["b"], action="drain").plan.forecast

    assert before.unmeasured == ["how long the pods of StatefulSet default/ledger take to stop"]
    assert length_of(before.outages[0]).startswith("at least")
    assert (after.unmeasured, length_of(after.outages[0]).startswith("about")) == ([], True)
