"""A pass dies at each of its writes, or the write arrives twice, or Redis is lost."""

import pytest

from orchestrator import Phase
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.crashes import Crashes
from tests.controllers.disruption.providers.groups import NAME

WAYS = ["after", *(pytest.param(each, marks=pytest.mark.thorough) for each in ("before", "twice"))]


@pytest.mark.parametrize("when", WAYS)
def test_fault_at_every_write_still_replaces_it_once(group, stepper, monkeypatch, when):
    group.start().submit()
    crashes = Crashes(stepper, monkeypatch, when)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert len(crashes.struck) > 10
    group.assert_replaced()


@pytest.mark.quick_on("karpenter", "webhook")
@pytest.mark.parametrize("mode", ["stall", pytest.param("no-capacity", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("when", WAYS)
def test_fault_at_every_write_still_rolls_it_back(group, stepper, monkeypatch, when, mode):
    group.start()
    crashes = Crashes(stepper, monkeypatch, when)
    group.hold_launch(mode)

    group.cancel()

    assert stepper.finish().phase is Phase.CANCELLED
    assert len(crashes.struck) > 5
    group.let_launch()
    group.assert_unchanged(launched=int(mode == "stall" or group.provider == "autoscaler"))


@pytest.mark.thorough
@pytest.mark.parametrize("when", WAYS)
def test_fault_at_every_write_still_ends_the_replacement_after_the_commit(group, fleet, stepper, monkeypatch, when):
    group.start().hold("committed")
    crashes = Crashes(stepper, monkeypatch, when)

    stepper.advance(minutes=61)

    assert stepper.finish().phase is Phase.FAILED
    assert len(crashes.struck) > 5
    group.assert_unchanged(launched=1)


@pytest.mark.thorough
@pytest.mark.parametrize("when", WAYS)
@pytest.mark.parametrize("fields", [{"terminateFirst": True}, {"launch": False, "placement": False}], ids=min)
def test_fault_at_every_write_still_ends_one_machine_that_has_no_replacement_yet(
    group, stepper, monkeypatch, when, fields
):
    if not group.start().submit_unless_refused(**fields):
        return
    crashes = Crashes(stepper, monkeypatch, when)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert len(crashes.struck) > 5
    assert group.first_machines - set(group.site.machines(NAME)) == {group.old_machine}


@pytest.mark.thorough
@pytest.mark.parametrize("when", WAYS)
def test_fault_at_every_write_still_makes_up_for_a_lost_candidate(group, stepper, monkeypatch, when):
    group.start().hold("moved")
    crashes = Crashes(stepper, monkeypatch, when)

    group.owner.end(group.old_machine)

    assert stepper.finish().phase is Phase.SUCCEEDED and crashes.struck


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
