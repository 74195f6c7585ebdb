"""Which stages a command has, and at which of them a stored one goes on."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from orchestrator import Command, InvalidInput, Phase, Status
from orchestrator.api.disruption.actions import ACTIONS
from orchestrator.api.disruption.gate import GateResult
from orchestrator.api.disruption.status import NodeResult, Requester
from orchestrator.controllers.disruption.command import plan
from orchestrator.controllers.disruption.command.stages import arrive, commit, launch, prove, settle, taint
from orchestrator.controllers.disruption.controller import CONTROLLER

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
REPLACE, FIRST = {"launch": True}, {"launch": True, "terminateFirst": True}


def admitted(points=(), **fields):
    status = Status.submitted("c", Command.parse({"candidates": ["a"], **fields}), NOON, Requester("ann", "cli"))
    status.nodes = [NodeResult(role="candidate", name="a")]
    if status.launch:
        status.nodes.append(NodeResult(role="replacement", name="r", replaces="a"))
    status.gates = [GateResult(name="g", at=point, kind="http") for point in points] or None
    status.admitted_at = NOON
    return status


def stored(phase, reason, activity=None, points=(), **fields):
    progress = {"phase": phase, "reason": reason, "activity": activity, "message": "why"}
    return Status.model_validate(admitted(points, **fields).model_dump() | progress)


def work(stages):
    return [each.advance for each in stages]


@st.composite
def commands(draw):
    options = {"launch": True, "terminateFirst": True, "placement": False, "waitForPods": "app=x"}
    fields = {name: options[name] for name in draw(st.sets(st.sampled_from(sorted(options))))}
    action = draw(st.sampled_from(sorted(ACTIONS)))
    points = draw(st.sets(st.sampled_from(["beforeLaunch", "afterNode"]))) if ACTIONS[action].empties else ()
    try:
        return admitted(points, action=action, **fields)
    except InvalidInput:
        assume(False)


@given(commands())
def test_steps_follow_one_another_once_each_and_none_goes_back_before_the_commit(command):
    stages = plan.stages_for(command)
    steps = list(dict.fromkeys(each.step for each in stages))
    phases = [list(Phase).index(each.phase) for each in steps]

    assert [each.step for each in stages] == sorted((each.step for each in stages), key=steps.index)
    assert len({each.activity for each in steps}) == len(steps) and {each.task for each in steps} <= set(
        CONTROLLER.queue.steps
    )
    assert phases == sorted(phases) and Phase.WAITING in {each.phase for each in steps}
    assert stages[-1] is settle.STAGE and stages[-2].step.phase is Phase.TERMINATING


@given(commands())
def test_committing_pass_checks_the_taints_the_replacements_and_the_places_itself(command):
    assume(command.does.empties)
    waiting = [each for each in plan.stages_for(command) if each.step.phase is Phase.WAITING]
    same_pass = work(each for each in waiting if each.step == waiting[-1].step)

    assert same_pass[-1] is commit.STAGE.advance and taint.STAGE.advance in same_pass
    assert (arrive.STAGE.advance in same_pass) == command.grows
    assert (prove.STAGE.advance in same_pass) == command.proves_placement


def test_terminate_first_launches_and_awaits_after_the_commit_and_not_before():
    stages = plan.stages_for(admitted(**FIRST))
    capacity = [each for each in stages if each.advance in work([launch.STAGE, arrive.STAGE])]

    assert [each.step.activity for each in capacity] == ["RestoringCapacity"] * 2


@pytest.mark.parametrize("is_first_release", [True, False])
@pytest.mark.parametrize(
    ("phase", "reason", "activity", "fields", "goes_on_with"),
    [
        ("Pending", "Submitted", None, {}, "admit Admitting"),
        ("Pending", "Malformed", "Refusing", {}, "admit Admitting"),
        ("Waiting", "Admitted", "Preparing", {}, "prepare Preparing"),
        ("Waiting", "Admitted", "Preparing", REPLACE, "prepare Preparing"),
        ("Waiting", "Admitted", "Preparing", {"action": "release"}, "prepare Preparing"),
        ("Waiting", "WaitingForPods", "AwaitingPods", {"waitForPods": "a=b"}, "wait AwaitingPods"),
        ("Waiting", "WaitingForReplacements", "AwaitingReplacements", {}, "wait AwaitingReplacements"),
        ("Waiting", "WaitingForReplacements", "AwaitingReplacements", FIRST, "wait AwaitingReplacements"),
        ("Waiting", "Surging", "Surging", {"action": "drain"}, "wait AwaitingReplacements"),
        ("Waiting", "Surging", "Surging", REPLACE, "wait AwaitingReplacements"),
        ("Terminating", "Committed", "Retiring", {"action": "drain"}, "terminate Retiring"),
        ("Terminating", "Committed", "Retiring", {"action": "release"}, "terminate Retiring"),
        ("Terminating", "WaitingForCapacity", "RestoringCapacity", FIRST, "terminate RestoringCapacity"),
        ("RollingBack", "Cancelled", "Cancelling", REPLACE, "rollback RollingBack"),
        ("RollingBack", "Timeout", None, REPLACE, "rollback RollingBack"),
    ],
)
def test_command_that_either_release_stored_goes_on_where_it_was(
    phase, reason, activity, fields, goes_on_with, is_first_release
):
    step = plan.due(stored(phase, reason, None if is_first_release else activity, **fields))[0].step

    assert f"{step.task} {step.activity}" == goes_on_with


@pytest.mark.parametrize(
    ("phase", "activity", "fields", "task"),
    [
        ("Waiting", "AwaitingGates", {"points": ["beforeLaunch"]}, "prepare"),
        ("Terminating", "Rebooting", {"action": "reboot"}, "reboot"),
        ("Terminating", "Verifying", {"points": ["afterNode"]}, "verify"),
    ],
)
def test_step_that_only_the_second_release_had_goes_on_too(phase, activity, fields, task):
    assert {each.step.task for each in plan.due(stored(phase, "Any", activity, **fields))} == {task}


@pytest.mark.parametrize(("reason", "phase"), [("Cancelled", Phase.CANCELLED), ("Timeout", Phase.FAILED)])
def test_stored_rollback_ends_as_its_reason_says(reason, phase):
    ending = stored("RollingBack", reason).ending

    assert (ending.phase, ending.reason, ending.message) == (phase, reason, "why")


def test_deadline_is_that_of_the_step_whatever_its_reason_says():
    for_pods = stored("Waiting", "Admitted", "AwaitingPods", waitForPods="a=b")

    assert plan.deadline(for_pods) == NOON + timedelta(hours=24)
    assert plan.deadline(stored("Waiting", "WaitingForPods", "Preparing")) == NOON + timedelta(minutes=10)
    assert plan.deadline(stored("RollingBack", "Timeout")) is None
