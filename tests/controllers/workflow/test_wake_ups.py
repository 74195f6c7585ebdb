"""Only the passes that a change or a timer wakes are run, so a wake-up that is missing leaves the workflow stuck."""

import pytest

from orchestrator.controllers.workflow.conditions import is_finished
from orchestrator.controllers.workflow.controller import CONTROLLER
from orchestrator.controllers.workflow.kinds import ABORT, WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import condition, is_true
from tests.support.manifests.workflows import parallel, pause, serial, task, workflow


def running(harness):
    return sorted(each["spec"]["templateName"] for each in harness.items(WORKFLOW_NODE) if not is_finished(each))


def two_pauses(harness):
    harness.create(WORKFLOW, workflow(serial("a", "b"), pause("a"), pause("b")))
    for expected in (["a", "entry"], ["b", "entry"]):
        harness.until(lambda expected=expected: running(harness) == expected, 10)
        harness.advance(hours=1, seconds=1)
    harness.until(lambda: is_true(harness.get(WORKFLOW, "wf"), "Accomplished"), 10)


def test_abort_reaches_every_node_and_removes_the_pod(harness_for):
    harness = harness_for(CONTROLLER)
    harness.create(WORKFLOW, workflow(serial("both"), parallel("p", "t", name="both"), pause("p"), task("t")))
    harness.until(lambda: harness.items(POD))

    harness.patch(WORKFLOW, "wf", {"metadata": {"annotations": {ABORT: "true"}}})
    harness.settle()

    assert condition(harness.get(WORKFLOW, "wf"), "Accomplished")["reason"] == "Aborted"
    assert (running(harness), harness.items(POD)) == ([], [])


def test_pause_takes_one_pass_to_begin_and_one_to_end(harness_for):
    harness = harness_for(CONTROLLER)

    two_pauses(harness)

    assert len([key for key in harness.ran if key.startswith(f"node/{harness.namespace}/a-")]) == 2


@pytest.mark.thorough
def test_serial_workflow_survives_each_crash_point(check_crash_points):
    assert check_crash_points(CONTROLLER, two_pauses).struck
