"""A framework from its creation to its deletion, one pass at a time on the real API server."""

from datetime import UTC, datetime, timedelta

from orchestrator.controllers.framework.controller import CONTROLLER
from orchestrator.engine.outcomes import Done, Retry, Wait
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD, Kind
from orchestrator.kube.objects.meta import is_deleting, name_of, timestamp
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.framework.job import Job
from tests.support.manifests.frameworks import role
from tests.support.space import SERVICE_ACCOUNT
from tests.support.upstream import upstream_documents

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
    assert job.step() == Wait(job.status.completion_time + timedelta(days=30))
    assert proxy.requests == before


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
    assert CONTROLLER.findings(plane.api) == []

    path, patch = FRAMEWORK.path("job", space.name), {"status": {"runTime": "2030-01-01T00:00:00Z"}}
    plane.api.request("PATCH", path, patch, {"fieldManager": "frameworkcontroller"}, "application/merge-patch+json")

    (warning,) = CONTROLLER.findings(plane.api)
    assert f"'frameworkcontroller' wrote the status of Framework {space.key('job')}" in warning
