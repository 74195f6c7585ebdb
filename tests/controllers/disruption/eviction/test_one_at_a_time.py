"""A workload that cannot be doubled and has no budget loses one pod at a time, whoever asks."""

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX
from tests.controllers.disruption.eviction.conftest import SLOW, assert_succeeded
from tests.support.manifests import rules
from tests.support.operators import Members, is_serving, node_of


def run_members(apps):
    apps.run("db", 3, STATEFUL_SET, SLOW, pod=rules.apart_from("db"), podManagementPolicy="Parallel")


@pytest.mark.thorough
def test_stateful_set_loses_one_member_at_a_time_to_a_command_for_all_its_nodes(fleet, machines, apps):
    old = machines.start(3)
    run_members(apps)

    assert_succeeded(machines.run("replace", *old))

    assert all(map(is_serving, fleet.pods("db"))) and not set(old) & set(fleet.homes("db"))
    assert apps.least_ready("db", of=3) == 2


def test_stateful_set_loses_one_member_at_a_time_across_commands(machines, apps, stepper):
    old = machines.start(3)
    run_members(apps)

    for node in old:
        machines.begin("replace", node, command_id=node)
    stepper.repeat(lambda: {stepper.settle(node).phase.is_final for node in old} == {True})

    assert [stepper.client.get(node).phase for node in old] == [Phase.SUCCEEDED] * 3
    assert apps.least_ready("db", of=3) == 2


@pytest.mark.parametrize("max_parallel", [1, pytest.param(3, marks=pytest.mark.thorough)])
def test_rollout_waits_for_the_pods_of_a_custom_resource(fleet, machines, apps, operators, rollout, max_parallel):
    old = machines.start(3)
    operators.start(Members, "etcd")

    rollout.start(**machines.rollout(max_parallel=max_parallel))

    assert rollout.finish() == "Succeeded"
    assert apps.least_ready("etcd", of=3) == 2
    assert all(map(is_serving, fleet.pods("etcd"))) and not set(old) & set(fleet.homes("etcd"))


def test_member_that_crashes_on_the_new_node_goes_back_and_the_other_is_never_touched(fleet, machines, apps):
    def has_crashed(pod):
        return node_of(pod) != old and "CrashLoopBackOff" in str(pod["status"])

    (old,) = machines.start()
    apps.run("db", 2, STATEFUL_SET, {PREFIX + "runs-only-on": old}, podManagementPolicy="Parallel")
    machines.begin("replace", old)
    machines.until(lambda _: any(map(has_crashed, fleet.pods("db"))))

    status = machines.outwait(minutes=11)

    assert (status.phase, status.reason) == (Phase.FAILED, "SuccessorNotReady")
    assert "db-" in status.message and "CrashLoopBackOff" in status.message
    assert list(map(node_of, apps.await_ready("db", 2))) == [old, old]
    assert apps.least_ready("db", of=2) == 1
    machines.assert_in_service(old)


def test_lone_member_goes_back_though_its_budget_denies_the_eviction_of_its_failed_successor(fleet, machines, apps):
    (old,) = machines.start()
    apps.run("db", 1, STATEFUL_SET, {PREFIX + "runs-only-on": old})
    fleet.pdb("db", maxUnavailable=1)
    fleet.await_pdb("db", lambda status: status["disruptionsAllowed"] == 1)
    machines.begin("replace", old)
    machines.until(lambda status: "CrashLoopBackOff" in status.message)

    status = machines.outwait(minutes=11)

    assert (status.reason, status.outages) == ("SuccessorNotReady", ["StatefulSet default/db"])
    assert list(map(node_of, apps.await_ready("db", 1))) == [old]
    assert [each.moves for each in status.account] == [2]
    machines.assert_in_service(old)
