"""Jobs that are deleted, or that appear after their step has ended."""

from datetime import timedelta

import pytest

from orchestrator.controllers.jobflow import reconcile
from orchestrator.controllers.jobflow.kinds import JOB_FLOW
from orchestrator.kube.objects.meta import uid_of
from tests.controllers.jobflow.flows import CREATE

pytestmark = pytest.mark.both_crds


def watcher_sees_deleted(flows, job):
    last = flows.job(job)
    flows.delete(job)
    flows.passes.sees_deleted(flows.backend.kind, last)


def test_completed_job_that_is_deleted_never_runs_again_and_a_running_one_does(flows, monkeypatch):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(0))
    flows.start({"a": [], "b": [], "c": ["a", "b"]})
    flows.bring("test-a", "Completed")
    flows.bring("test-b", "Running")
    first = uid_of(flows.job("test-b"))

    flows.delete("test-a")
    flows.delete("test-b")
    flows.rest()
    assert flows.jobs() == ["test-b"] and uid_of(flows.job("test-b")) != first

    flows.bring("test-b", "Completed")
    flows.bring("test-c", "Completed")
    flows.delete("test-c")
    flows.rest()
    assert (flows.phase(), flows.jobs()) == ("Succeed", ["test-b"])


def test_job_that_completes_and_is_deleted_between_two_passes_is_not_run_again(flows, monkeypatch):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(hours=1))
    flows.start({"a": [], "b": ["a"]})
    flows.set("test-a", "Completed")
    last = flows.job("test-a")
    flows.delete("test-a")

    flows.rest()
    assert (flows.jobs(), flows.entry("test-a")["state"]) == ([], "Missing")
    flows.passes.sees_deleted(flows.backend.kind, last)
    flows.rest()
    assert (flows.jobs(), flows.status()["completedJobs"]) == (["test-b"], ["test-a"])

    watcher_sees_deleted(flows, "test-b")
    flows.rest()
    assert flows.jobs() == ["test-b"]


@pytest.mark.parametrize("steps", [1, 25])
def test_job_that_ends_and_vanishes_before_it_has_an_entry_is_not_run_again(flows, proxy, monkeypatch, steps):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(hours=1))
    monkeypatch.setattr(reconcile, "STATUS_LAG_PER_STEP", timedelta(minutes=1))
    flows.start({"s0": [], **{f"s{n}": [f"s{n - 1}"] for n in range(1, steps)}}, rest=False)
    flows.step()
    flows.set("test-s0", "Completed")
    last = flows.job("test-s0")
    flows.delete("test-s0")

    flows.rest()
    assert len(proxy.seen(CREATE)) == 1
    flows.passes.sees_deleted(flows.backend.kind, last)
    flows.rest()

    assert flows.status()["completedJobs"] == ["test-s0"] and "test-s0" not in flows.jobs()


def test_what_the_cache_knew_of_a_job_outlives_a_listing_that_lacks_it(flows, proxy):
    flows.start({"a": []})
    flows.set("test-a", "Completed")
    flows.passes.freeze_cache()
    flows.delete("test-a")

    flows.passes.freeze_cache()
    flows.rest()

    assert (flows.phase(), len(proxy.seen(CREATE))) == ("Succeed", 1)


def test_job_that_a_stalled_worker_makes_after_its_step_has_ended_is_removed(flows, space):
    flows.start({"a": [], "b": ["a"]})
    flows.bring("test-a", "Completed")
    job = flows.job("test-a")
    flows.delete("test-a")
    status = flows.status()
    status["jobStatusList"][0]["startTimestamp"] = "2020-01-01T00:00:00Z"
    space.patch(JOB_FLOW, "test", {"status": status}, "status")
    del job["metadata"]["resourceVersion"], job["status"]
    space.create(flows.backend.kind, job)

    flows.rest()

    assert (flows.jobs(), flows.status()["completedJobs"]) == (["test-b"], ["test-a"])
