"""Flows, one pass at a time: on Volcano's CRDs with the test as Volcano, and on ours with Frameworks."""

from datetime import datetime, timedelta

import pytest

from orchestrator.controllers.jobflow import reconcile
from orchestrator.controllers.jobflow.controller import CONTROLLER
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.engine.outcomes import Done, Wait
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import CRD
from orchestrator.kube.objects.meta import annotations_of, labels_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.jobflow.flows import messages
from tests.support.manifests.flows import DIAMOND, template

pytestmark = pytest.mark.both_crds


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


def test_job_has_its_labels_its_owner_and_one_event_and_is_retained(flows, space):
    made = flows.start({"a": []}, annotations={"mine": "x"})
    flows.bring("test-a", "Completed", runningDuration="2m56.5s", retryCount=2)

    job = flows.job("test-a")
    labels = {"volcano.sh/createdByJobTemplate": f"{space.name}.a", "volcano.sh/createdByJobFlow": f"{space.name}.test"}
    assert (
        labels_of(job) == labels and labels.items() <= annotations_of(job).items() and "mine" not in annotations_of(job)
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
        assert (job["spec"], annotations_of(job)) == (space.get(JOB_TEMPLATE, "a")["spec"], labels)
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


def test_job_that_completed_unseen_ends_its_flow_in_one_pass(flows):
    flows.start({"a": []}, rest=False)
    flows.step()
    flows.set("test-a", "Completed")

    assert flows.step() == Done() and flows.phase() == "Succeed"


def test_flow_without_steps_succeeds(flows):
    flows.start({})

    assert flows.phase() == "Succeed"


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


def test_large_flow_moves_on_between_writes_of_its_status_but_never_past_a_failure(flows, proxy, monkeypatch):
    monkeypatch.setattr(reconcile, "STATUS_LAG_PER_STEP", timedelta(minutes=1))
    flows.start({"side": [], "s0": [], **{f"s{n}": [f"s{n - 1}"] for n in range(1, 25)}})
    writes = proxy.seen("^PATCH .*/jobflows")

    flows.bring("test-s0", "Completed")
    flows.bring("test-s1", "Completed")
    assert flows.jobs() == ["test-s0", "test-s1", "test-s2", "test-side"]
    assert proxy.seen("^PATCH .*/jobflows") == writes and isinstance(flows.step(), Wait)

    flows.set("test-side", "Failed")
    flows.bring("test-s2", "Completed")
    assert (flows.phase(), len(flows.jobs()), len(flows.status()["completedJobs"])) == ("Failed", 4, 3)


def test_doctor_warns_while_upstreams_controller_writes(flows, space):
    flows.start({})
    assert CONTROLLER.findings(space.api) == []

    path, query = JOB_FLOW.path("test", space.name, "status"), {"fieldManager": "vc-controller-manager"}
    space.api.request("PATCH", path, {"status": {"pendingJobs": ["x"]}}, query, "application/merge-patch+json")

    assert "'vc-controller-manager' wrote the status of JobFlow" in CONTROLLER.findings(space.api)[0]
