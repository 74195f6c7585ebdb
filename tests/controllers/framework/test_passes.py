"""The framework controller, one pass at a time on the real API server."""

import base64
import gzip
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.controllers.framework.controller import CONTROLLER
from orchestrator.engine.outcomes import Done, Next, Retry, Wait
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD, Kind
from orchestrator.kube.objects.meta import is_deleting, name_of, timestamp, uid_of
from tests.controllers.framework.job import Job
from tests.support.manifests.frameworks import framework, role
from tests.support.space import SERVICE_ACCOUNT
from tests.support.stepper import lapse_lease
from tests.support.upstream import upstream_documents
from tests.support.waiting import eventually

QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
STRICT_DRY_RUN = {"dryRun": "All", "fieldValidation": "Strict"}


def test_one_task_costs_twelve_writes_and_a_finished_framework_none(start, space, proxy, passes):
    job = start()
    space.run_pod("job-a-0")
    job.rest()
    space.end_pod("job-a-0")
    # Passes that the garbage collector is slow for would say that the ConfigMap is being deleted.
    proxy.on("^DELETE .*/configmaps", after=lambda _: eventually(lambda: not space.get(CONFIG_MAP, "job-attempt")))

    assert job.finish().outcome.code == 0
    assert len(proxy.writes()) <= 12
    assert space.reasons(job.made) == ["Succeeded"]
    assert passes.metric("framework_completed", type="Succeeded") == 1

    passes.freeze_cache()
    before = list(proxy.requests)
    assert job.step() == Next("sync", job.status.completion_time + timedelta(days=30))
    assert proxy.requests == before


def test_status_has_the_originals_fields_with_null_for_what_is_unset(start):
    status = start(executionType="Create").stored["status"]

    (role_status,) = status["attemptStatus"]["taskRoleStatuses"]
    attempt = role_status["taskStatuses"][0]["attemptStatus"]
    times = {"startTime", "runTime", "completionTime"}
    assert status.keys() == {"state", "transitionTime", "retryPolicyStatus", "attemptStatus", "orchestrator", *times}
    assert role_status.keys() == {"name", "instanceUID", "podGracefulDeletionTimeoutSec", "taskStatuses"}
    assert {field for field, value in attempt.items() if value is None} == {
        *("runTime", "completionTime", "instanceUID", "completionStatus"),
        *("podUID", "podNodeName", "podIP", "podHostIP"),
    }
    assert datetime.strptime(status["startTime"], "%Y-%m-%dT%H:%M:%S%z")


def test_newer_pod_fields_reach_the_pod_and_the_stored_spec_is_never_touched(start, space):
    sidecar = {"name": "proxy", "image": "simulated", "restartPolicy": "Always"}
    newer = {"schedulingGates": [{"name": "a.b/c"}], "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}}}

    job = start(role(initContainers=[sidecar], Misspelt=1, **newer))

    spec = space.get(POD, "job-a-0")["spec"]
    assert {field: spec[field] for field in newer} == newer
    assert spec["initContainers"][0]["restartPolicy"] == "Always"
    assert job.stored["spec"] == job.made["spec"] and "executionType" not in job.made["spec"]


def test_every_upstream_example_is_accepted_and_makes_its_pods(space, passes):
    documents = upstream_documents("frameworkcontroller/example/framework/**/*.yaml")
    space.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new({"name": "frameworkbarrier"}))
    (priority,) = (space.api.create(PRIORITY_CLASS, each) for each in documents if each["kind"] == "PriorityClass")
    examples = [each for each in documents if each["kind"] == "Framework"]
    try:
        for example in examples:
            space.api.request("POST", FRAMEWORK.path(namespace=space.name), example, STRICT_DRY_RUN)
            Job(space, passes, example).rest()
    finally:
        space.api.delete(PRIORITY_CLASS, priority)

    assert len(examples) >= 13
    assert space.names(POD) == sorted(
        f"{name_of(example)}-{each['name']}-{index}"
        for example in examples
        for each in example["spec"]["taskRoles"]
        for index in range(each["taskNumber"])
    )


@pytest.mark.parametrize(
    "manifest",
    [framework(name="with-hyphen"), framework(role("Upper")), framework(role(tasks=10_001)), framework(retries=-3)],
)
def test_api_server_refuses_what_the_originals_crd_refuses(space, manifest):
    with pytest.raises(KubeError, match="422"):
        space.create(FRAMEWORK, manifest)


def test_over_quota_a_task_waits_without_using_retries_and_starts_when_there_is_room(start, space, passes):
    space.create(QUOTA, QUOTA.new({"name": "q"}, spec={"hard": {"requests.cpu": "0"}}))
    eventually(lambda: space.get(QUOTA, "q")["status"].get("used"))

    def asking(cpu):
        return [{"name": "main", "image": "simulated", "resources": {"requests": {"cpu": cpu}}}]

    job = start(role("big", tasks=20, containers=asking("1")), role("small", containers=asking("0")))

    assert job.rest() == Wait()
    assert space.names(POD) == ["job-small-0"]
    assert {(task.state, task.attempt_status.id) for task in job.tasks[:20]} == {("AttemptCreationPending", 0)}
    assert "exceeded quota" in space.events(job.made, "CreationDelayed")[0]["message"]
    space.delete(QUOTA, "q")
    eventually(lambda: job.rest() and len(space.names(POD)) == 21)
    assert passes.metric("framework_retries") == 0


@pytest.mark.parametrize(
    ("pod", "cause"),
    [
        ({"serviceAccountName": "absent"}, 'serviceaccount "absent" not found'),
        ({"containers": [{"name": "a", "image": "b", "env": [{"name": "N", "value": 1}]}]}, "env.value of type string"),
    ],
)
def test_forbidden_or_mistyped_pod_fails_its_framework_and_an_event_names_the_cause(start, space, pod, cause):
    job = start(role(**pod))

    assert job.finish().outcome.code == -310
    assert cause in space.events(job.made, "Failed")[0]["message"]


def test_failure_that_no_policy_counts_is_still_a_warning(start, space):
    job = start(role(min_failed=-1, serviceAccountName="absent"))

    assert job.finish().outcome.code == 0
    assert [(each["reason"], each["type"]) for each in space.events(job.made)][-1] == ("Succeeded", "Warning")


@pytest.mark.parametrize(
    ("roles", "cause"),
    [
        ([role("a"), role("a")], "the role 'a' appears 2 times"),
        ([role("a"), {"taskNumber": 1}], "taskRoles[1].name: Field required"),
        ([role(containers={"name": "a"})], "taskRoles[0].task.pod.spec.containers: must be a list"),
        ([role("a", 10_000), role("b", 10_000)], "20000 tasks in all"),
    ],
)
def test_malformed_framework_fails_at_once_with_its_cause(start, space, roles, cause):
    job = start(*roles, retries=-1)

    assert (job.status.state, job.status.outcome.phrase) == ("Completed", "FrameworkSpecInvalid")
    assert cause in job.status.outcome.diagnostics
    assert cause in space.events(job.made, "Failed")[0]["message"]
    assert space.get(CONFIG_MAP, "job-attempt") is None


def test_running_framework_that_is_edited_into_nonsense_is_held_and_can_be_mended_or_stopped(start, space):
    job = start(role(tasks=2))
    before = job.status

    job.edit("/spec/taskRoles/-", role())
    space.end_pod("job-a-0")
    assert job.rest() == Done()
    assert (job.status, space.names(POD), space.reasons(job.made)) == (before, ["job-a-0", "job-a-1"], ["InvalidSpec"])

    job.edit("/spec/taskRoles/1/name", "b")
    job.rest()
    assert space.names(POD) == ["job-a-1", "job-b-0"]

    job.edit("/spec/taskRoles/1/name", "a")
    job.edit("/spec/executionType", "Stop")
    assert job.finish().outcome.code == -210
    assert [task.outcome.code for task in job.tasks] == [0, -220, -220]


@pytest.mark.parametrize("damage", [{"state": "Bogus"}, {"attemptStatus": "x"}, {"orchestrator": {"version": 2}}])
def test_unreadable_or_newer_status_is_left_alone(start, space, damage):
    job = start()
    damaged = space.patch(FRAMEWORK, "job", {"status": damage})

    assert job.rest() == Done()
    assert (job.stored, space.reasons(job.made)) == (damaged, ["UnreadableStatus"])


def test_unlimited_retries_of_an_invalid_template_slow_down(start):
    job = start(role(retries=-1, containers=[{"name": "Not_A_Name", "image": "x"}]))

    (task,) = job.tasks
    assert task.state == "AttemptCompleted" and task.retry_policy_status.retry_delay_sec >= 1
    assert [each.code for each in job.status.orchestrator.history] == [-200] * (task.attempt_status.id + 1)


def test_history_keeps_the_tail_of_a_failed_pods_log_and_only_the_latest_failures(start, fleet, space, proxy):
    fleet.plain("n")
    log = "".join(f"line {number} of {{{{FC_POD_NAME}}}}\n" for number in range(1000))
    job = start(role(tasks=12, min_failed=12, sim={"exit-code": 1, "output": log}))

    history = job.finish().orchestrator.history

    assert len(history) == 10 and proxy.seen("/log\\?")
    for failure in history:
        lines = failure.log.splitlines()
        assert (len(lines), lines[-1], failure.node) == (30, f"line 999 of job-{failure.task}", "n")


def test_history_falls_back_on_the_termination_message_when_the_log_cannot_be_read(start, space, proxy):
    job = start()
    space.end_pod("job-a-0", 1, message="last words")
    proxy.on("/log", status=500)

    assert [each.log for each in job.finish().orchestrator.history] == ["last words"]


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


def test_foreign_pod_of_the_same_name_is_left_alone_until_the_name_is_free(start, space):
    foreign = space.create(POD, POD.new({"name": "job-a-0"}, spec=role()["task"]["pod"]["spec"]))
    job = start(role(tasks=2))

    assert [task.state for task in job.tasks] == ["AttemptCreationPending", "AttemptPreparing"]
    assert uid_of(space.get(POD, "job-a-0")) == uid_of(foreign)
    space.delete(POD, "job-a-0")
    job.rest()
    assert job.tasks[0].state == "AttemptPreparing"


def test_pod_that_the_cache_lacks_is_not_taken_for_deleted(start, space, passes):
    job = start()
    space.patch(POD, "job-a-0", {"metadata": {"labels": None}})
    passes.freeze_cache()

    assert isinstance(job.step(), Wait)
    assert job.tasks[0].outcome is None
    space.end_pod("job-a-0")
    assert job.step() and job.tasks[0].outcome.code == 0


def cache_shows(passes, space, framework):
    passes.freeze_cache()
    passes.redis.hset("orchestrator:v1:framework:mirror:frameworks", space.key("job"), json.dumps(framework))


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
    job.step()
    stale = job.stored
    job.edit(path, value)
    cache_shows(passes, space, stale)

    assert isinstance(job.step(), Retry)
    job.step()

    assert (job.status.outcome and job.status.outcome.code) == outcome


def test_deleted_framework_that_the_cache_still_shows_is_not_looked_at_in_a_tight_loop(start, space, passes, proxy):
    proxy.on("^POST .*/pods", status=500)
    job = start()
    passes.freeze_cache()
    space.delete(FRAMEWORK, "job")

    assert isinstance(job.step(), Wait)


@pytest.mark.parametrize("finished", [False, True])
def test_status_that_kubectl_replace_erased_is_put_back(start, space, proxy, finished):
    job = start(executionType="Stop" if finished else "Start")
    before, creates = job.stored, proxy.seen("^POST")
    space.api.request("PUT", FRAMEWORK.path_of(before), {**before, "status": None})
    assert "status" not in job.stored

    job.rest()

    assert (job.stored["status"], proxy.seen("^POST")) == (before["status"], creates)


def test_copy_of_a_running_framework_starts_afresh_and_leaves_the_original_alone(start, space, passes):
    job = start()
    copy = Job(space, passes, {**job.stored, "metadata": {"name": "copy"}})
    copy.rest()
    assert space.names(POD) == ["copy-a-0", "job-a-0"]

    copy.edit("/spec/executionType", "Stop")
    copy.finish()

    assert job.rest() and (job.status.outcome, space.names(POD)) == (None, ["job-a-0"])


def test_taken_names_starve_no_later_task_and_roles_are_created_together(start, space, proxy):
    for index in range(16):
        space.create(POD, POD.new({"name": f"job-a-{index}"}, spec=role()["task"]["pod"]["spec"]))
    together = threading.Barrier(3)
    proxy.on("^POST .*/pods", times=16)
    proxy.on("^POST .*/pods", times=3, before=lambda _: together.wait(30))

    job = start(role(tasks=17), role("b"), role("c"))

    assert [task.state for task in job.tasks[15:]] == ["AttemptCreationPending", *["AttemptPreparing"] * 3]
    assert not together.broken


def test_last_words_survive_a_log_line_of_any_length(start, fleet, monkeypatch):
    monkeypatch.setattr("orchestrator.controllers.framework.record._LOG_BYTES", 1000)
    fleet.plain("n")
    job = start(role(sim={"exit-code": 1, "output": "x" * 5000 + "\nFATAL\n"}))

    assert [each.log for each in job.finish().orchestrator.history] == ["FATAL"]


def test_attempt_is_not_over_while_a_pod_outlives_a_config_map_deleted_in_the_background(start, fleet, space):
    fleet.plain("n")
    job = start(role(nodeName="n", sim={"stop-delay": "1h"}))
    eventually(lambda: job.rest() and job.status.state == "AttemptRunning")

    space.delete(CONFIG_MAP, "job-attempt", propagationPolicy="Background")
    job.rest()
    assert (job.status.state, job.status.outcome.code) == ("AttemptDeleting", -100)

    job.edit("/spec/taskRoles/0/task/podGracefulDeletionTimeoutSec", 0)
    assert job.finish().outcome.code == -100
    assert space.names(POD) == [] and "PodForceDeleted" in space.reasons(job.made)


def test_pod_that_may_not_be_deleted_holds_up_no_other_task(start, space, proxy):
    job = start()
    space.end_pod("job-a-0")
    proxy.on("^DELETE .*/pods", status=403)
    job.edit("/spec/taskRoles/0/taskNumber", 2)

    assert isinstance(job.rest(), Retry)
    assert space.names(POD) == ["job-a-0", "job-a-1"] and space.reasons(job.made) == ["DeletionFailed"]


@pytest.mark.parametrize("compression", [True, False])
def test_four_thousand_tasks_get_a_status_that_round_trips(start, space, configure, compression):
    configure(largeFrameworkCompression=compression)

    job = start(role(tasks=4000), executionType="Create")

    attempt = job.stored["status"]["attemptStatus"]
    assert attempt["taskRoleStatuses"] is None
    (unpacked,) = json.loads(gzip.decompress(base64.b64decode(attempt["taskRoleStatusesCompressed"])))
    assert [task["attemptStatus"]["podName"] for task in unpacked["taskStatuses"]] == [
        f"job-a-{n}" for n in range(4000)
    ]
    assert space.reasons(job.made) == ([] if compression else ["StatusCompressed"])
    job.edit("/spec/taskRoles/0/taskNumber", 10)
    job.rest()
    assert len(job.stored["status"]["attemptStatus"]["taskRoleStatuses"][0]["taskStatuses"]) == 10


def test_status_that_does_not_fit_even_compressed_fails_the_framework_visibly(start, space):
    job = start(role(tasks=9000), retries=-1, description="x" * 1_400_000)

    assert (job.status.state, job.status.outcome.phrase) == ("Completed", "FrameworkStatusTooLarge")
    assert space.reasons(job.made) == ["StatusTooLarge", "Failed"]


def test_completed_framework_disappears_after_the_retention_time(start, space, configure):
    configure(frameworkCompletedRetainSec=3600)
    job = start(executionType="Stop")
    assert not is_deleting(job.stored)

    job.edit("/status/completionTime", timestamp(datetime.now(UTC) - timedelta(hours=2)))
    job.rest()

    eventually(lambda: job.stored is None)


def test_framework_that_is_being_deleted_starts_no_attempt(start, space):
    job = start(executionType="Create")
    space.patch(FRAMEWORK, "job", {"metadata": {"finalizers": ["a.b/c"]}, "spec": {"executionType": "Start"}})
    space.delete(FRAMEWORK, "job")

    assert job.rest() == Done()
    assert space.get(CONFIG_MAP, "job-attempt") is None
    space.patch(FRAMEWORK, "job", {"metadata": {"finalizers": None}})


def test_doctor_warns_of_another_controller_that_writes_status(start, space, plane):
    start(executionType="Create")
    assert CONTROLLER.warnings(plane.api) == []

    path, patch = FRAMEWORK.path("job", space.name), {"status": {"runTime": "2030-01-01T00:00:00Z"}}
    plane.api.request("PATCH", path, patch, {"fieldManager": "frameworkcontroller"}, "application/merge-patch+json")

    (warning,) = CONTROLLER.warnings(plane.api)
    assert f"'frameworkcontroller' wrote the status of Framework {space.key('job')}" in warning
