"""Invalid flows, missing templates and names that are taken."""

from datetime import timedelta

import pytest

from orchestrator.api.jobflow.spec import RETRIES
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE
from orchestrator.controllers.jobflow.watches import TEMPLATE_WATCH
from orchestrator.engine import store
from orchestrator.engine.outcomes import Wait
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.jobflow.flows import messages
from tests.support.manifests.flows import flow, task, template

pytestmark = pytest.mark.both_crds


def test_missing_template_holds_only_its_step_and_the_flow_goes_on_when_it_appears(flows, space):
    space.create(JOB_TEMPLATE, template("a"))
    made = space.create(JOB_FLOW, flow({"a": [], "late": []}))
    for _ in range(20):
        assert isinstance(flows.step(), Wait)
    assert (flows.jobs(), len(messages(flows, made, "TemplateMissing"))) == (["test-a"], 1)
    flows.passes.freeze_cache()

    late = space.create(JOB_TEMPLATE, template("late"))

    assert flows.key() in TEMPLATE_WATCH.keys([late], flows.passes.store)
    flows.step()
    assert flows.jobs() == ["test-a", "test-late"]


def test_taken_names_neither_spin_nor_starve_the_other_steps(flows, monkeypatch):
    monkeypatch.setattr("orchestrator.kube.client.limits.PREPARED_WRITES", 2)
    flows.start({"b-x": [], "b-y": []}, name="a")
    flows.start({"x": [], "y": [], "z": []}, name="a-b", rest=False)

    eventually(lambda: flows.rest("a-b") and "a-b-z" in flows.jobs())

    assert flows.step("a-b").until > store.now(flows.passes.redis) + timedelta(seconds=5)


def test_typo_in_an_edit_does_not_fail_a_flow_that_has_begun(flows, space):
    made = flows.start({"a": [], "b": ["a"], "c": ["b"]})
    space.patch(JOB_FLOW, "test", {"metadata": {"annotations": {RETRIES: "tpyo=2"}}})
    flows.bring("test-a", "Completed")
    assert flows.jobs() == ["test-a", "test-b"]

    space.patch(JOB_FLOW, "test", {"spec": flow({"a": [], "b": ["a"], "c": ["ghost"]})["spec"]})
    flows.bring("test-b", "Completed")
    assert (flows.phase(), len(flows.jobs()), len(messages(flows, made, "InvalidFlow"))) == ("Running", 2, 2)

    space.patch(JOB_FLOW, "test", {"spec": made["spec"]})
    flows.rest()
    assert "test-c" in flows.jobs()


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (flow({"a": ["b"], "b": ["a"], "c": []}), "steps wait for each other: a -> b -> a"),
        (flow({"a": ["a"]}), "a -> a"),
        (flow({"a": ["ghost"], "c": []}), "'a' waits for 'ghost'"),
        ({**flow({}), "spec": {"flows": [{"name": "a"}, {"name": "a"}]}}, "the step 'a' appears 2 times"),
        (flow({"c": [], "x" * 55: []}), "flows[1].name: the label value"),
        (flow({"c": [], "a": ["c"]}, name="y" * 45), "step 'a': the pod name"),
        (flow({"a": []}, annotations={RETRIES: "b=1"}), "there is no step 'b'"),
    ],
)
def test_invalid_flow_fails_with_a_warning_and_no_job(flows, space, manifest, cause):
    space.create(JOB_TEMPLATE, template("a", task("a-task-with-a-long-name")))
    space.create(JOB_TEMPLATE, template("c"))
    made = space.create(JOB_FLOW, manifest)

    flows.rest(name_of(made))

    assert (flows.phase(name_of(made)), flows.jobs()) == ("Failed", [])
    assert cause in messages(flows, made, "InvalidFlow")[0]


def test_job_of_the_same_name_that_is_anothers_is_left_alone(flows):
    flows.start({"c": []}, name="a-b")
    flows.bring("a-b-c", "Completed", "a-b")
    theirs = flows.job("a-b-c")

    made = flows.start({"b-c": [], "next": ["b-c"]}, name="a")

    assert (flows.job("a-b-c"), flows.jobs(), flows.phase("a")) == (theirs, ["a-b-c"], "Pending")
    assert "a-b-c" in messages(flows, made, "NameTaken")[0]


def test_step_that_cannot_be_built_fails_the_flow_before_its_siblings_start(flows, space):
    space.create(JOB_TEMPLATE, template("b", task("x"), task("y")))

    made = flows.start({"a": [], "b": {"patch": {"jobSpec": {"tasks": [{"replicas": 2}]}}}})

    assert (flows.phase(), flows.status()["failedJobs"], flows.jobs()) == ("Failed", ["test-b"], [])
    assert "step b: patch.jobSpec.tasks" in messages(flows, made, "StepInvalid")[0]
