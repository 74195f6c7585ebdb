"""Pools with `spec.replicas`."""

from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_deleting, labels_of, name_of
from orchestrator.sandbox.manifests import one_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY


def test_pool_is_filled_from_its_template_and_refilled_only_within_its_limit(peer, fleet):
    peer.pool(replicas=2, limits={"nodes": "2"}, requirements=[one_of("example.com/team", "blue")])
    leaving, staying = peer.await_nodes(2)
    assert labels_of(fleet.node(staying))["example.com/team"] == "blue"
    eventually(lambda: peer.api.get(NODE_POOL, "default")["status"]["resources"]["cpu"] == "8")
    # Long enough for a refill that did not count the deleting claim to come first.
    fleet.pod("slow", leaving, {STOP_DELAY: "1s"})
    claims = peer.history(NODE_CLAIM)

    fleet.remove(leaving)

    assert staying in peer.await_nodes(2)
    assert len(peer.bought()) == 3
    present = set()
    for claim, is_gone in list(claims.changes):
        (present.discard if is_gone else present.add)(name_of(claim))
        assert len(present) <= 2


def test_surplus_goes_empty_first_and_guarded_pods_last_whatever_guards_the_node(peer, fleet):
    peer.pool(replicas=3)
    with_guarded_pod, empty, busy = peer.await_nodes(3)
    fleet.annotate(NODE, empty, {DO_NOT_DISRUPT: "true"})
    fleet.pod("guarded", with_guarded_pod, {DO_NOT_DISRUPT: "true"})
    fleet.pod("one", busy)
    fleet.pod("two", busy)

    peer.change_pool(replicas=2)
    assert peer.await_nodes(2) == [with_guarded_pod, busy]

    peer.change_pool(replicas=1)
    assert peer.await_nodes(1) == [with_guarded_pod]


def test_extra_claim_is_removed_unless_replicas_were_raised_under_a_limit_first(peer, fleet):
    peer.pool(replicas=1)
    (old,) = peer.await_nodes(1)
    fleet.pod("work", old)

    unannounced = peer.claim()
    eventually(lambda: (claim := peer.api.get(NODE_CLAIM, unannounced)) is None or is_deleting(claim))
    assert peer.await_nodes(1) == [old]

    peer.change_pool(replicas=2, limits={"nodes": "1"})
    new = peer.node_of(peer.claim())
    fleet.remove(old)
    peer.change_pool(replicas=1, limits=None)

    assert peer.await_nodes(1) == [new]
    assert len(peer.bought()) == 1
