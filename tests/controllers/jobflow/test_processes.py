"""Flows under real processes."""

import re
import signal
from contextlib import suppress

import pytest

from orchestrator.controllers.jobflow.controller import CONTROLLER
from orchestrator.controllers.jobflow.kinds import JOB_FLOW, JOB_TEMPLATE, VOLCANO_JOB
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.passes import lapse_lease
from orchestrator.sdk.testing.waiting import eventually
from tests.support.history import History
from tests.support.manifests.flows import flow, task, template
from tests.support.upstream import upstream_documents


def phase(space, name="test"):
    return space.get(JOB_FLOW, name).get("status", {}).get("state", {}).get("phase")


def create_example(space):
    for document in upstream_documents("volcano/examples/*.yaml"):
        if document["kind"] == "JobTemplate":
            document["spec"]["tasks"][0]["template"]["metadata"]["annotations"] = {PREFIX + "duration": "10ms"}
        space.create(JOB_FLOW if document["kind"] == "JobFlow" else JOB_TEMPLATE, document)


def test_example_flow_succeeds_without_volcano(fleet, space, stack):
    create_example(space)
    fleet.plain("n")
    stack.serve("jobflow,framework")

    shown = stack.cli("describe", "jobflow", "test", "-n", space.name, "--watch")

    drawn = [re.sub(" +Completed.*", "", line) for line in shown.stdout.splitlines()[-5:]]
    assert drawn == ["✓    a", "✓    b", "├─✓  c", "✓ │  d", "✓─╯  e"], shown.stdout + shown.stderr
    assert phase(space) == "Succeed"
    eventually(
        lambda: not space.items(FRAMEWORK) and space.get(JOB_TEMPLATE, "e")["status"] == {"jobDependsOnList": []}
    )
    assert "Traceback" not in stack.log()


def test_failed_flow_is_mended_and_retried_from_the_shell(fleet, space, stack):
    def retry():
        return stack.cli("retry", "jobflow", "jobflow.flow.volcano.sh/test", "-n", space.name)

    fleet.plain("n")
    stack.serve("jobflow,framework", workers=1)
    space.create(JOB_FLOW, flow({"a": [], "b": ["a"]}))
    space.create(JOB_TEMPLATE, template("a", task(sim={"exit-code": 0})))
    space.create(JOB_TEMPLATE, template("b", task(sim={"exit-code": 1})))
    eventually(lambda: phase(space) == "Failed")
    space.patch(JOB_TEMPLATE, "b", {"spec": {"tasks": [task(sim={"exit-code": 0})]}})

    assert retry().stdout == "test runs again from b\n"

    eventually(lambda: phase(space) == "Succeed")
    refused = retry()
    assert refused.returncode == 3 and "only a Failed flow" in refused.stderr


@pytest.mark.parametrize("plane", ["upstream_crds"], indirect=True)
def test_on_volcano_each_job_is_made_once_though_a_worker_dies_and_jobs_vanish_as_they_complete(space, stack, proxy):
    def kill_the_worker(_):
        stack.workers[0].send_signal(signal.SIGKILL)

    def acts_as_volcano():
        for job in space.items(VOLCANO_JOB):
            space.patch(VOLCANO_JOB, name_of(job), {"status": {"state": {"phase": "Completed"}}}, "status")
            with suppress(NotFound):
                space.delete(VOLCANO_JOB, name_of(job))
        return phase(space) == "Succeed"

    stack.serve("jobflow", workers=1)
    jobs = History(space.api, VOLCANO_JOB)
    proxy.on("^POST .*/jobs$", after=kill_the_worker, times=1)
    create_example(space)
    stack.workers[0].wait(60)
    lapse_lease(WorkQueue(stack.redis, CONTROLLER.queue), f"flow/{space.key('test')}")
    stack.spawn("worker")

    eventually(acts_as_volcano)

    eventually(lambda: sum(change.deleted for change in jobs.changes) >= 5)
    jobs.watch.stop()
    made = list({uid_of(change.obj): name_of(change.obj) for change in jobs.changes}.values())
    assert (made[:2], sorted(made[2:4]), made[4:]) == (["test-a", "test-b"], ["test-c", "test-d"], ["test-e"])
