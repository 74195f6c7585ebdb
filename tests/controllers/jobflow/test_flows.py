"""Flows, one pass at a time: on Volcano's CRDs with the test as Volcano, and on ours with Frameworks."""

from datetime import datetime, timedelta

import pytest

from orchestrator.api.jobflow.spec import RERUN, RETRIES
from orchestrator.controllers.jobflow import reconcile, requeue
from orchestrator.controllers.jobflow.controller import CONTROLLER
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.engine.outcomes import Done, Next, Retry
from orchestrator.kube.objects.kinds import CRD
from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of, uid_of
from orchestrator.runtime.install import crds
from tests.support.manifests.flows import DIAMOND, flow, task, template
from tests.support.stepper import make_due
from tests.support.waiting import eventually

pytestmark = pytest.mark.both_crds
CREATE = "^POST .*/(jobs|frameworks)$"


def messages(flows, made, reason):
    return [event["message"] for event in flows.space.events(made, reason)]


def watcher_sees_deleted(flows, job):
    last = flows.job(job)
    flows.delete(job)
    flows.passes.sees_deleted(flows.backend.kind, last)


def test_steps_start_in_order_and_success_deletes_the_jobs_but_not_their_entries(flows):
    flows.start(DIAMOND, jobRetainPolicy="delete")
    assert (flows.jobs(), flows.phase()) == (["test-a"], "Pending")

    for done, newest in (("a", ["test-b"]), ("b", ["test-c", "test-d"]), ("c", []), ("d", ["test-e"])):
        before = flows.jobs()
        flows.bring(f"test-{done}", "Completed")
        assert (flows.jobs(), flows.phase()) == ([*before, *newest], "Running")
    flows.bring("test-e", "Completed")

    everything = [f"test-{step}" for step in DIAMOND]
    status = flows.status()
    assert (flows.phase(), flows.jobs(), status["completedJobs"]) == ("Succeed", [], everything)
    assert [each["name"] for each in status["jobStatusList"]] == sorted(status["conditions"]) == everything
    assert flows.passes.metric("jobflow_finished", phase="Succeed") == 1


def test_job_has_its_marks_its_owner_and_one_event_and_is_retained(flows, space):
    made = flows.start({"a": []}, annotations={"mine": "x"})
    flows.bring("test-a", "Completed", runningDuration="2m56.5s", retryCount=2)

    job = flows.job("test-a")
    marks = {"volcano.sh/createdByJobTemplate": f"{space.name}.a", "volcano.sh/createdByJobFlow": f"{space.name}.test"}
    assert (
        labels_of(job) == marks and marks.items() <= annotations_of(job).items() and "mine" not in annotations_of(job)
    )
    assert job["metadata"]["ownerReferences"] == [
        {**JOB_FLOW.reference(made), "controller": True, "blockOwnerDeletion": True}
    ]
    assert space.reasons(made) == ["Created", "Succeeded"] and "test-a" in messages(flows, made, "Created")[0]
    entry = flows.entry("test-a")
    assert (
        entry["startTimestamp"]
        == job["metadata"]["creationTimestamp"]
        == flows.status()["conditions"]["test-a"]["createTime"]
    )
    assert entry["runningHistories"][-1].keys() == {"state", "startTimestamp"}
    if flows.on_volcano:
        assert (job["spec"], annotations_of(job)) == (space.get(JOB_TEMPLATE, "a")["spec"], marks)
        took = datetime.fromisoformat(entry["endTimestamp"]) - datetime.fromisoformat(entry["startTimestamp"])
        assert (took, entry["restartCount"], len(entry["runningHistories"])) == (timedelta(seconds=176), 2, 1)


@pytest.mark.parametrize(("phase", "listed_in"), [("Failed", "failedJobs"), ("Terminated", "terminatedJobs")])
def test_failure_ends_the_flow_starts_nothing_more_and_lets_the_others_run_on(flows, phase, listed_in):
    flows.start({"c": [], "d": [], "e": ["c", "d"], "f": ["d"]}, jobRetainPolicy="delete")
    flows.set("test-c", phase)
    flows.bring("test-d", "Running")
    assert (flows.phase(), flows.status()[listed_in], flows.status()["runningJobs"]) == (
        "Failed",
        ["test-c"],
        ["test-d"],
    )

    flows.bring("test-d", "Completed")

    assert (flows.phase(), flows.status()["completedJobs"], flows.jobs()) == (
        "Failed",
        ["test-d"],
        ["test-c", "test-d"],
    )


def test_each_phase_of_a_volcano_job_lands_in_its_list(flows, space, request):
    if not flows.on_volcano:
        (made,) = crds.install(space.api, [crds.definition(VOLCANO_JOB, crds.ANYTHING, crds.ANYTHING, {})])
        request.addfinalizer(lambda: uninstall(space.api, made))
        flows.on_volcano = True
    phases = ["Pending", "Running", "Completed", "Completing", "Terminating", "Restarting", "Aborting", "Aborted"]
    flows.start({step.lower(): [] for step in (*phases, "Failed", "Terminated", "empty")})

    for phase in phases:
        flows.set(f"test-{phase.lower()}", phase)
    flows.rest()
    assert flows.phase() == "Running"
    flows.set("test-failed", "Failed")
    flows.bring("test-terminated", "Terminated")

    assert {field: names for field, names in flows.status().items() if field.endswith("Jobs")} == {
        **{f"{each}Jobs": [f"test-{each}"] for each in ("pending", "running", "completed", "failed", "terminated")},
        "unKnowJobs": ["test-aborted", "test-aborting", "test-empty", "test-restarting"],
    }


def uninstall(api, name):
    api.request("DELETE", CRD.path(name))
    eventually(lambda: api.get(CRD, name) is None and not api.serves(VOLCANO_JOB))


def test_flows_that_share_a_template_report_and_delete_only_their_own_jobs(flows):
    flows.start({"a": []}, name="one", jobRetainPolicy="delete")
    flows.start({"a": []}, name="two")

    flows.bring("one-a", "Completed", "one")
    flows.rest("two")

    assert (flows.jobs(), flows.phase("one"), flows.phase("two")) == (["two-a"], "Succeed", "Pending")
    assert list(flows.status("two")["conditions"]) == ["two-a"]


def test_persistent_error_gets_sixteen_attempts_and_a_warning_and_then_starts_from_zero(flows, proxy, monkeypatch):
    made = flows.start({"a": []}, rest=False)
    proxy.on(CREATE, status=500)

    results = [flows.passes.step(flows.key()) for _ in range(16)]

    # Longer waits stay in the work queue, and have no message yet.
    assert [each.message.countdown for each in results if each.message] == [0.005 * 2**n for n in range(11)]
    assert [type(each.outcome) for each in results] == [*[Retry] * 15, Next]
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


def test_missing_template_holds_only_its_step_and_the_flow_goes_on_when_it_appears(flows, space):
    space.create(JOB_TEMPLATE, template("a"))
    made = space.create(JOB_FLOW, flow({"a": [], "late": []}))
    for _ in range(20):
        assert isinstance(flows.step(), Next)
    assert (flows.jobs(), len(messages(flows, made, "TemplateMissing"))) == (["test-a"], 1)
    flows.passes.freeze_cache()

    late = space.create(JOB_TEMPLATE, template("late"))

    assert flows.key() in CONTROLLER.watches[1].keys([late], flows.passes.redis)
    flows.step()
    assert flows.jobs() == ["test-a", "test-late"]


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


def test_taken_names_neither_spin_nor_starve_the_other_steps(flows, monkeypatch):
    monkeypatch.setattr("orchestrator.runtime.limits.PREPARED_WRITES", 2)
    flows.start({"b-x": [], "b-y": []}, name="a")
    flows.start({"x": [], "y": [], "z": []}, name="a-b", rest=False)

    eventually(lambda: flows.rest("a-b") and "a-b-z" in flows.jobs())

    assert flows.passes.step(flows.key("a-b")).message.countdown > 5


def test_slip_in_an_edit_does_not_fail_a_flow_that_has_begun(flows, space):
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


def test_no_step_is_retried_in_a_flow_that_another_has_failed(flows):
    flows.start({"a": [], "b": []}, annotations={RETRIES: "b=1"})
    flows.set("test-a", "Failed")

    flows.bring("test-b", "Failed")

    assert flows.status()["failedJobs"] == ["test-a", "test-b"]


def test_job_that_completed_unseen_ends_its_flow_in_one_pass(flows):
    flows.start({"a": []}, rest=False)
    flows.step()
    flows.set("test-a", "Completed")

    assert flows.step() == Done() and flows.phase() == "Succeed"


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


def test_flow_without_steps_succeeds(flows):
    flows.start({})

    assert flows.phase() == "Succeed"


def test_job_of_the_same_name_that_is_anothers_is_left_alone(flows):
    flows.start({"c": []}, name="a-b")
    flows.bring("a-b-c", "Completed", "a-b")
    theirs = flows.job("a-b-c")

    made = flows.start({"b-c": [], "next": ["b-c"]}, name="a")

    assert (flows.job("a-b-c"), flows.jobs(), flows.phase("a")) == (theirs, ["a-b-c"], "Pending")
    assert "a-b-c" in messages(flows, made, "NameTaken")[0]


def test_patch_changes_only_what_it_names_and_a_probe_is_one_warning(flows, space):
    space.create(JOB_TEMPLATE, template("a", queue="gpu", maxRetry=1))
    patch = {"jobSpec": {"tasks": [{"template": {"spec": {"containers": [{"name": "c", "image": "newer"}]}}}]}}
    probe = {"targets": ["a"], "probe": {"tcpSocketList": [{"port": 80}]}}

    made = flows.start({"a": {"patch": patch}, "b": {"dependsOn": probe}})

    spec = flows.job("test-a")["spec"]
    if flows.on_volcano:
        pod, queue, attempts = spec["tasks"][0]["template"], spec["queue"], spec["maxRetry"]
    else:
        pod, attempts = spec["taskRoles"][0]["task"]["pod"], spec["retryPolicy"]["maxRetryCount"] + 1
        queue = labels_of(pod)["volcano.sh/queue-name"]
    assert (pod["spec"]["containers"][0]["image"], pod["spec"]["restartPolicy"], queue, attempts) == (
        "newer",
        "Never",
        "gpu",
        1,
    )
    flows.passes.redis.delete(*flows.passes.redis.keys("orchestrator:v1:events:*"))
    flows.bring("test-a", "Completed")
    assert flows.jobs() == ["test-a", "test-b"] and len(messages(flows, made, "ProbeIgnored")) == 1


def test_step_that_cannot_be_built_fails_the_flow_before_its_siblings_start(flows, space):
    space.create(JOB_TEMPLATE, template("b", task("x"), task("y")))

    made = flows.start({"a": [], "b": {"patch": {"jobSpec": {"tasks": [{"replicas": 2}]}}}})

    assert (flows.phase(), flows.status()["failedJobs"], flows.jobs()) == ("Failed", ["test-b"], [])
    assert "step b: patch.jobSpec.tasks" in messages(flows, made, "StepInvalid")[0]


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


def test_template_lists_its_jobs_down_to_none(flows, space):
    def listed():
        flows.passes.rest(f"template/{space.key('a.b')}")
        return space.get(JOB_TEMPLATE, "a.b")["status"]["jobDependsOnList"]

    for name in ("two", "one"):
        flows.start({"a.b": [], "other": []}, name=name)
    assert listed() == ["one-a.b", "two-a.b"]
    flows.delete("one-a.b")
    assert listed() == ["two-a.b"]
    flows.delete("two-a.b")
    assert listed() == []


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


def test_large_flow_moves_on_between_writes_of_its_status_but_never_past_a_failure(flows, proxy, monkeypatch):
    monkeypatch.setattr(reconcile, "STATUS_LAG_PER_STEP", timedelta(minutes=1))
    flows.start({"side": [], "s0": [], **{f"s{n}": [f"s{n - 1}"] for n in range(1, 25)}})
    writes = proxy.seen("^PATCH .*/jobflows")

    flows.bring("test-s0", "Completed")
    flows.bring("test-s1", "Completed")
    assert flows.jobs() == ["test-s0", "test-s1", "test-s2", "test-side"]
    assert proxy.seen("^PATCH .*/jobflows") == writes and isinstance(flows.step(), Next)

    flows.set("test-side", "Failed")
    flows.bring("test-s2", "Completed")
    assert (flows.phase(), len(flows.jobs()), len(flows.status()["completedJobs"])) == ("Failed", 4, 3)


def test_doctor_warns_while_upstreams_controller_writes(flows, space):
    flows.start({})
    assert CONTROLLER.warnings(space.api) == []

    path, query = JOB_FLOW.path("test", space.name, "status"), {"fieldManager": "vc-controller-manager"}
    space.api.request("PATCH", path, {"status": {"pendingJobs": ["x"]}}, query, "application/merge-patch+json")

    assert "'vc-controller-manager' wrote the status of JobFlow" in CONTROLLER.warnings(space.api)[0]
