"""A Deployment's pod goes only once its successor is Ready, unless it cannot be doubled."""

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD, REPLICA_SET, SERVICE, Kind
from orchestrator.kube.objects.meta import annotations_of, controller_of, labels_of, name_of
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.eviction.conftest import (
    HASH,
    RELEASED,
    SLOW,
    START_DELAY,
    assert_succeeded,
    names_in,
)
from tests.controllers.disruption.repeats import thorough
from tests.support.manifests import rules
from tests.support.operators import node_of

QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")


@pytest.mark.quick_on("webhook")
def test_replicas_that_share_a_node_and_a_lone_pod_all_stay_ready(fleet, machines, apps):
    (old,) = machines.start()
    apps.run("solo", annotations=SLOW, wait=False)
    apps.run("shop", 2, annotations=SLOW)
    apps.await_ready("solo", 1)
    assert machines.plan("replace", old).outages == []

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert (apps.least_ready("shop", of=2), apps.least_ready("solo", of=1)) == (2, 1)
    new = status.nodes[1].node
    assert (apps.homes_ever("shop"), apps.homes_ever("solo")) == ([old, old, new, new], [old, new])
    assert not status.outages and not status.destroyed
    # An autoscaler or GitOps would revert any change of a Deployment.
    assert {each["metadata"]["generation"] for each in fleet.api.items(DEPLOYMENT)} == {1}
    assert len(fleet.api.items(REPLICA_SET)) == 2
    machines.assert_in_service(new)


@pytest.mark.parametrize("verb", ["drain", "reboot", *thorough("delete")])
def test_lone_pod_stays_ready_under_every_verb_though_its_budget_allows_nothing(fleet, machines, apps, verb):
    (old,) = machines.start()
    apps.run("solo", annotations=SLOW)
    fleet.pdb("solo", maxUnavailable=0)
    spare = machines.add()

    assert_succeeded(machines.run(verb, old))

    assert (apps.least_ready("solo", of=1), fleet.homes("solo")) == (1, [spare])


def test_no_more_pods_are_doubled_than_max_surge_allows(machines, apps):
    (old,) = machines.start()
    apps.run("shop", 2, annotations=SLOW, strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}})

    assert_succeeded(machines.run("replace", old))

    present, most = set(), 0
    for pod, gone in apps.changes("shop"):
        if gone or "deletionTimestamp" in pod["metadata"]:
            present.discard(pod["metadata"]["uid"])
        else:
            present.add(pod["metadata"]["uid"])
        most = max(most, len(present))
    assert (apps.least_ready("shop", of=2), most) == (2, 3)


def has_crashed(pod):
    states = [each["state"] for each in pod["status"].get("containerStatuses", [])]
    return any(each.get("waiting", {}).get("reason") == "CrashLoopBackOff" for each in states)


@pytest.mark.parametrize("ready_for", [None, "1s"], ids=["at once", "after seeming Ready"])
def test_pods_whose_successors_crash_keep_their_node(fleet, machines, apps, ready_for, stepper, clock):
    (old,) = machines.start()
    crashing = {PREFIX + "runs-only-on": old}
    if ready_for:
        # With no probe, a container is Ready from its start until it crashes.
        unprobed = {"containers": [{"name": "shop", "image": "simulated", "readinessProbe": None}]}
        fleet.workload("shop", 2, annotations=crashing | {PREFIX + "crash-after": ready_for}, pod=unprobed)
    else:
        apps.run("shop", 2, annotations=crashing)
    pods = fleet.pods("shop")
    # A slow kubelet must not make the successor seem to have passed its trial.
    clock.stop()
    machines.begin("replace", old)
    machines.until(lambda _: any(map(has_crashed, fleet.pods("shop"))))

    stepper.settle("c")
    clock.resume()
    status = machines.outwait(minutes=11)

    assert (status.phase, status.reason) == (Phase.FAILED, "SuccessorNotReady")
    assert "shop" in status.message and "CrashLoopBackOff" in status.message
    apps.await_ready("shop", 2)
    apps.assert_untouched(*pods)
    machines.assert_in_service(old)


def test_replacement_stays_and_is_named_if_another_workload_has_moved_to_it(fleet, machines, apps):
    (old,) = machines.start()
    apps.run("web")
    (picky,) = apps.run("picky", annotations={PREFIX + "runs-only-on": old})
    machines.begin("replace", old)
    machines.until(lambda _: any(map(has_crashed, fleet.pods("picky"))) and old not in fleet.homes("web"))
    (new,) = fleet.homes("web")

    status = machines.outwait(minutes=11)

    assert (status.reason, status.nodes[1].state) == ("SuccessorNotReady", "Kept")
    assert new in status.message or status.nodes[1].name in status.message
    apps.assert_untouched(picky)
    assert apps.least_ready("web", of=1) == 1
    machines.assert_in_service(old, new)


def test_pod_that_was_not_ready_before_is_not_waited_for(fleet, machines, apps, proxy):
    (old,) = machines.start()
    apps.run("broken", annotations={START_DELAY: "1h"}, wait=False)
    eventually(lambda: fleet.homes("broken") == [old])

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert proxy.seen("PATCH .*/pods/broken-") == []
    machines.assert_in_service(status.nodes[1].node)


def begin_move(fleet, machines, apps, replicas=1):
    """Returns the old node and its pods, once one has a successor that has a node and does not start."""
    (old,) = machines.start()
    pods = apps.run_held("shop", replicas)
    machines.begin("replace", old)
    machines.until(lambda _: set(fleet.homes("shop")) - {old, None} and old in fleet.homes("shop"))
    return old, pods


@pytest.mark.quick_on("karpenter", "webhook")
def test_cancel_in_mid_move_gives_the_pod_back_to_its_replica_set(fleet, machines, apps, stepper):
    old, (pod,) = begin_move(fleet, machines, apps)
    (released,) = (each for each in fleet.pods("shop") if node_of(each) == old)
    assert RELEASED in annotations_of(released) and HASH not in labels_of(released)
    assert (controller_of(released), fleet.cordoned()) == (None, [old])

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    (kept,) = apps.await_ready("shop", 1)
    apps.assert_untouched(pod)
    assert kept["metadata"]["ownerReferences"] == pod["metadata"]["ownerReferences"]
    machines.assert_in_service(old)


def test_deployment_that_rolls_in_mid_move_ends_with_only_its_new_version(fleet, machines, apps, stepper):
    begin_move(fleet, machines, apps)

    template = {"metadata": {"labels": {"version": "2"}, "annotations": SLOW}}
    fleet.patch(DEPLOYMENT, "shop", {"spec": {"template": template}}, "default")
    status = stepper.finish()

    assert_succeeded(status)
    (pod,) = apps.await_ready("shop", 1)
    assert (labels_of(pod)["version"], apps.least_ready("shop", of=1)) == ("2", 1)
    machines.assert_in_service(node_of(pod))


@pytest.mark.parametrize("replicas", [0, *thorough(1)])
def test_deployment_that_is_scaled_in_in_mid_move_ends_at_its_new_size(fleet, machines, apps, replicas):
    begin_move(fleet, machines, apps, 2)

    fleet.patch(DEPLOYMENT, "shop", {"spec": {"replicas": replicas}}, "default")
    status = machines.until(lambda status: apps.let_start("shop") or status.phase.is_final)

    assert_succeeded(status)
    apps.await_ready("shop", replicas)
    assert apps.least_ready("shop", of=2) >= replicas
    machines.assert_in_service(status.nodes[1].node)


def test_released_pod_goes_with_its_deployment_while_no_worker_runs(fleet, machines, apps, stepper):
    begin_move(fleet, machines, apps)

    fleet.api.request("DELETE", DEPLOYMENT.path("shop", "default"))

    eventually(lambda: not fleet.api.items(POD, labelSelector="app=shop"))
    assert_succeeded(stepper.finish())


def with_recreate(fleet, apps, replicas):
    apps.run("shop", replicas, annotations=SLOW, strategy={"type": "Recreate"})


def with_no_max_surge(fleet, apps, replicas):
    apps.run("shop", replicas, annotations=SLOW, strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})


def with_full_quota(fleet, apps, replicas):
    apps.run("shop", replicas, annotations=SLOW)
    apps.create(QUOTA, "pods", spec={"hard": {"pods": str(replicas)}})
    eventually(lambda: fleet.api.get(QUOTA, "pods", "default")["status"].get("used") == {"pods": str(replicas)})


def with_one_pod_to_a_zone(fleet, apps, replicas):
    apps.run("shop", replicas, annotations=SLOW, pod=rules.apart_from("shop", ZONE))


def with_a_volume_for_one_node(fleet, apps, replicas):
    apps.run("shop", replicas, annotations=SLOW, pod=apps.network_disk("uploads"))


def with_a_service_that_selects_the_hash(fleet, apps, replicas):
    pods = apps.run("shop", replicas, annotations=SLOW)
    apps.create(SERVICE, "shop", spec={"clusterIP": "None", "selector": labels_of(pods[0])})


OBSTACLES = {
    with_recreate: "Recreate",
    with_no_max_surge: "maxSurge",
    with_full_quota: "quota",
    with_one_pod_to_a_zone: "affinity",
    with_a_volume_for_one_node: "ReadWriteOnce",
    with_a_service_that_selects_the_hash: "Service",
}


def lone_pod_and_spare(fleet, machines, apps, deploy):
    (old,) = machines.start()
    deploy(fleet, apps, 1)
    spare = machines.add()
    for node in (old, spare):
        fleet.patch(NODE, node, {"metadata": {"labels": {ZONE: "zone-a"}}})
    return old, spare


@pytest.mark.parametrize("deploy", [with_full_quota, with_a_volume_for_one_node, with_a_service_that_selects_the_hash])
def test_lone_pod_that_cannot_be_doubled_refuses_surge_and_its_outage_is_planned(fleet, machines, apps, deploy):
    old, _ = lone_pod_and_spare(fleet, machines, apps, deploy)

    reason, message = machines.refusal("drain", old, surge=True)

    assert reason == "CannotSurge" and "shop" in message and OBSTACLES[deploy].lower() in message.lower()
    assert names_in(machines.plan("drain", old).outages, "shop")


@pytest.mark.parametrize(
    "deploy", [with_one_pod_to_a_zone, *thorough(*(each for each in OBSTACLES if each is not with_one_pod_to_a_zone))]
)
def test_lone_pod_that_cannot_be_doubled_moves_with_its_outage_named(fleet, machines, apps, deploy):
    old, spare = lone_pod_and_spare(fleet, machines, apps, deploy)

    status = machines.run("drain", old)

    assert_succeeded(status)
    assert names_in(status.outages, "shop") and "shop" in status.message
    assert fleet.api.get(DEPLOYMENT, "shop", "default")["metadata"]["generation"] == 1
    assert not any(RELEASED in annotations_of(pod) for pod, _ in apps.changes("shop"))
    assert [(node_of(pod), pod["status"]["phase"]) for pod in fleet.pods("shop")] == [(spare, "Running")]


@pytest.mark.parametrize("deploy", [with_full_quota, *thorough(with_recreate, with_a_service_that_selects_the_hash)])
def test_replicas_that_cannot_be_doubled_move_one_at_a_time(machines, apps, fleet, deploy):
    (old,) = machines.start()
    deploy(fleet, apps, 2)

    status = machines.run("replace", old)

    assert_succeeded(status)
    assert apps.least_ready("shop", of=2) == 1 and not status.outages


def test_without_surge_replicas_still_move_one_at_a_time(machines, apps):
    (old,) = machines.start()
    apps.run("shop", 2, annotations=SLOW)

    assert_succeeded(machines.run("replace", old, surge=False))

    assert apps.least_ready("shop", of=2) == 1
    assert not any(RELEASED in annotations_of(pod) for pod, _ in apps.changes("shop"))


def test_quota_with_room_for_one_more_pod_is_enough_for_any_max_surge(machines, apps, fleet):
    (old,) = machines.start()
    apps.run("shop", 2, strategy={"rollingUpdate": {"maxSurge": 2}})
    apps.create(QUOTA, "pods", spec={"hard": {"pods": "3"}})
    eventually(lambda: fleet.api.get(QUOTA, "pods", "default")["status"].get("used") == {"pods": "2"})

    assert_succeeded(machines.run("replace", old))

    assert apps.least_ready("shop", of=2) == 2


def test_pod_that_turns_unready_after_the_commit_is_not_taken_for_one_that_was_down(machines, apps, fleet):
    (old,) = machines.start()
    pods = apps.run_held("shop", 2, strategy={"rollingUpdate": {"maxSurge": 1}})
    machines.begin("replace", old)
    machines.until(lambda _: len(fleet.pods("shop")) == 3)

    for pod in pods:
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        fleet.patch(POD, name_of(pod), unready, "default", "status")
    status = machines.outwait(minutes=11)

    assert status.reason == "SuccessorNotReady" and status.nodes[0].evicted is None


def test_replacement_that_gets_a_pod_just_as_it_is_given_up_stays(fleet, machines, apps, stepper):
    (old,) = machines.start()
    apps.run_held("shop")
    machines.begin("replace", old)
    new = machines.until(lambda status: "is not Ready on" in status.message).nodes[1].node
    stepper.client.cancel("c", timeout=0)
    machines.until(lambda _: fleet.cordoned() == [new])

    fleet.pod("latecomer", new)
    status = stepper.finish()

    assert f"The extra machine {new} stays for Pod default/latecomer" in status.message
    assert fleet.node(new) and fleet.cordoned() == []
