"""Passes that fail, steps that are retried, and flows that are run again."""

import pytest

from orchestrator.api.jobflow.spec import RERUN, RETRIES
from orchestrator.controllers.jobflow import requeue
from orchestrator.controllers.jobflow.kinds import JOB_FLOW
from orchestrator.engine.outcomes import Done, Retry, Wait
from orchestrator.kube.objects.meta import annotations_of, uid_of
from orchestrator.sdk.testing.passes import make_due
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.jobflow.flows import CREATE, messages

pytestmark = pytest.mark.both_crds


def test_persistent_error_gets_sixteen_attempts_and_a_warning_and_then_starts_from_zero(flows, proxy, monkeypatch):
    made = flows.start({"a": []}, rest=False)
    proxy.on(CREATE, status=500)

    results = [flows.passes.step(flows.key()) for _ in range(16)]

    # Longer waits stay in the work queue, and have no message yet.
    assert [each.message.countdown for each in results if each.message] == [0.005 * 2**n for n in range(11)]
    assert [type(each.outcome) for each in results] == [*[Retry] * 15, Wait]
    assert len(proxy.seen(CREATE)) == 16 and flows.phase() == "Pending"
    (warning,) = messages(flows, made, "SyncJobFlow")
    assert "injected fault" in warning
    assert flows.passes.step(flows.key()).message.countdown == 0.005
    monkeypatch.setattr(requeue, "limit", lambda: -1)
    assert all(isinstance(flows.step(), Retry) for _ in range(17))


def test_retries_of_the_whole_queue_share_one_budget(flows, proxy):
    flows.start({"a": []}, rest=False)
    proxy.on(CREATE, status=500)
    assert flows.step().not_within == 0

    seconds, _ = flows.passes.redis.time()
    flows.passes.redis.set("orchestrator:v1:jobflow:retry-budget", (seconds + 1000) * 1000)

    assert 900 < flows.step().not_within <= 990.1


def test_no_step_is_retried_in_a_flow_that_another_has_failed(flows):
    flows.start({"a": [], "b": []}, annotations={RETRIES: "b=1"})
    flows.set("test-a", "Failed")

    flows.bring("test-b", "Failed")

    assert flows.status()["failedJobs"] == ["test-a", "test-b"]


def test_lost_answer_and_repeated_delivery_give_one_job_and_an_idle_flow_makes_no_request(flows, proxy):
    flows.start({"a": [], "b": ["a"]}, rest=False)
    proxy.on(CREATE, lose_answer=True, times=1)
    assert isinstance(flows.step(), Retry)
    generation = make_due(flows.passes.work_queue, flows.key())

    assert flows.passes.runner.run(flows.key(), generation).outcome == Done()
    assert flows.passes.runner.run(flows.key(), generation) is None

    assert len(proxy.seen(CREATE)) == 1 and flows.jobs() == ["test-a"]
    flows.passes.freeze_cache()
    before = list(proxy.requests)
    assert flows.step() == Done() and proxy.requests == before


def test_step_is_retried_as_often_as_its_annotation_says_and_a_rerun_keeps_completed_steps(flows, space):
    def fail_and_await(jobs):
        failed = uid_of(flows.job("test-b"))
        flows.bring("test-b", "Failed")
        eventually(lambda: flows.rest() and flows.jobs() == jobs)
        return uid_of(flows.job("test-b")) != failed

    made = flows.start({"a": [], "b": ["a"], "c": ["b"]}, annotations={RETRIES: " b = 1, *=0,"})
    flows.bring("test-a", "Completed")
    kept = uid_of(flows.job("test-a"))
    assert fail_and_await(["test-a", "test-b"]) and flows.phase() == "Running"
    assert not fail_and_await(["test-a", "test-b"]) and flows.phase() == "Failed"

    space.patch(JOB_FLOW, "test", {"metadata": {"annotations": {RERUN: "true"}}})
    eventually(lambda: flows.rest() and flows.entry("test-b")["state"] in ("", "Pending"))

    assert RERUN not in annotations_of(space.get(JOB_FLOW, "test")) and flows.phase() == "Running"
    assert fail_and_await(["test-a", "test-b"])
    flows.bring("test-b", "Completed")
    assert (flows.jobs(), uid_of(flows.job("test-a"))) == (["test-a", "test-b", "test-c"], kept)
    assert [each for each in space.reasons(made) if each != "Created"] == [
        "Retrying",
        "Failed",
        "Rerunning",
        "Retrying",
    ]


def test_rerun_that_a_crash_left_half_done_counts_once(flows, space, proxy):
    flows.start({"a": []})
    flows.bring("test-a", "Failed")
    space.patch(JOB_FLOW, "test", {"metadata": {"annotations": {RERUN: "true"}}})
    proxy.on("^PATCH .*/jobflows/test$", status=500, times=1)
    assert isinstance(flows.step(), Retry)

    eventually(lambda: flows.rest() and flows.entry("test-a")["state"] in ("", "Pending"))
    flows.bring("test-a", "Failed")

    assert flows.phase() == "Failed" and len(proxy.seen(CREATE)) == 2
