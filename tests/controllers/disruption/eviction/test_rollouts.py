"""A node that cannot be emptied yet holds up no other, and costs no more than one try."""

from orchestrator.kube.objects.kinds import DEPLOYMENT, PDB, POD, STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME
from tests.support.manifests import rules


def entry_of(status, node):
    return next(each for each in status["nodes"] if each["name"] == node)


def test_rollout_goes_on_past_a_blocked_node_and_comes_back_for_it(fleet, machines, apps, rollout, stepper):
    blocked, other = machines.start(2)
    fleet.pod("build-1", blocked, labels={"app": "build"}, restartPolicy="Never")
    (build,) = apps.await_ready("build", 1)

    rollout.start(**machines.rollout())
    status = rollout.until(lambda status: entry_of(status, other)["stage"] == "Done")

    assert (status["phase"], entry_of(status, blocked)["stage"]) == ("Running", "Queued")
    assert "default/build-1" in entry_of(status, blocked)["message"]
    apps.assert_untouched(build)
    assert machines.launched() == 3

    apps.complete(build)
    stepper.advance(minutes=10)
    assert rollout.finish() == "Succeeded"
    assert not {blocked, other} & set(machines.names())


def test_node_under_a_spent_budget_goes_last_and_is_tried_again_only_when_that_changes(
    fleet, machines, apps, rollout, proxy, stepper
):
    held, other = machines.start(2)
    (pod,) = apps.run("db", kind=STATEFUL_SET, pod=rules.prefers(held))
    assert fleet.homes("db") == [held]
    fleet.pdb("db", minAvailable=1)

    rollout.start(**machines.rollout())
    status = rollout.until(lambda _: proxy.evictions())
    assert (rollout.stages, machines.launched()) == ({held: "Active", other: "Done"}, 4)
    stepper.until(lambda command: command.drain.held_at, entry_of(status, held)["command"])

    stepper.advance(minutes=11)
    status = rollout.until(lambda status: entry_of(status, held)["stage"] != "Active")
    assert (status["phase"], rollout.stages[held]) == ("Running", "Queued")
    assert "db" in entry_of(status, held)["message"]
    eventually(lambda: len(machines.names()) == machines.site.size(NAME) == 2)
    assert fleet.cordoned() == []

    for _ in range(2):
        stepper.advance(hours=1)
        assert rollout.advance()[held] == "Queued"
    assert (entry_of(rollout.status, held)["attempts"], machines.launched()) == (1, 4)
    apps.assert_untouched(pod)

    fleet.patch(PDB, "db", {"spec": {"minAvailable": 0}}, "default")
    fleet.await_pdb("db", lambda status: status["disruptionsAllowed"] == 1)
    stepper.advance(minutes=10)
    assert rollout.finish() == "Succeeded"
    assert fleet.api.get(POD, "db-0", "default")["spec"]["nodeName"] != held
    assert (len(machines.names()), machines.launched()) == (2, 5)


def test_deployment_whose_update_is_stuck_on_the_node_does_not_fail_the_rollout(fleet, machines, apps, rollout):
    (old,) = machines.start()
    apps.run("shop")
    broken = {"metadata": {"annotations": {PREFIX + "runs-only-on": ""}}}
    fleet.patch(DEPLOYMENT, "shop", {"spec": {"template": broken}}, "default")
    eventually(lambda: "CrashLoopBackOff" in str(fleet.pods("shop")))

    rollout.start(**machines.rollout())

    assert rollout.finish() == "Succeeded"
    assert old not in machines.names() and apps.least_ready("shop", of=1) == 1


def test_no_machine_is_bought_for_a_pod_whose_budget_wants_more_than_a_successor_can_give(
    fleet, machines, apps, rollout
):
    (old,) = machines.start()
    apps.run("shop")
    fleet.pdb("shop", minAvailable=2)

    rollout.start(**machines.rollout())
    status = rollout.until(lambda status: entry_of(status, old).get("message"))

    assert "lacks Ready pods" in entry_of(status, old)["message"]
    assert (rollout.stages, machines.launched()) == ({old: "Queued"}, 1)
