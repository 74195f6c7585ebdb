"""Nothing on a dead node finishes or stops, so no command waits for that without end or calls it done."""

import shlex

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.kinds import POD, STATEFUL_SET
from orchestrator.kube.objects.meta import is_deleting
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import SCRATCH, assert_succeeded, names_in
from tests.support.kubectl import kubectl

BRIEF = {"terminationGracePeriodSeconds": 1}
FENCE = "node.kubernetes.io/out-of-service"


def test_wait_for_pods_ends_when_their_node_dies(fleet, machines, apps, stepper):
    (old,) = machines.start()
    apps.job("training", pod=BRIEF)
    machines.begin("replace", old, wait_for_pods="app=training", skip_wait_for_delete_timeout="1s")
    machines.until(lambda status: status.reason == "WaitingForPods")

    fleet.set_ready(old, "False")

    # Past the grace of a pod that is evicted about now, and the wait after that.
    stepper.advance(seconds=5)
    assert_succeeded(stepper.finish())
    assert fleet.node(old) is None


def test_wait_for_pods_outlasts_a_node_that_is_not_ready_for_a_moment(fleet, machines, apps, stepper, proxy):
    (old,) = machines.start()
    apps.job("training")
    machines.begin("replace", old, wait_for_pods="app=training")
    machines.until(lambda status: status.reason == "WaitingForPods")

    fleet.set_condition(old, "Ready", "False", seconds=5)
    assert (stepper.settle("c").reason, proxy.evictions()) == ("WaitingForPods", [])

    fleet.set_condition(old, "Ready", "False", minutes=2)
    assert stepper.settle("c").reason != "WaitingForPods"


def test_only_a_local_volume_blocks_on_a_dead_node_and_the_rest_is_named(fleet, machines, apps, stepper):
    (old,) = machines.start()
    fleet.pod("build-1", old, **BRIEF, **SCRATCH)
    apps.local_disk("ledger", old)
    fleet.set_ready(old, "False")

    (blocker,) = machines.plan("delete", old).blockers
    assert "ledger" in blocker.message

    # Past the grace of a pod that is evicted about now, and the wait after that.
    stepper.advance(seconds=5)
    status = machines.run("delete", old, override=["local-data"], skip_wait_for_delete_timeout="1s")
    assert_succeeded(status)
    assert names_in(status.destroyed, "build-1") and names_in(status.destroyed, "ledger")


def strand_member(fleet, machines, apps):
    (dead,) = machines.start()
    apps.run("db", kind=STATEFUL_SET, pod=BRIEF)
    spare = machines.add()
    fleet.set_ready(dead, "Unknown")
    return dead, spare


@pytest.mark.parametrize(("patience", "phase"), [("1s", Phase.SUCCEEDED), (None, Phase.FAILED)])
def test_drain_that_leaves_a_member_terminating_says_so_and_how_to_fence_the_node(
    fleet, machines, apps, stepper, patience, phase
):
    dead, _ = strand_member(fleet, machines, apps)

    machines.begin("drain", dead, skip_wait_for_delete_timeout=patience)
    stepper.until(lambda _: is_deleting(fleet.api.get(POD, "db-0", "default")))
    stepper.advance(seconds=5 if patience else 70)
    status = stepper.finish()
    assert status.phase is phase and "default/db-0" in status.message
    assert f"kubectl taint node {dead} {FENCE}" in status.message
    assert is_deleting(fleet.api.get(POD, "db-0", "default"))


def test_remedy_of_a_drain_that_waits_on_a_dead_node_frees_the_member(plane, fleet, machines, apps, stepper):
    dead, spare = strand_member(fleet, machines, apps)
    machines.begin("drain", dead)
    status = machines.until(lambda status: status.remedy)
    assert "db-0" in status.message

    program, *arguments = shlex.split(status.remedy)
    assert program == "kubectl"
    kubectl(plane, *arguments)

    assert FENCE in fleet.taints(dead)
    assert_succeeded(stepper.finish())
    eventually(lambda: fleet.homes("db") == [spare])
