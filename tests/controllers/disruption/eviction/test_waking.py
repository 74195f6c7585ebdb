"""A move is woken by what it waits for, and asks the cluster nothing in between."""

from datetime import timedelta

import pytest

from orchestrator.controllers.disruption.storage import topics
from orchestrator.kube.objects.kinds import PDB, POD, STATEFUL_SET
from orchestrator.sdk.testing.passes import entries_of
from orchestrator.sdk.testing.waiting import eventually


def sleeps_for(stepper, key="c"):
    stepper.sync()
    due = stepper.store.moment(entries_of(stepper.work_queue)[key]["due"])
    return due - stepper.store.now()


def is_woken(stepper, key="c"):
    """By a change, and not because its time has come."""
    stepper.sync()
    return entries_of(stepper.work_queue)[key].get("waits", 0) == 0


def come_to_rest(stepper, reached, key="c"):
    stepper.repeat(lambda: reached(stepper.settle(key)) and not is_woken(stepper, key))


@pytest.fixture
def blocked(fleet, apps, stepper):
    fleet.plain("a")
    apps.run("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)
    fleet.plain("b")
    stepper.start(candidates=["a"], action="drain")
    come_to_rest(stepper, lambda status: status.drain and status.drain.held_at)


def test_drain_that_a_budget_blocks_sleeps_until_its_deadline_or_until_the_budget_changes(
    fleet, apps, stepper, blocked
):
    apps.run("unrelated")
    assert sleeps_for(stepper) > timedelta(minutes=50)

    fleet.patch(PDB, "db", {"spec": {"minAvailable": 0}}, "default")

    assert is_woken(stepper)
    assert stepper.finish().phase == "Succeeded"
    stepper.settle("c")
    assert stepper.redis.keys("*follow*") == []


def test_blocked_drain_is_woken_when_somebody_else_removes_the_pod(fleet, stepper, blocked):
    fleet.api.delete(POD, fleet.pods("db")[0])

    eventually(lambda: is_woken(stepper))


def test_blocked_drain_is_woken_when_the_watch_may_have_missed_a_change(stepper, blocked):
    stepper.thaw_cache()

    assert is_woken(stepper)


def test_blocked_drain_polls_while_no_watcher_runs(stepper, blocked):
    stepper.lose_cache()
    stepper.settle("c")

    assert sleeps_for(stepper) <= timedelta(seconds=10)


def test_emptied_node_is_followed_while_another_of_the_same_command_is_blocked(fleet, apps, stepper):
    fleet.nodes("a")
    apps.run("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)
    fleet.nodes("b", "c")
    fleet.block_drain("b")
    stepper.start(candidates=["a", "b"])

    come_to_rest(stepper, lambda status: status.drain and status.drain.held_at and status.nodes[1].state == "Deleting")

    assert sleeps_for(stepper) <= timedelta(seconds=10)


def test_move_is_woken_by_its_successor_and_by_no_other_pod(fleet, apps, stepper):
    fleet.plain("a")
    apps.run_held("web")
    fleet.plain("b")
    stepper.start(candidates=["a"], action="drain")
    come_to_rest(stepper, lambda status: status.workloads and status.workloads[0].awaited)

    apps.run("unrelated")
    assert not is_woken(stepper)

    apps.let_start("web")
    apps.await_ready("web", 2)
    assert is_woken(stepper)


def test_command_that_waits_for_anothers_move_is_woken_when_that_has_ended(fleet, apps, stepper):
    fleet.plain("a", "b")
    apps.run_held("web", 2, strategy={"rollingUpdate": {"maxSurge": 1}})
    assert fleet.homes("web") == ["a", "b"]
    fleet.plain("c")
    stepper.start("first", candidates=["a"], action="drain")
    stepper.until(lambda status: status.workloads and status.workloads[0].awaited, "first")
    stepper.start("second", candidates=["b"], action="drain")
    come_to_rest(stepper, lambda status: "another command" in status.message, "second")

    apps.let_start("web")
    apps.await_ready("web", 3)
    assert not is_woken(stepper, "second")

    stepper.settle("first")
    assert is_woken(stepper, "second")


def test_change_during_a_pass_is_not_lost_though_nobody_followed_it_yet(fleet, apps, stepper, proxy, blocked):
    topics.follow(stepper.store, "c", ())

    def relent(_):
        fleet.patch(PDB, "db", {"spec": {"minAvailable": 0}}, "default")
        fleet.await_pdb("db", lambda status: status["disruptionsAllowed"])
        stepper.sync()

    proxy.on("POST .*/eviction", times=1, after=relent)

    assert stepper.settle("c").nodes[0].evicted == ["default/db-0"]
