"""A budget that allows nothing is a question to an operator, who answers once it sees the cordon or the eviction."""

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.kinds import STATEFUL_SET
from orchestrator.kube.objects.meta import is_deleting, labels_of, name_of
from orchestrator.kube.objects.nodes import boot_id_of
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import SLOW, assert_succeeded
from tests.support.operators import Kafka, Postgres, Storage, VirtualMachine, is_primary, is_serving, node_of


def assert_database_was_spared(apps):
    assert apps.least_ready("db", of=3) == 2
    assert not any(is_primary(pod) and is_deleting(pod) for pod, _ in apps.changes("db"))


def test_node_of_a_primary_is_replaced_once_the_operator_has_switched_over(machines, apps, operators):
    machines.start(3)
    database = operators.start(Postgres, "db")
    old = node_of(database.primary())

    assert_succeeded(machines.run("replace", old, delete_emptydir_data=True))

    assert old not in machines.names() and database.primary()
    assert_database_was_spared(apps)


@pytest.mark.thorough
@pytest.mark.parametrize(("action", "size"), [("replace", 3), ("reboot", 4)])
def test_rollout_gets_past_the_primary(machines, apps, operators, rollout, action, size):
    machines.start(size)
    operators.start(Postgres, "db")

    rollout.start(**machines.rollout(action, deleteEmptydirData=True))

    assert (rollout.finish(), rollout.status["progress"]) == ("Succeeded", f"{size}/{size}")
    assert_database_was_spared(apps)


def test_node_returns_to_service_if_the_operator_never_switches_over(fleet, machines, apps, operators, proxy):
    nodes = machines.start(3)
    primary = operators.start(Postgres, "db", switches_over=False).primary()
    machines.begin("replace", node_of(primary), delete_emptydir_data=True)
    machines.until(lambda _: proxy.evictions())
    assert fleet.cordoned() == [node_of(primary)]

    status = machines.outwait(minutes=11)

    assert (status.phase, status.reason) == (Phase.FAILED, "Blocked") and "db-primary" in status.message
    apps.assert_untouched(primary)
    machines.assert_in_service(*nodes)


@pytest.mark.providers("karpenter", "aws-asg")
@pytest.mark.quick_on("aws-asg")
def test_replacing_a_held_node_again_and_again_does_not_grow_its_group(fleet, machines, apps, proxy):
    (old,) = machines.start()
    (pod,) = apps.run("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)

    for attempt in ("first", "second"):
        proxy.requests.clear()
        machines.begin("replace", old, command_id=attempt)
        machines.until(lambda _: proxy.evictions(), attempt)

        assert machines.outwait(attempt, minutes=11).reason == "Blocked"
        machines.assert_in_service(old)
    apps.assert_untouched(pod)


def test_bare_drain_asks_for_as_long_as_its_drain_timeout(fleet, machines, apps, proxy, stepper):
    (old,) = machines.start()
    (pod,) = apps.run("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)
    spare = machines.add()
    machines.begin("drain", old)
    machines.until(lambda _: proxy.evictions())

    stepper.advance(minutes=11)
    assert stepper.settle("c").phase is Phase.TERMINATING
    status = machines.outwait(minutes=50)

    assert (status.phase, status.reason) == (Phase.FAILED, "StuckAfterCommit")
    apps.assert_untouched(pod)
    machines.assert_in_service(old, spare)


def assert_engine_outlasted_the_app(apps, node):
    changes = [
        (labels_of(pod)["app"], pod, gone) for pod, gone in apps.changes("app", "engine") if node_of(pod) == node
    ]
    app_left = next(index for index, (app, _, gone) in enumerate(changes) if app == "app" and gone)
    assert not any(app == "engine" and is_deleting(pod) for app, pod, _ in changes[:app_left])


def test_storage_engine_needs_no_place_and_goes_after_the_pods_that_use_it(machines, apps, operators):
    (old,) = machines.start()
    operators.start(Storage, "engine")
    apps.run("app", annotations=SLOW)

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert apps.least_ready("app", of=1) == 1 and not status.outages
    assert_engine_outlasted_the_app(apps, old)
    machines.assert_in_service(status.nodes[1].node)


def test_rollout_reboots_nodes_that_each_have_a_storage_engine(fleet, machines, apps, operators, rollout):
    nodes = machines.start(2)
    storage = operators.start(Storage, "engine")
    (app,) = apps.run("app")
    boots = {boot_id_of(fleet.node(node)) for node in nodes}

    rollout.start(**machines.rollout("reboot"))

    assert rollout.finish() == "Succeeded"
    assert not boots & {boot_id_of(fleet.node(node)) for node in nodes}
    assert apps.least_ready("app", of=1) == 1
    assert_engine_outlasted_the_app(apps, node_of(app))
    eventually(storage.is_up)


@pytest.mark.parametrize("denies", [False, True], ids=["budget denies", "webhook denies"])
def test_broker_is_restarted_by_its_operator_once_its_eviction_is_asked_for(fleet, machines, apps, operators, denies):
    machines.start(3)
    kafka = operators.start(Kafka, "broker", denies=denies)
    broker = fleet.pods("broker")[0]

    assert_succeeded(machines.run("drain", node_of(broker)))

    assert list(map(is_serving, fleet.pods("broker"))) == [True, True] and node_of(broker) not in fleet.homes("broker")
    assert (kafka.restarted, apps.least_ready("broker", of=2)) == ([name_of(broker)], 1)


@pytest.mark.providers("karpenter", "webhook", "aws-asg")
def test_guest_is_migrated_once_its_eviction_is_asked_for(machines, apps, operators):
    (old,) = machines.start()
    guest = operators.start(VirtualMachine, "guest")

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert (guest.boots, apps.least_ready("guest", of=1)) == (1, 1)
    assert apps.homes_ever("guest") == [old, status.nodes[1].node]
