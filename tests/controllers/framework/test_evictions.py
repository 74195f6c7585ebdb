"""A task whose node is drained has done nothing wrong."""

import pytest

from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import uid_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.frameworks import role


@pytest.fixture
def running(start, space, fleet):
    def running(*roles):
        fleet.plain("n")
        job = start(*roles)
        eventually(lambda: job.rest() and all(task.state == "AttemptRunning" for task in job.tasks))
        return job

    return running


def retries(subject):
    return subject.retry_policy_status.total_retried_count, subject.retry_policy_status.accountable_retried_count


@pytest.mark.parametrize("policy", [{"retries": 1}, {"min_failed": -1}])
def test_task_that_a_node_command_evicts_runs_again_and_uses_no_retry(running, space, fleet, stepper, policy):
    job = running(role(sim={"stop-delay": "1h"}, **policy))
    old = space.get(POD, "job-a-0")
    fleet.plain("spare")

    stepper.start(candidates=["n"], action="drain")
    stepper.until(lambda status: status.nodes[0].evicted)
    job.rest()
    outcome = job.tasks[0].outcome
    space.api.delete(POD, old, gracePeriodSeconds=0)
    job.rest()

    assert (outcome.code, outcome.type.attributes) == (-101, ["Transient", "Evicted"])
    assert (retries(job.tasks[0]), retries(job.status)) == ((1, 0), (0, 0))
    assert uid_of(space.get(POD, "job-a-0")) != uid_of(old)


@pytest.mark.parametrize(("is_evicted", "expected"), [(True, (1, 0)), (False, (0, 0))])
def test_tasks_that_fail_together_start_again_together_although_no_pass_saw_the_pod_go(
    running, space, passes, is_evicted, expected
):
    job = running(role(tasks=2, sim={"stop-delay": "1h"}))
    (space.api.evict if is_evicted else lambda pod: space.api.delete(POD, pod))(space.get(POD, "job-a-0"))
    last = space.get(POD, "job-a-0")
    space.api.delete(POD, last, gracePeriodSeconds=0)
    passes.sees_deleted(POD, last)

    job.rest()
    space.delete(POD, "job-a-1", gracePeriodSeconds=0)
    eventually(lambda: job.rest() and (job.status.state == "Completed" or job.status.attempt_status.id))

    assert retries(job.status) == expected
