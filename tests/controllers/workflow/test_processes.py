"""Workflows under real processes."""

import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import condition, is_true, timestamp, uid_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.history import History
from tests.support.kubectl import kubectl
from tests.support.manifests.workflows import chaos, parallel, pause, serial, task, template, workflow


@pytest.mark.thorough
def test_life_of_a_workflow_from_the_shell(plane, fleet, space, stack):
    def run(*arguments):
        return stack.cli(*arguments, "-n", space.name)

    fleet.plain("n")
    space.also_wipe(WORKFLOW_NODE)
    stack.serve("workflow")
    steps = [task("probe", "echo '\x1b[2Jhealthy'", hold="stdout endsWith 'healthy'"), pause("hold"), pause("never")]
    space.create(WORKFLOW, workflow(serial("nap", "probe", "never"), template("nap", "Suspend", "300ms"), *steps))
    eventually(lambda: any(node["spec"]["templateName"] == "hold" for node in space.items(WORKFLOW_NODE)))

    drawn = [
        re.split("  +(?=[A-Z○●✓])", line)[:3] for line in run("describe", "workflow", "wf").stdout.splitlines()[4:]
    ]
    assert [[re.sub("  +.*", "", row[-1]), row[0]] for row in drawn] == [
        ["● running", "entry"],
        ["✓ done", "├─ nap"],
        ["● running", "├─ probe"],
        ["● running", "│  ╰─ hold"],
        ["○", "╰─ never"],
    ]
    assert run("logs", "workflow", "wf", "probe").stdout == " [2Jhealthy\n"
    assert kubectl(plane, "logs", "-n", space.name, *space.names(POD)) == "\x1b[2Jhealthy\n"
    assert run("resubmit", "wf").returncode == 3

    assert run("abort", "workflow", "wf").returncode == 0
    assert condition(space.get(WORKFLOW, "wf"), "Accomplished")["reason"] == "Aborted"
    copy = run("resubmit", "wf").stdout.strip()
    eventually(lambda: len(space.items(WORKFLOW_NODE)) == 8)
    assert not is_true(space.get(WORKFLOW, copy), "Accomplished") and "Traceback" not in stack.log()


@pytest.mark.parametrize("plane", ["upstream_crds"], indirect=True)
def test_deadline_fires_after_every_process_has_died_and_redis_is_emptied(space, stack):
    space.also_wipe(WORKFLOW_NODE)
    stack.serve("workflow")
    faults = History(space.api, MADE["PodChaos"])
    tree = [serial("both", "later", deadline="1h"), parallel("c", "c", name="both"), chaos("c"), chaos("later")]
    space.create(WORKFLOW, workflow(*tree))
    eventually(lambda: len(space.items(MADE["PodChaos"])) == 2)

    for worker in stack.workers:
        worker.kill()
    # Politely, so that its successor need not wait for the Lease to run out.
    stack.watcher.terminate()
    stack.watcher.wait()
    stack.redis.flushall()
    soon = timestamp(datetime.now(UTC) + timedelta(seconds=5))
    space.patch(WORKFLOW_NODE, space.get(WORKFLOW, "wf")["status"]["entryNode"], {"spec": {"deadline": soon}})
    stack.spawn("watcher")
    stack.spawn("worker")

    eventually(lambda: sum(change.deleted for change in faults.changes) == 2)
    faults.watch.stop()
    assert datetime.now(UTC) >= datetime.fromisoformat(soon)
    assert len({uid_of(change.obj) for change in faults.changes}) == 2
    eventually(lambda: condition(space.get(WORKFLOW, "wf"), "Accomplished")["reason"] == "DeadlineExceed")
    assert Counter(node["spec"]["templateName"] for node in space.items(WORKFLOW_NODE)) == {
        "entry": 1,
        "both": 1,
        "c": 2,
    }
