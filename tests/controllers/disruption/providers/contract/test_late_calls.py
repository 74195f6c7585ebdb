"""A call is held back while another pass ends the command and the group is scaled. Then it arrives."""

from contextlib import suppress
from itertools import count

import pytest

from orchestrator import Phase, Refused
from tests.controllers.disruption.providers.groups import NAME
from tests.faults.writes import moves_machines

# By two, or a size that was raised by one would be right again.
CHANGES = [pytest.param(+2, id="grown"), pytest.param(-1, id="shrunk", marks=pytest.mark.thorough)]


def deliver(group, stalls, by, command_id="c"):
    """No late call may cost the group a machine that it has by then."""
    group.assert_counts_right()
    group.rescale(by)
    machines = set(group.site.machines(NAME))
    for write in stalls.deliver(newest_first=by < 0):
        # The watcher would see what it has made in the cluster. Nothing tells of a call to a provider's own API.
        if write[1].startswith("/api"):
            group.stepper.rest(command_id)
        if moves_machines(write):
            group.assert_counts_right()
        assert machines <= set(group.site.machines(NAME)), write


@pytest.mark.quick_on("aws-asg")
@pytest.mark.parametrize("by", CHANGES)
def test_every_write_of_a_success_arrives_late(group, stepper, stalls, by):
    group.start().submit()
    stalls.holds = lambda write: True

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert len(stalls.held) > 10 and any(map(moves_machines, stalls.held))
    deliver(group, stalls, by)


@pytest.mark.quick_on("cluster-api")
@pytest.mark.parametrize("by", CHANGES)
@pytest.mark.parametrize("mode", ["stall", pytest.param("no-capacity", marks=pytest.mark.thorough)])
def test_every_write_of_a_rollback_arrives_late(group, stepper, stalls, mode, by):
    group.start()
    stalls.holds = lambda write: True
    group.hold_launch(mode)

    group.cancel()

    assert stepper.finish().phase is Phase.CANCELLED
    assert len(stalls.held) > 5 and any(map(moves_machines, stalls.held))
    group.let_launch()
    deliver(group, stalls, by)


@pytest.mark.thorough
@pytest.mark.parametrize("by", CHANGES)
def test_every_write_of_a_failure_after_the_commit_arrives_late(group, fleet, stepper, stalls, by):
    group.start()
    stalls.holds = lambda write: True
    group.hold("committed")

    stepper.advance(minutes=61)

    assert stepper.finish().phase is Phase.FAILED
    group.let_go()
    deliver(group, stalls, by)


@pytest.mark.thorough
@pytest.mark.timeout(600)
def test_each_call_arrives_after_a_cancel_that_came_before_any_repeat_of_it(group, fleet, stepper, stalls):
    """One command for each call. From some call on it is too late to cancel, and the command succeeds."""
    group.start()
    endings = set()
    for number in count():
        command_id, calls = f"c{number}", count()

        def cancel(command_id=command_id):
            with suppress(Refused):
                group.cancel(command_id)

        stalls.holds = lambda write, calls=calls, number=number: moves_machines(write) and next(calls) == number
        stalls.then = cancel
        group.submit(command_id, candidates=fleet.homes("web")[-1:])
        phase = stepper.finish(command_id).phase
        if len(stalls.held) == number:
            break
        endings.add(phase)
        deliver(group, stalls, -2 if number % 2 else +2, command_id)

    assert Phase.CANCELLED in endings and endings <= {Phase.CANCELLED, Phase.SUCCEEDED}


@pytest.mark.thorough
def test_late_call_to_remove_a_replacement_finds_no_workload_on_it(group, fleet, stepper, stalls):
    new = group.start().hold("ready")
    stalls.holds = moves_machines

    def land():
        stalls.then = lambda: None
        fleet.pod("landed", new)

    stalls.then = land
    group.cancel()

    assert stepper.finish().phase is Phase.CANCELLED
    # Only an autoscaler ends its machines, so there is no such call.
    assert bool(stalls.held) is (group.provider != "autoscaler")
    deliver(group, stalls, +1)
