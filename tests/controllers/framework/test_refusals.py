"""Invalid specs, pods that the API server refuses, and names that are taken."""

import threading

import pytest

from orchestrator.engine.outcomes import Done, Poll
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD, Kind
from orchestrator.kube.objects.meta import uid_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.frameworks import framework, role

QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")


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

    assert job.rest() == Poll()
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


def test_unlimited_retries_of_an_invalid_template_slow_down(start):
    job = start(role(retries=-1, containers=[{"name": "Not_A_Name", "image": "x"}]))

    (task,) = job.tasks
    assert task.state == "AttemptCompleted" and task.retry_policy_status.retry_delay_sec >= 1
    assert [each.code for each in job.status.orchestrator.history] == [-200] * (task.attempt_status.id + 1)


def test_foreign_pod_of_the_same_name_is_left_alone_until_the_name_is_free(start, space):
    foreign = space.create(POD, POD.new({"name": "job-a-0"}, spec=role()["task"]["pod"]["spec"]))
    job = start(role(tasks=2))

    assert [task.state for task in job.tasks] == ["AttemptCreationPending", "AttemptPreparing"]
    assert uid_of(space.get(POD, "job-a-0")) == uid_of(foreign)
    space.delete(POD, "job-a-0")
    job.rest()
    assert job.tasks[0].state == "AttemptPreparing"


def test_taken_names_starve_no_later_task_and_roles_are_created_together(start, space, proxy):
    for index in range(16):
        space.create(POD, POD.new({"name": f"job-a-{index}"}, spec=role()["task"]["pod"]["spec"]))
    together = threading.Barrier(3)
    proxy.on("^POST .*/pods", times=16)
    proxy.on("^POST .*/pods", times=3, before=lambda _: together.wait(30))

    job = start(role(tasks=17), role("b"), role("c"))

    assert [task.state for task in job.tasks[15:]] == ["AttemptCreationPending", *["AttemptPreparing"] * 3]
    assert not together.broken
