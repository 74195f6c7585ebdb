"""Nodes that Karpenter launches for pods."""

from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, POOL_LABEL
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, POD
from orchestrator.kube.objects.meta import condition, labels_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE, taints_of
from orchestrator.sandbox import manifests
from orchestrator.sandbox.manifests import one_of
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.peer import LARGE, MEDIUM, SMALL, ZONE_C, taint


def pending(fleet, name, cpu, **spec):
    fleet.pod(name, None, requests={"cpu": cpu}, wait=False, **spec)


def node_of(fleet, pod):
    return fleet.node(eventually(lambda: fleet.api.get(POD, pod, "default")["spec"].get("nodeName")))


def test_pending_pod_gets_the_cheapest_node_that_suits_it_and_a_hopeless_one_gets_none(peer, fleet):
    peer.pool("tainted", types=[MEDIUM], taints=[taint("example.com/other")], weight=50)
    peer.pool(types=[LARGE, MEDIUM, SMALL], requirements=[one_of("example.com/team", "red", "blue")])
    daemon = manifests.deployment("daemon", 1) | {"kind": DAEMON_SET.name}
    del daemon["spec"]["replicas"]
    fleet.api.create(DAEMON_SET, daemon)
    required = {"nodeSelectorTerms": [{"matchExpressions": [one_of(ZONE, ZONE_C)]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}

    pending(fleet, "too-large", "20")
    pending(fleet, "unlicensed", "1", nodeSelector={"licence": "held"})
    # It would fit the smallest type but for the daemon's 250m.
    pending(fleet, "work", "1800m", nodeSelector={"example.com/team": "blue"}, affinity=affinity)

    labels = labels_of(node_of(fleet, "work"))
    assert (labels[POOL_LABEL], labels[INSTANCE_TYPE], labels[ZONE]) == ("default", MEDIUM, ZONE_C)
    assert len(peer.bought()) == 1


def test_deleting_nodes_pods_get_a_new_one_unless_held_indefinitely_and_a_soft_taint_is_no_room(peer, fleet):
    leaving, reluctant, full = peer.nodes(3)
    soft = taint("example.com/soft", "PreferNoSchedule")
    fleet.patch(NODE, reluctant, {"spec": {"taints": [*taints_of(fleet.node(reluctant)), soft]}})
    fleet.pod("filler", full, requests={"cpu": "3"})
    fleet.pod("guarded", leaving, {DO_NOT_DISRUPT: "true"}, requests={"cpu": "1"})
    fleet.pod("held", leaving, requests={"cpu": "1"}, labels={"app": "held"})
    fleet.pdb("held", maxUnavailable=0)
    fleet.pod("waiting", leaving, requests={"cpu": "1500m"}, labels={"app": "waiting"})
    fleet.pdb("waiting", minAvailable=1)

    fleet.api.delete(NODE_CLAIM, fleet.claim(leaving))

    (claim,) = eventually(peer.bought)
    assert claim["spec"]["resources"]["requests"] == {"cpu": "1500m", "pods": "1"}


def test_node_that_is_still_starting_counts_as_room_and_limits_hold(peer, fleet):
    peer.pool(
        types=[SMALL, MEDIUM, LARGE], limits={"cpu": "10"}, template={"startupTaints": [taint("example.com/agent")]}
    )
    starting = peer.node_of(peer.claim(requirements=[one_of(INSTANCE_TYPE, MEDIUM)]), "Registered")
    eventually(lambda: condition(fleet.claim(starting), "Initialized").get("reason") == "StartupTaintsExist")

    pending(fleet, "over-the-limit", "12")
    pending(fleet, "fits-the-starting-one", "3")
    pending(fleet, "needs-another", "1500m")

    (claim,) = eventually(peer.bought)
    assert claim["spec"]["resources"]["requests"] == {"cpu": "1500m", "pods": "1"}
