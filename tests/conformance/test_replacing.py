"""The main job, by real workers, beside a Karpenter that buys machines for whatever it finds without a place."""

import pytest

from orchestrator import Phase, processes
from orchestrator.controllers.disruption.providers.karpenter.api import CAPACITY_TYPE, NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.controllers.disruption.providers.karpenter.static_pools import RAISED
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, is_deleting, is_true, labels_of, name_of, uid_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE, is_cordoned, taints_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.peer import LARGE, MEDIUM, SMALL, ZONE_A, ZONE_B, taint
from tests.support.manifests import rules

TWELVE_CPUS = {"cpu": "12"}


def replace(stepper, node, **fields):
    stepper.start(candidates=[node], launch=True, **fields)
    return stepper.finish()


def roll(stack, *flags):
    result = stack.cli("rollout", "start", "--name=r", "--wait", "--yes", *flags)
    assert result.returncode == 0, result.stdout + result.stderr


def label_of_each(fleet, key):
    return sorted(labels_of(node)[key] for node in fleet.api.items(NODE))


def least_ready(history, count_of):
    """The fewest objects that were Ready and staying at any one time, once there had been `count_of`."""
    ready, counts = set(), []
    for obj, deleted in list(history.changes):
        (ready.add if is_true(obj, "Ready") and not deleted and not is_deleting(obj) else ready.discard)(uid_of(obj))
        if counts or len(ready) >= count_of:
            counts.append(len(ready))
    return min(counts)


def test_pod_too_large_for_all_that_the_pool_now_allows_keeps_its_node(fleet, peer, stepper):
    (old,) = peer.nodes(type=LARGE)
    fleet.workload("big", needs=TWELVE_CPUS)
    (pod,) = fleet.pods("big")
    peer.require(INSTANCE_TYPE, MEDIUM)
    stepper.start(candidates=[old], launch=True, fallback_instance_types=[MEDIUM])
    eventually(lambda: "has no place" in stepper.settle("c").message)
    fleet.age("c", seconds=16)

    status = stepper.finish()

    assert (status.phase, status.reason) == (Phase.FAILED, "NoPlace")
    assert f"pod default/{name_of(pod)} has no place" in status.message and "Insufficient cpu" in status.message
    assert (peer.await_nodes(1), fleet.pods("big")) == ([old], [pod])
    assert len(peer.bought()) == 1


@pytest.mark.parametrize(("exit_code", "phase"), [(0, Phase.SUCCEEDED), (1, Phase.FAILED)])
def test_new_node_is_closed_from_its_birth_until_its_burn_in_has_passed(
    fleet, peer, stepper, record_changes, exit_code, phase
):
    (old,) = peer.nodes()
    fleet.workload("web")
    fleet.job_gate("burn-in", "onNewNode", "sleep 3600")
    seen = record_changes(NODE)

    stepper.start(candidates=[old], launch=True, gates=["burn-in"])
    new = stepper.until(lambda status: status.gates[0].state == "Running").gates[0].node
    assert all(taints_of(each) or is_cordoned(each) for each in list(seen) if name_of(each) == new)
    (pod,) = eventually(lambda: fleet.api.items(POD, "kube-system", labelSelector="job-name"))
    fleet.annotate(POD, name_of(pod), {PREFIX + "exit-code": str(exit_code)}, "kube-system")

    assert stepper.finish().phase is phase
    assert peer.await_nodes(1) == fleet.homes("web") == [old if exit_code else new]
    assert len(peer.bought()) == 1


def test_pod_that_selects_a_label_put_on_by_hand_keeps_its_node(fleet, peer, stepper):
    (old,) = peer.nodes()
    fleet.patch(NODE, old, {"metadata": {"labels": {"licence": "held"}}})
    fleet.workload("licensed", pod={"nodeSelector": {"licence": "held"}})

    reason, message = stepper.refusal(candidates=[old], launch=True)

    assert reason == "NoPlace" and "pod default/licensed-" in message and "licence=held" in message
    assert peer.bought() == []


def test_node_whose_type_the_pool_has_dropped_is_replaced_by_one_that_it_allows(fleet, peer, stepper):
    (old,) = peer.nodes(type=SMALL, zone=ZONE_B)
    fleet.workload("web", 3, needs={"cpu": "600m"})
    peer.require(INSTANCE_TYPE, MEDIUM)

    assert replace(stepper, old).phase is Phase.SUCCEEDED

    (new,) = peer.await_nodes(1)
    assert (label_of_each(fleet, INSTANCE_TYPE), label_of_each(fleet, ZONE)) == ([MEDIUM], [ZONE_B])
    assert (fleet.homes("web"), len(peer.bought())) == ([new] * 3, 1)


def test_type_that_the_provider_chose_too_small_is_given_up_for_one_that_fits(fleet, peer, stepper):
    (old,) = peer.nodes(type="s-16x-amd64-linux")
    fleet.workload("big", needs=TWELVE_CPUS)
    peer.require(INSTANCE_TYPE, MEDIUM, LARGE)

    stepper.start(candidates=[old], launch=True)
    eventually(lambda: "has no place" in stepper.settle("c").message)
    fleet.age("c", seconds=16)

    status = stepper.finish()
    assert status.phase is Phase.SUCCEEDED
    assert status.nodes[1].message == f"was too small as {MEDIUM}, and is deleted"
    assert (fleet.homes("big"), label_of_each(fleet, INSTANCE_TYPE)) == (peer.await_nodes(1), [LARGE])


def test_node_of_a_static_pool_is_replaced_with_the_other_kept_and_never_too_few(fleet, peer, stepper):
    peer.pool(replicas=2, limits={"nodes": "5"})
    old, other = peer.await_nodes(2)
    fleet.workload("web", pod=rules.prefers(old))
    nodes = peer.history(NODE)

    status = replace(stepper, old)

    assert status.phase is Phase.SUCCEEDED
    assert peer.await_nodes(2) == sorted([other, status.nodes[1].node])
    pool = fleet.api.get(NODE_POOL, "default")
    assert (pool["spec"]["replicas"], pool["spec"]["limits"]) == (2, {"nodes": "5"})
    assert RAISED not in annotations_of(pool)
    assert (least_ready(nodes, 2), len(peer.bought())) == (2, 3)


def test_rollback_in_a_static_pool_keeps_both_of_its_nodes(fleet, peer, stepper):
    peer.pool(replicas=2)
    before = peer.await_nodes(2)

    status = replace(stepper, before[0], expect={"kernelVersion": "0.*"})

    assert (status.reason, peer.await_nodes(2)) == ("ExpectationNotMet", before)
    pool = fleet.api.get(NODE_POOL, "default")
    assert (pool["spec"]["replicas"], pool["spec"].get("limits"), len(peer.bought())) == (2, None, 3)


def test_static_pool_does_not_keep_a_replica_for_a_replacement_that_stayed_empty(fleet, peer, proxy, stepper):
    peer.pool(replicas=1)
    (old,) = peer.await_nodes(1)
    fleet.workload("web")
    proxy.on("POST .*/eviction", status=403)
    stepper.start(candidates=[old], launch=True, surge=False)
    stepper.until(lambda status: "cannot evict" in status.message and status.drain.held_at)

    fleet.age("c", minutes=11)

    assert (stepper.finish().reason, peer.await_nodes(1)) == ("Blocked", [old])
    assert fleet.api.get(NODE_POOL, "default")["spec"]["replicas"] == 1


def test_static_pool_refuses_what_would_change_its_size_but_not_a_delete(peer, stepper):
    peer.pool(replicas=1)
    (old,) = peer.await_nodes(1)
    peer.pool("other")

    assert "is static" in stepper.refusal("first", candidates=[old], launch=True, terminate_first=True)[1]
    assert "is static" in stepper.refusal("moved", candidates=[old], launch=True, to_node_pool="other")[1]
    assert stepper.start(candidates=[old]).committed_at


@pytest.mark.thorough
def test_one_rollout_empties_a_zone_and_moves_to_spot(fleet, peer, stack):
    peer.pool(zones=[ZONE_A, ZONE_B], capacity_types=["on-demand", "spot"])
    peer.nodes(2, zone=ZONE_A, capacity_type="on-demand")
    fleet.workload("web", 4, needs={"cpu": "1500m"})
    stack.start()

    roll(stack, f"--selector={ZONE}={ZONE_A}", f"--require={ZONE}!={ZONE_A}", f"--require={CAPACITY_TYPE}=spot")

    assert (label_of_each(fleet, ZONE), label_of_each(fleet, CAPACITY_TYPE)) == ([ZONE_B] * 2, ["spot"] * 2)
    assert (set(fleet.homes("web")), len(peer.bought())) == (set(peer.await_nodes(2)), 2)


@pytest.mark.thorough
def test_one_rollout_migrates_a_pool_and_stops_at_a_pod_that_the_new_pool_would_not_take(fleet, peer, stack):
    peer.nodes(2)
    fleet.workload("web", 2, needs={"cpu": "3"})
    peer.pool("dedicated", taints=[taint("dedicated")])
    peer.pool("next", types=[LARGE])
    stack.start()

    plan = stack.cli("rollout", "start", "--nodepool=default", "--to-nodepool=dedicated", "--dry-run").stdout
    assert "seems to have no place" in plan
    roll(stack, "--nodepool=default", "--to-nodepool=next", "--max-parallel=2")

    assert label_of_each(fleet, POOL_LABEL) == ["next", "next"]
    assert set(fleet.homes("web")) <= set(peer.await_nodes(2, "next")) and len(peer.bought()) == 2


@pytest.mark.timeout(900)
@pytest.mark.thorough
def test_rollout_under_eager_consolidation_and_a_killed_worker_buys_one_machine_for_each(fleet, peer, stack):
    """Each node is full, so that any pod left pending, or any placeholder left standing, would buy another."""
    size = 30 if peer.is_real else 4
    peer.pool(types=[MEDIUM])
    old = peer.nodes(size)
    fleet.workload("web", 2 * size, needs={"cpu": "1800m"})
    fleet.pdb("web", maxUnavailable=2)
    pods = peer.history(POD)
    disruption = fleet.api.get(NODE_POOL, "default")["spec"]["disruption"]
    peer.change_pool(
        disruption=disruption | {"consolidateAfter": "0s"}, template={"metadata": {"labels": {"image": "new"}}}
    )
    eventually(lambda: all(is_true(each, "Drifted") for each in fleet.api.items(NODE_CLAIM)))
    stack.start()

    assert stack.cli("rollout", "start", "--name=r", "--nodepool=default", "--max-parallel=3", "-y").returncode == 0
    eventually(lambda: len(peer.bought()) >= size // 2 and fleet.placeholders(), 600)
    processes.stop(stack.workers[:1], grace=0)
    status = eventually(lambda: (found := fleet.api.get(NODE_ROLLOUT, "r")["status"]).get("finishedAt") and found, 800)

    assert status["phase"] == "Succeeded", status["message"]
    assert len(peer.bought()) == size and not set(old) & set(peer.await_nodes(size))
    assert not any(is_true(each, "Drifted") for each in fleet.api.items(NODE_CLAIM))
    pods.changes = [each for each in pods.changes if labels_of(each[0]).get("app") == "web"]
    assert least_ready(pods, 2 * size) == 2 * size
    eventually(lambda: (fleet.marked(), fleet.placeholders()) == ([], []))
