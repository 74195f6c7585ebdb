"""From NodeClaim to initialized Node."""

from orchestrator.controllers.disruption.providers.karpenter.api import CAPACITY_TYPE, NODE_CLAIM
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import condition, labels_of, name_of, pick
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.peer import LARGE, MEDIUM, ZONE_A, ZONE_B, ZONE_C, ZONE_D, taint

GPU = "example.com/gpu"


def none_of(key, *values):
    return {"key": key, "operator": "NotIn", "values": list(values)}


def test_node_has_the_size_and_labels_that_its_type_names(peer, fleet):
    peer.pool(types=["m-2x-arm64-linux"])

    (name,) = peer.nodes(zone=ZONE_C)

    node, claim = fleet.node(name), fleet.claim(name)
    assert node["status"]["capacity"] == {"cpu": "2", "memory": "16Gi", "pods": "32", "ephemeral-storage": "20Gi"}
    assert node["status"]["allocatable"] == node["status"]["capacity"] | {"cpu": "1900m", "memory": "16374Mi"}
    assert claim["status"]["allocatable"] == node["status"]["allocatable"]
    expected = {
        ZONE: ZONE_C,
        "kubernetes.io/arch": "arm64",
        "kubernetes.io/os": "linux",
        "kubernetes.io/hostname": name_of(claim),
        "karpenter.kwok.sh/instance-cpu": "2",
        "karpenter.sh/registered": "true",
        "karpenter.sh/initialized": "true",
    }
    assert pick(labels_of(node), *expected) == expected


def test_launch_takes_the_cheapest_offering_allowed_whatever_is_requested(peer, fleet):
    peer.pool(types=[LARGE, "m-4x-amd64-linux", MEDIUM], capacity_types=["on-demand", "spot"])

    free = peer.claim(resources={"requests": {"cpu": "12"}})
    bound = peer.claim(requirements=[none_of(ZONE, ZONE_A, ZONE_B, ZONE_C), none_of(CAPACITY_TYPE, "spot")])

    free, bound = (labels_of(fleet.node(peer.node_of(claim))) for claim in (free, bound))
    assert (free[INSTANCE_TYPE], free[CAPACITY_TYPE]) == (MEDIUM, "spot")
    assert (bound[ZONE], bound[CAPACITY_TYPE]) == (ZONE_D, "on-demand")


def test_claim_that_lists_no_type_is_not_launched(peer):
    peer.pool()
    peer.change_pool(template={"spec": {"requirements": []}})

    claim = peer.claim()

    eventually(lambda: condition(peer.api.get(NODE_CLAIM, claim), "Launched").get("reason") == "LaunchFailed")


def test_initialization_waits_for_taints_to_go_and_for_requested_resources(peer, fleet):
    peer.pool(taints=[taint("example.com/lasting")], template={"startupTaints": [taint("example.com/agent")]})
    claim = peer.claim(resources={"requests": {GPU: "2"}})
    node = peer.node_of(claim, "Registered")

    def await_reason(reason):
        eventually(lambda: condition(fleet.claim(node), "Initialized").get("reason") == reason)

    await_reason("StartupTaintsExist")
    eventually(lambda: fleet.taints(node).keys() == {"example.com/lasting", "example.com/agent"})
    assert fleet.node(node)["status"]["allocatable"][GPU] == "2"
    fleet.patch(NODE, node, {"status": {"allocatable": {GPU: "0"}}}, subresource="status")
    fleet.add_taint(node, "readiness.k8s.io/network")

    peer.untaint(node, "example.com/agent")
    await_reason("KnownEphemeralTaintsExist")

    peer.untaint(node, "readiness.k8s.io/network")
    await_reason("ResourceNotRegistered")

    fleet.patch(NODE, node, {"status": {"allocatable": {GPU: "2"}}}, subresource="status")
    fleet.await_stage(claim)


def test_drifted_condition_is_there_only_while_the_claim_does_not_fit_its_pool(peer, fleet):
    (node,) = peer.nodes()

    peer.require(INSTANCE_TYPE, LARGE)
    eventually(lambda: condition(fleet.claim(node), "Drifted").get("reason") == "RequirementsDrifted")

    peer.require(INSTANCE_TYPE, LARGE, MEDIUM)
    eventually(lambda: not condition(fleet.claim(node), "Drifted"))

    peer.change_pool(template={"metadata": {"labels": {"example.com/image": "new"}}})
    eventually(lambda: condition(fleet.claim(node), "Drifted").get("reason") == "NodePoolDrifted")
