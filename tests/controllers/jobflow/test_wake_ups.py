"""Only the passes that a change or a timer wakes are run, so a wake-up that is missing leaves the flow stuck."""

import pytest

from orchestrator.controllers.jobflow.controller import CONTROLLER
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.kube.objects.frameworks import FRAMEWORK
from tests.support.manifests.flows import flow, template

on_volcano = pytest.mark.parametrize("plane", ["upstream_crds"], indirect=True)


def start(harness):
    for step in "ab":
        harness.create(JOB_TEMPLATE, template(step))
    harness.create(JOB_FLOW, flow({"a": [], "b": ["a"]}))
    harness.settle()


def status(harness):
    return harness.get(JOB_FLOW, "test")["status"]


def two_steps(harness):
    start(harness)
    for step in "ab":
        harness.patch(VOLCANO_JOB, f"test-{step}", {"status": {"state": {"phase": "Completed"}}}, "status")
        harness.settle()
    assert status(harness)["completedJobs"] == ["test-a", "test-b"]
    assert harness.get(JOB_TEMPLATE, "b")["status"] == {"jobDependsOnList": ["test-b"]}


@on_volcano
def test_flow_has_one_pass_and_one_status_write_to_begin_and_one_for_each_step(harness_for):
    harness = harness_for(CONTROLLER)

    two_steps(harness)

    assert harness.link.writes["PATCH jobflows/status"] == 3
    assert harness.ran.count(f"flow/{harness.namespace}/test") == 3


@on_volcano
def test_job_that_gets_no_phase_is_listed_all_the_same(harness_for):
    harness = harness_for(CONTROLLER)
    start(harness)

    harness.advance(seconds=10)
    harness.settle()

    assert status(harness)["unKnowJobs"] == ["test-a"]


def test_framework_is_started_with_no_further_change_and_no_wait(harness_for):
    harness = harness_for(CONTROLLER)

    start(harness)

    assert [each["spec"]["executionType"] for each in harness.items(FRAMEWORK)] == ["Start"]


@on_volcano
@pytest.mark.thorough
def test_flow_survives_each_crash_point(check_crash_points):
    assert check_crash_points(CONTROLLER, two_steps).struck
