"""The stored status: its format, its history of failures, its size, and damage to it."""

import base64
import gzip
import json
from datetime import datetime

import pytest

from orchestrator.engine.outcomes import Done
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import POD
from tests.controllers.framework.job import Job
from tests.support.manifests.frameworks import role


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


@pytest.mark.parametrize("damage", [{"state": "Bogus"}, {"attemptStatus": "x"}, {"orchestrator": {"version": 2}}])
def test_unreadable_or_newer_status_is_left_alone(start, space, damage):
    job = start()
    damaged = space.patch(FRAMEWORK, "job", {"status": damage})

    assert job.rest() == Done()
    assert (job.stored, space.reasons(job.made)) == (damaged, ["UnreadableStatus"])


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


def test_end_of_the_log_survives_a_log_line_of_any_length(start, fleet, monkeypatch):
    monkeypatch.setattr("orchestrator.controllers.framework.record._LOG_BYTES", 1000)
    fleet.plain("n")
    job = start(role(sim={"exit-code": 1, "output": "x" * 5000 + "\nFATAL\n"}))

    assert [each.log for each in job.finish().orchestrator.history] == ["FATAL"]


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

    assert job.finish().outcome.phrase == "FrameworkStatusTooLarge"
    assert space.reasons(job.made) == ["StatusTooLarge", "Failed"]
