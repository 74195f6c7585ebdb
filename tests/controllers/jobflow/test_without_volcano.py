"""A Volcano Job's spec at work as a Framework, through the passes of both controllers."""

import json

import pytest

from orchestrator.controllers.jobflow.as_framework.job_summary import ANNOTATION as SUMMARY
from orchestrator.controllers.jobflow.as_framework.plugins import NETWORK_POLICY
from orchestrator.controllers.jobflow.kinds import JOB_TEMPLATE
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD, SERVICE, VOLUME_CLAIM
from orchestrator.kube.objects.meta import labels_of, name_of, uid_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.flows import policy, task, template
from tests.support.space import SERVICE_ACCOUNT


@pytest.fixture
def job(flows, space):
    def job(*tasks, **spec):
        space.create(JOB_TEMPLATE, template("j", *tasks, **spec))
        made = flows.start({"j": []})
        flows.run_frameworks()
        return made

    return job


def happen(flows, *endings):
    """Each is a pod and its exit code, or None for its deletion."""
    for pod, code in endings:
        name = f"test-j-{pod}"
        eventually(lambda name=name: flows.run_frameworks() or is_recorded(flows, name))
        if code is None:
            flows.space.delete(POD, name)
        else:
            flows.space.end_pod(name, code)
        flows.run_frameworks()
        flows.rest()


def is_recorded(flows, pod):
    attempt = flows.job("test-j")["status"]["attemptStatus"]
    attempts = (task["attemptStatus"] for role in attempt["taskRoleStatuses"] for task in role["taskStatuses"])
    return any(each["podName"] == pod and each["podUID"] and not each["completionStatus"] for each in attempts)


TWO = [task("m"), task("w", 2)]
RESTART_POD = {"policies": [policy("PodFailed", "RestartPod")], "maxRetry": 2}


@pytest.mark.parametrize(
    ("tasks", "spec", "endings", "phase", "restarts"),
    [
        (
            [task("m", policies=[policy("TaskCompleted", "CompleteJob")]), task("w", 2)],
            {},
            [("w-0", 1), ("m-0", 0)],
            "Completed",
            0,
        ),
        (TWO, {}, [("w-0", 1), ("w-1", 0), ("m-0", 0)], "Failed", 0),
        (TWO, {"minAvailable": 2}, [("m-0", 137), ("w-1", 0), ("w-0", 0)], "Completed", 0),
        ([task("m"), task("w", 2, minAvailable=1)], {}, [("m-0", 1), ("w-1", 0), ("w-0", 0)], "Failed", 0),
        (TWO, {"minSuccess": 2}, [("m-0", 0), ("w-1", 0)], "Completed", 0),
        ([task("w", 2)], {"minAvailable": 1, "minSuccess": 2}, [("w-0", 0), ("w-1", 1)], "Failed", 0),
        ([task("m")], {}, [("m-0", None), ("m-0", 0)], "Completed", 0),
        (
            TWO,
            {"policies": [policy("PodFailed", "RestartJob")], "maxRetry": 2},
            [("w-1", 1), ("m-0", 210)],
            "Failed",
            2,
        ),
        (
            [task("w", 2)],
            {"policies": [policy("PodEvicted", "RestartJob")], "minAvailable": 1},
            [("w-0", None), ("w-0", 1), ("w-1", 0)],
            "Completed",
            1,
        ),
        ([task("w", 2)], RESTART_POD, [("w-0", 1), ("w-1", 0), ("w-0", 0)], "Completed", 1),
        ([task("w", 2)], RESTART_POD, [("w-0", 1), ("w-1", 1)], "Failed", 2),
        (
            [task("m", policies=[policy(3, "TerminateJob")])],
            {"policies": [policy("PodFailed", "RestartJob")]},
            [("m-0", 1), ("m-0", 3)],
            "Terminated",
            1,
        ),
        (TWO, {"policies": [policy("*", "AbortJob")]}, [("w-0", None)], "Aborted", 0),
    ],
)
def test_job_ends_as_it_would_under_volcano(flows, job, tasks, spec, endings, phase, restarts):
    job(*tasks, **spec)

    happen(flows, *endings[:-1])
    assert flows.entry("test-j")["state"] in ("Pending", "Running", "Restarting")
    happen(flows, endings[-1])

    flows.until("test-j", phase)
    assert (flows.entry("test-j")["restartCount"], flows.pods()) == (restarts, [])


def test_job_runs_once_its_minimum_has_started(flows, job, space):
    job(task("w", 3), minAvailable=2)
    space.run_pod("test-j-w-0")
    flows.run_frameworks()
    flows.rest()
    assert flows.phase() == "Pending"

    space.run_pod("test-j-w-1")

    flows.until("test-j", "Running")
    assert flows.status()["conditions"]["test-j"]["taskStatusCount"] == {"w": {"phase": {"Running": 2, "Pending": 1}}}


def test_task_waits_for_the_tasks_that_it_depends_on(flows, job, space):
    job(
        task("a"),
        task("b"),
        task("all", dependsOn={"name": ["a", "b"]}),
        task("any", dependsOn={"name": ["a", "b"], "iteration": "any"}),
    )
    assert flows.pods() == ["test-j-a-0", "test-j-b-0"]

    space.run_pod("test-j-a-0")
    flows.run_frameworks()
    assert flows.pods() == ["test-j-a-0", "test-j-any-0", "test-j-b-0"]
    happen(flows, ("b-0", 0))
    assert "test-j-all-0" in flows.pods()


def test_pods_get_volcanos_names_labels_defaults_volumes_and_plugins(flows, job, space, proxy):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    proxy.on("^POST .*/configmaps$", status=500, times=1)
    job(
        task("master", pod={"schedulerName": "volcano"}),
        task("my-worker", 2, pod={"hostNetwork": True}),
        schedulerName="volcano",
        plugins={"env": [], "pytorch": ["--worker=my-worker", "--port=99"]},
        volumes=[{"mountPath": "/in", "volumeClaimName": "data"}, {"mountPath": "/out", "volumeClaim": claim}],
    )
    flows.until("test-j", "Pending")
    eventually(lambda: flows.rest() and (flows.run_frameworks() or len(flows.pods()) == 3))

    pod = space.get(POD, "test-j-my-worker-1")
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert {name.removeprefix("volcano.sh/"): value for name, value in labels_of(pod).items() if "/" in name} == {
        "job-name": "test-j",
        "job-namespace": space.name,
        "queue-name": "default",
        "task-spec": "my-worker",
        "task-index": "1",
    }
    assert (spec["schedulerName"], spec["dnsPolicy"]) == ("default-scheduler", "ClusterFirstWithHostNet")
    assert (spec["hostname"], spec["subdomain"]) == ("test-j-my-worker-1", "test-j")
    hosts = space.get(CONFIG_MAP, "test-j-svc")["data"]
    env = {
        each["name"]: each.get("value") or hosts[each["valueFrom"]["configMapKeyRef"]["key"]]
        for each in container["env"]
        if not each["name"].startswith("FC_")
    }
    assert env == {
        "VC_TASK_INDEX": "1",
        "VK_TASK_INDEX": "1",
        "VC_MASTER_HOSTS": "test-j-master-0.test-j",
        "VC_MASTER_NUM": "1",
        "VC_MY_WORKER_HOSTS": "test-j-my-worker-0.test-j,test-j-my-worker-1.test-j",
        "VC_MY_WORKER_NUM": "2",
        "MASTER_ADDR": "test-j-master-0.test-j",
        "MASTER_PORT": "99",
        "WORLD_SIZE": "3",
        "RANK": "2",
    }
    assert hosts["my_worker.host"].splitlines() == env["VC_MY_WORKER_HOSTS"].split(",")
    claims = {each["name"]: each.get("persistentVolumeClaim", {}).get("claimName") for each in spec["volumes"]}
    mounted = {each["mountPath"]: claims[each["name"]] for each in container["volumeMounts"]}
    assert {"/in": "data", "/out": "test-j-pvc-1", "/etc/volcano": None}.items() <= mounted.items()
    service = space.get(SERVICE, "test-j")
    assert service["spec"]["clusterIP"] == "None" and service["spec"]["selector"].items() <= labels_of(pod).items()
    for dependent in (service, space.get(VOLUME_CLAIM, "test-j-pvc-1"), space.get(NETWORK_POLICY, "test-j")):
        assert dependent["metadata"]["ownerReferences"][0]["uid"] == uid_of(flows.job("test-j"))


def test_unmapped_field_fails_the_step_and_an_event_names_it(flows, job, space):
    made = job(plugins={"ssh": []})

    assert (flows.phase(), flows.status()["failedJobs"], flows.jobs()) == ("Failed", ["test-j"], [])
    assert "step j: plugins: ssh needs Volcano" in space.events(made, "StepInvalid")[0]["message"]


@pytest.mark.parametrize(
    ("tasks", "spec", "cause"),
    [
        (
            [task(pod={"containers": [{"name": "c"}]})],
            {"policies": [policy("PodFailed", "RestartJob")]},
            "image: Required value",
        ),
        ([task()], {"volumes": [{"mountPath": "/a", "volumeClaim": {}}]}, "volumes: PersistentVolumeClaim"),
    ],
)
def test_what_the_api_server_refuses_fails_the_step_at_once_with_the_cause(flows, job, space, tasks, spec, cause):
    made = job(*tasks, **spec)

    flows.until("test-j", "Failed")

    assert flows.entry("test-j")["restartCount"] == 0 and cause in space.events(made, "Failed")[0]["message"]


def test_forbidden_pod_waits_until_it_is_allowed(flows, job, space):
    job(task(pod={"serviceAccountName": "late"}))
    flows.until("test-j", "Pending")

    space.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new({"name": "late"}))

    eventually(lambda: flows.run_frameworks() or flows.pods())
    assert flows.job("test-j")["status"]["attemptStatus"]["id"] == 0


def test_finished_job_is_deleted_after_its_ttl_and_not_run_again(flows, job):
    job(ttlSecondsAfterFinished=0)

    happen(flows, ("main-0", 0))
    flows.until("test-j", "Completed")

    assert (flows.phase(), flows.jobs()) == ("Succeed", [])


def test_framework_that_is_deleted_in_the_foreground_has_not_failed(flows, job, space):
    job(maxRetry=1)
    name = name_of(flows.job("test-j"))
    space.patch(FRAMEWORK, name, {"metadata": {"finalizers": ["a.b/c"]}})
    space.delete(FRAMEWORK, name, propagationPolicy="Foreground")

    eventually(lambda: flows.run_frameworks() or flows.job("test-j")["status"]["state"] == "Completed")
    flows.rest()

    assert (flows.phase(), flows.entry("test-j")["state"]) == ("Pending", "Terminating")
    space.patch(FRAMEWORK, name, {"metadata": {"finalizers": None}})


def test_step_that_a_newer_release_made_is_left_alone(job, flows, space):
    job(task("m"))
    name = name_of(flows.job("test-j"))
    summary = json.loads(flows.job("test-j")["metadata"]["annotations"][SUMMARY]) | {"version": 2}
    # One of ours in this state would be started.
    unstarted = {"metadata": {"annotations": {SUMMARY: json.dumps(summary)}}, "spec": {"executionType": "Create"}}
    newer = space.patch(FRAMEWORK, name, unstarted)

    flows.rest()

    assert space.items(FRAMEWORK) == [newer]
