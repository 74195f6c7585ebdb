"""The ways of having capacity before a node goes: surge, other autoscalers, fallback types, terminate-first."""

from itertools import takewhile

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually


def test_surge_moves_a_single_replica_past_its_pdb_new_pod_first_and_only_once(fleet, proxy, stepper, record_changes):
    fleet.nodes("a")
    fleet.workload("solo", annotations={PREFIX + "start-delay": "400ms"})
    fleet.pdb("solo", minAvailable=1)
    (old,) = fleet.pods("solo")
    fleet.nodes("b")
    lost, changes = proxy.on("PATCH .*/pods/solo-", times=1, lose_answer=True), record_changes(POD)

    stepper.start(candidates=["a"])

    assert (stepper.finish().phase, fleet.homes("solo"), lost.hits) == (Phase.SUCCEEDED, ["b"], 1)
    (new,) = fleet.pods("solo")
    seen = [pod for pod in list(changes) if labels_of(pod).get("app") == "solo"]
    assert set(map(name_of, seen)) == {name_of(old), name_of(new)}
    before_eviction = takewhile(lambda pod: not is_deleting(pod), seen)
    assert any(name_of(pod) == name_of(new) and is_true(pod, "Ready") for pod in before_eviction)
    assert fleet.api.get(DEPLOYMENT, "solo", "default")["metadata"]["generation"] == 1


def test_surge_whose_new_pod_never_starts_is_rolled_back_with_the_old_pod_serving(fleet, stepper):
    fleet.nodes("a")
    fleet.workload("solo", annotations={PREFIX + "start-delay": "1h"}, wait=False)
    (old,) = eventually(lambda: fleet.pods("solo"))
    fleet.annotate(POD, name_of(old), {PREFIX + "start-delay": None}, "default")
    eventually(lambda: is_true(fleet.pods("solo")[0], "Ready"))
    fleet.nodes("b")
    stepper.start(candidates=["a"], surge=True)
    stepper.until(lambda status: "is not Ready on b" in status.message)
    stepper.advance(minutes=11)

    assert stepper.finish().reason == "SuccessorNotReady"
    assert fleet.is_alive("a") and fleet.cordoned() == []
    eventually(lambda: list(map(name_of, fleet.pods("solo"))) == [name_of(old)])
    eventually(lambda: fleet.api.get(DEPLOYMENT, "solo", "default")["status"].get("readyReplicas"))


def test_batch_work_finishes_on_the_tainted_node_before_anything_is_launched(fleet, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    fleet.pod("job", "a", {DO_NOT_DISRUPT: "true"}, labels={"kind": "batch"})
    stepper.start(candidates=["a"], launch=True, wait_for_pods="kind=batch")
    stepper.advance(hours=23)

    assert stepper.settle("c").message == "pod default/job is still running"
    assert (fleet.taints("a"), fleet.claim_names()) == ({markers.TAINT: "c"}, ["a-claim"])

    fleet.annotate(POD, "job", {PREFIX + "exit-code": "0"}, "default")
    stepper.repeat(lambda: stepper.settle("c").message.startswith("replacement"))
    fleet.initialize(stepper.client.get("c").nodes[1].name)
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_batch_work_that_never_ends_rolls_the_command_back(fleet, stepper):
    fleet.nodes("a")
    fleet.pod("job", "a", labels={"kind": "batch"})
    stepper.start(candidates=["a"], wait_for_pods="kind=batch", wait_for_pods_timeout="2h")
    stepper.advance(hours=3)

    assert stepper.settle("c").message == "pod default/job is still running after 2h; rolled back"


def test_drain_waits_for_a_named_node_to_join_and_be_usable(fleet, stepper):
    fleet.plain("a")
    stepper.start(candidates=["a"], action="drain", wait_for_nodes=["b"])
    stepper.advance(minutes=1)
    assert stepper.settle("c").message == "replacement b has not joined"

    fleet.plain("b")
    fleet.add_taint("b", "node.cloudprovider.kubernetes.io/uninitialized")
    assert "still has the taint" in stepper.settle("c").message
    assert fleet.cordoned() == []

    fleet.patch(NODE, "b", {"spec": {"taints": None}})
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (fleet.cordoned(), fleet.marked()) == (["a"], [])


def test_only_new_matching_nodes_count_and_each_for_one_command(fleet, stepper):
    fleet.plain("a", "b", "old", group="web")
    for name in "ab":
        stepper.start(name, candidates=[name], wait_for_new_nodes={"selector": "group=web"})
    fleet.plain("other", group="db")
    assert stepper.settle("a").message == "replacement new node 1 has not joined"

    fleet.plain("new-1", group="web")
    assert stepper.finish("a").nodes[1].name == "new-1"
    assert stepper.settle("b").phase is Phase.WAITING

    fleet.plain("new-2", group="web")
    assert stepper.finish("b").nodes[1].name == "new-2"


@pytest.mark.parametrize(("expect", "reason"), [("6.1.*", "Completed"), ("6.8.*", "ExpectationNotMet")])
def test_new_node_must_meet_the_expectation_before_the_commit(fleet, stepper, expect, reason):
    fleet.nodes("a")
    stepper.start(candidates=["a"], launch=True, expect={"kernelVersion": expect, "kubernetes.io/os": "linux"})

    assert stepper.finish().reason == reason
    assert fleet.is_alive("a") == (reason != "Completed")
    assert len(fleet.claim_names()) == 1


@pytest.mark.both_crds
@pytest.mark.parametrize(("sold_out", "reason"), [("medium", "Completed"), ("medium,large", "ReplacementLost")])
def test_fallback_type_is_tried_only_after_the_candidates_own(fleet, proxy, stepper, sold_out, reason):
    fleet.nodes("a")
    fleet.annotate(NODE_POOL, "default", {PREFIX + "sold-out": sold_out})
    stepper.start(candidates=["a"], launch=True, fallback_instance_types=["large"])

    if reason == "ReplacementLost":
        stepper.until(lambda status: status.nodes[-1].attempt == 3 and fleet.claim_names() == ["a-claim"])
        stepper.advance(seconds=6)
    status = stepper.finish()

    assert status.reason == reason
    assert status.nodes[1].message == "did not start as medium on-demand in zone-a"
    # Then both, of any capacity type, and lastly in any zone.
    assert len(proxy.seen("POST .*/nodeclaims")) == (2 if reason == "Completed" else 4)
    (survivor,) = fleet.claim_names()
    assert labels_of(fleet.api.get(NODE_CLAIM, survivor))[INSTANCE_TYPE] == (
        "large" if reason == "Completed" else "medium"
    )


@pytest.mark.both_crds
def test_terminate_first_deletes_and_then_keeps_trying_until_capacity_returns(fleet, proxy, stepper):
    fleet.pool(limits={"nodes": "1"})
    fleet.nodes("a", requests={"example.com/gpu": "8"})
    fleet.pod("trainer", "a", requests={"example.com/gpu": "8"})
    fleet.annotate(NODE_POOL, "default", {PREFIX + "sold-out": "medium,large"})
    candidate_at_launch = []
    launches = proxy.on("POST .*/nodeclaims", before=lambda _: candidate_at_launch.append(fleet.claim("a")))

    def skip_pause():
        """Only once a launch has failed, so that the time that passes does not depend on the machine's speed."""
        if launches.hits and not fleet.claim_names():
            stepper.advance(seconds=16)
        return stepper.step("c")

    stepper.start(candidates=["a"], launch=True, terminate_first=True, force=True)

    eventually(lambda: skip_pause() and launches.hits >= 7)
    status = stepper.client.get("c")
    assert (status.phase, status.reason) == (Phase.TERMINATING, "WaitingForCapacity")
    assert len(status.nodes) <= 5

    fleet.annotate(NODE_POOL, "default", {PREFIX + "sold-out": None})
    eventually(lambda: skip_pause() and stepper.client.get("c").phase.is_final)
    assert stepper.client.get("c").phase is Phase.SUCCEEDED
    assert not any(candidate_at_launch)
    (replacement,) = fleet.claim_names()
    assert fleet.api.get(NODE_CLAIM, replacement)["spec"]["resources"]["requests"]["example.com/gpu"] == "8"


@pytest.mark.parametrize(
    ("labels", "is_adopted"), [({}, True), ({INSTANCE_TYPE: "large"}, False), ({ZONE: "zone-b"}, False)]
)
def test_terminate_first_adopts_only_a_machine_like_the_one_that_it_would_launch(fleet, stepper, labels, is_adopted):
    fleet.nodes("a")
    fleet.block_drain("a")
    stepper.start(candidates=["a"], launch=True, terminate_first=True)
    fleet.nodes("theirs", labels=labels)
    fleet.unblock_drain("a")

    status = stepper.finish()

    assert (status.phase, status.nodes[-1].name == "theirs-claim") == (Phase.SUCCEEDED, is_adopted)


def test_terminate_first_of_more_nodes_than_a_slice_of_writes_ends(fleet, stepper, monkeypatch):
    monkeypatch.setattr("orchestrator.kube.client.limits.SERIAL_WRITES", 2)
    fleet.nodes("a", "b")

    stepper.start(candidates=["a", "b"], launch=True, terminate_first=True)

    assert (stepper.finish().phase, fleet.marked()) == (Phase.SUCCEEDED, [])


def test_terminate_first_without_capacity_fails_and_leaves_no_unlaunched_claim(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a")
    stepper.start(candidates=["a"], launch=True, terminate_first=True)
    stepper.repeat(lambda: stepper.settle("c").reason == "WaitingForCapacity")
    stepper.advance(minutes=11)

    assert stepper.settle("c").reason == "CapacityNotRestored"
    assert fleet.claim_names() == []


def test_awaited_pod_that_arrives_late_still_holds_back_the_commit(fleet, stepper):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"], wait_for_pods="kind=batch")
    fleet.pod("late", "a", labels={"kind": "batch"})
    fleet.initialize("b-claim")

    assert "a pod matching kind=batch has come to a" in stepper.settle("c").message


def test_node_that_replaced_one_candidate_is_not_new_for_another_even_after_redis_is_emptied(fleet, stepper):
    fleet.nodes("a", "b")
    stepper.start("w", candidates=["b"], wait_for_new_nodes={"selector": "karpenter.sh/nodepool"})
    stepper.start(candidates=["a"], launch=True)
    stepper.finish()
    assert stepper.settle("w").phase is Phase.WAITING

    stepper.redis.flushall()
    stepper.rebuild()
    assert stepper.settle("w").phase is Phase.WAITING


def test_machine_that_comes_back_under_its_old_name_is_its_own_replacement(fleet, stepper):
    fleet.plain("a", group="metal")
    stepper.start(candidates=["a"], terminate_first=True, wait_for_new_nodes={"selector": "group=metal"})
    stepper.repeat(lambda: stepper.settle("c").reason == "WaitingForCapacity")

    fleet.plain("a", group="metal")

    assert stepper.finish().phase is Phase.SUCCEEDED


def test_launch_waits_for_room_in_a_pool_that_has_filled_up_since_admission(fleet, stepper):
    fleet.pool(limits={"nodes": "2"})
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"], launch=True)
    stepper.step("c")
    fleet.nodes("newcomer")

    assert stepper.settle("c").message.startswith("not launching")
    stepper.advance(minutes=11)
    assert stepper.settle("c").reason == "LimitExceeded"
    assert fleet.claim_names() == ["a-claim", "newcomer-claim"]


def test_terminate_first_accepts_the_machine_that_karpenter_got_first(fleet, proxy, stepper):
    fleet.pool(limits={"nodes": "1"})
    fleet.nodes("a")
    fleet.block_drain("a")
    stepper.start(candidates=["a"], launch=True, terminate_first=True)
    fleet.nodes("theirs", launch="hold")
    fleet.unblock_drain("a")
    stepper.repeat(lambda: stepper.settle("c").message.startswith("not launching"))

    fleet.initialize("theirs-claim")

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert proxy.seen("POST .*/nodeclaims") == []
