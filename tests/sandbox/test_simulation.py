"""The other tests prove little unless the simulated Karpenter really does interfere as the real one does."""

from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import labels_of, pick
from orchestrator.kube.objects.nodes import ZONE
from orchestrator.sandbox.karpenter.api import (
    CAPACITY_TYPE,
    DISRUPTED_TAINT,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
)
from orchestrator.sandbox.karpenter.pools import PROVISION, SOLD_OUT
from orchestrator.sandbox.kubelet import Kubelet
from orchestrator.sandbox.manifests import claim_from_template, one_of
from orchestrator.sandbox.simulation import PREFIX, Simulation
from orchestrator.sdk.testing.waiting import eventually


def test_karpenter_strips_its_own_taint_and_no_other(fleet):
    fleet.nodes("a")
    fleet.add_taint("a", "example.com/other")

    fleet.add_taint("a", DISRUPTED_TAINT)

    eventually(lambda: fleet.taints("a") == {"example.com/other": None})


def test_launch_takes_what_is_not_sold_out_and_fails_when_nothing_is_left(fleet):
    fleet.pool(requirements=[one_of(ZONE, "zone-a", "zone-b"), one_of(CAPACITY_TYPE, "spot", "on-demand")])
    fleet.annotate(NODE_POOL, "default", {SOLD_OUT: "zone-a,spot"})

    fleet.nodes("a")

    assert pick(labels_of(fleet.node("a")), ZONE, CAPACITY_TYPE) == {ZONE: "zone-b", CAPACITY_TYPE: "on-demand"}

    fleet.annotate(NODE_POOL, "default", {SOLD_OUT: "zone-a,zone-b"})
    fleet.api.create(NODE_CLAIM, claim_from_template(fleet.api.get(NODE_POOL, "default")))
    eventually(lambda: fleet.claim_names() == ["a-claim"])


def test_static_pool_gives_up_an_unlaunched_claim_before_an_empty_node(fleet):
    fleet.nodes("unlaunched", launch="stall")
    fleet.nodes("empty")

    fleet.patch(NODE_POOL, "default", {"spec": {"replicas": 1}})

    eventually(lambda: fleet.claim_names() == ["empty-claim"])


def test_only_a_pool_that_asks_for_it_launches_nodes_for_pods(fleet):
    fleet.pool("preferred", weight=50)
    fleet.pool("asking")
    fleet.annotate(NODE_POOL, "asking", {PROVISION: "true"})

    fleet.pod("work", None)

    assert [labels_of(claim)[POOL_LABEL] for claim in fleet.api.items(NODE_CLAIM)] == ["asking"]


def test_pod_ends_as_its_annotations_say(fleet):
    fleet.nodes("a")
    fleet.pod("job", "a", {PREFIX + "duration": "100ms", PREFIX + "exit-code": "3", PREFIX + "output": "bye"})

    eventually(lambda: fleet.api.get(POD, "job", "default")["status"]["phase"] == "Failed")

    ending = fleet.api.get(POD, "job", "default")["status"]["containerStatuses"][0]["state"]["terminated"]
    assert (ending["exitCode"], ending["message"]) == (3, "bye")


def test_kubelet_removes_a_finished_pod_whose_deletion_was_left_half_done(fleet, request):
    fleet.nodes("a")
    fleet.pod("job", "a", {PREFIX + "duration": "100ms"})
    eventually(lambda: fleet.api.get(POD, "job", "default")["status"]["phase"] == "Succeeded")
    simulation = Simulation(fleet.api, [NODE])
    simulation.start([])
    request.addfinalizer(simulation.stop)
    eventually(lambda: simulation.objects(NODE))
    # No request leaves a pod so, only an API server that dies between its two writes.
    pod = fleet.api.get(POD, "job", "default")
    pod["metadata"] |= {"deletionTimestamp": pod["metadata"]["creationTimestamp"], "deletionGracePeriodSeconds": 0}

    Kubelet(simulation, log_port=0).run_pod(pod)

    assert fleet.api.get(POD, "job", "default") is None
