"""Lost answers, stalled workers, concurrent edits and a stale cache."""

import json

import pytest

from orchestrator.engine.outcomes import Poll, Retry
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import uid_of
from orchestrator.sdk.testing.passes import lapse_lease
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.frameworks import framework, role


@pytest.mark.parametrize("lost", ["configmaps", "pods"])
def test_object_whose_create_was_never_recorded_is_deleted_and_made_again(start, space, proxy, lost):
    kind, name = (POD, "job-a-0") if lost == "pods" else (CONFIG_MAP, "job-attempt")
    proxy.on(f"^POST .*/{lost}", lose_answer=True, times=1)
    job = start()
    stray = space.get(kind, name)

    eventually(lambda: job.rest() and job.tasks[0].state == "AttemptPreparing")

    recorded = (job.tasks[0].attempt_status.pod_uid, job.status.attempt_status.config_map_uid)
    assert uid_of(stray) not in recorded and uid_of(space.get(kind, name)) in recorded
    assert (job.status.attempt_status.id, job.tasks[0].attempt_status.id) == (0, 0)


@pytest.mark.parametrize("made", ["configmaps", "pods"])
def test_stalled_worker_cannot_record_what_its_successor_deleted_as_unrecorded(start, space, proxy, passes, made):
    def take_over(_):
        lapse_lease(passes.work_queue, space.key("job"))
        passes.work_queue.sweep()
        job.step()

    proxy.on(f"^POST .*/{made}", times=1, after=lambda _: proxy.on("^PATCH", times=1, before=take_over))
    job = start(rest=False)

    eventually(lambda: job.rest() and job.tasks[0].state != "AttemptCreationPending")

    assert len(proxy.seen(f"^DELETE .*/{made}")) == 1
    assert (job.tasks[0].outcome, job.status.outcome) == (None, None)
    assert job.tasks[0].attempt_status.pod_uid == uid_of(space.get(POD, "job-a-0"))


def test_edit_between_a_create_and_its_record_costs_no_pod(start, space, proxy):
    proxy.on("^POST .*/pods", times=1, after=lambda _: space.patch(FRAMEWORK, "job", {"spec": {"description": "x"}}))

    job = start()

    assert len(proxy.seen("^POST .*/pods")) == 1 and not proxy.seen("^DELETE")
    assert job.stored["spec"]["description"] == "x" and job.tasks[0].attempt_status.pod_uid


def test_status_never_lands_on_a_newer_framework_of_the_same_name(start, space, proxy):
    def recreate(_):
        space.delete(FRAMEWORK, "job")
        space.create(FRAMEWORK, framework())

    proxy.on("^PATCH .*/frameworks", times=1, before=recreate)
    job = start(rest=False)

    assert isinstance(job.step(), Retry)
    assert "status" not in job.stored


def test_nothing_is_done_while_the_status_cannot_be_written(start, space, proxy):
    job = start(role(tasks=1))
    job.edit("/spec/taskRoles/0/taskNumber", 2)
    proxy.on("^POST .*/pods", times=1, after=lambda _: proxy.on("^PATCH", status=500))
    job.step()
    before = proxy.seen("^(POST|DELETE)")

    for _ in range(3):
        assert isinstance(job.step(), Retry)

    assert proxy.seen("^(POST|DELETE)") == before


def test_pod_that_the_cache_lacks_is_not_taken_for_deleted(start, space, passes):
    job = start()
    space.patch(POD, "job-a-0", {"metadata": {"labels": None}})
    passes.freeze_cache()

    assert isinstance(job.step(), Poll)
    assert job.tasks[0].outcome is None
    space.end_pod("job-a-0")
    assert job.step() and job.tasks[0].outcome.code == 0


def cache_shows(passes, space, framework):
    passes.freeze_cache()
    passes.redis.hset("orchestrator:v1:framework:cache-2:frameworks", space.key("job"), json.dumps(framework))


def test_stale_status_never_gets_a_newer_pod_deleted(start, space, passes, proxy):
    proxy.on("^POST .*/pods", status=500, times=1)
    job = start()
    stale = job.stored
    job.rest()
    cache_shows(passes, space, stale)

    job.rest()

    assert stale["status"] != job.stored["status"] and not proxy.seen("^DELETE")


@pytest.mark.parametrize(
    ("path", "value", "outcome"),
    [
        ("/spec/taskRoles/0/frameworkAttemptCompletionPolicy/minFailedTaskCount", 2, None),
        ("/spec/executionType", "Stop", -210),
    ],
)
def test_nothing_is_decided_from_a_spec_that_has_since_been_edited(start, space, passes, path, value, outcome):
    job = start(role(tasks=2))
    space.end_pod("job-a-0", 3)
    stale = job.stored
    job.edit(path, value)
    cache_shows(passes, space, stale)

    assert isinstance(job.step(), Retry)
    job.step()

    assert (job.status.outcome and job.status.outcome.code) == outcome


@pytest.mark.parametrize(("finalizers", "state"), [([], "AttemptDeletionPending"), (["a.io/b"], "AttemptPreparing")])
def test_attempt_ends_in_the_write_that_ends_its_task_unless_the_pod_will_stay(start, space, finalizers, state):
    job = start(role())
    space.patch(POD, "job-a-0", {"metadata": {"finalizers": finalizers}})
    space.end_pod("job-a-0", 0)

    job.step()

    assert job.status.state == state
    if finalizers:
        space.patch(POD, "job-a-0", {"metadata": {"finalizers": []}})


def test_deleted_framework_that_the_cache_still_shows_is_not_looked_at_in_a_tight_loop(start, space, passes, proxy):
    proxy.on("^POST .*/pods", status=500)
    job = start()
    passes.freeze_cache()
    space.delete(FRAMEWORK, "job")

    assert isinstance(job.step(), Poll)
