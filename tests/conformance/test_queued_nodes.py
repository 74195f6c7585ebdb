"""Karpenter leaves the nodes that wait for their turn in a rollout."""

import pytest

from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.objects.meta import is_true
from orchestrator.sdk.testing.waiting import eventually


@pytest.mark.parametrize("cause", ["emptiness", pytest.param("drift", marks=pytest.mark.conformance)])
def test_queued_node_outlasts_its_unqueued_twin_and_is_karpenters_again_after_a_cancel(peer, fleet, rollout, cause):
    if cause == "drift" and not peer.is_real:
        pytest.skip("the stand-in replaces no drifted node")
    peer.pool(budgets=[{"nodes": "100%"}])
    # Karpenter takes the oldest first.
    queued, twin = peer.nodes(2)
    rollout.start(nodes=[queued], paused=True)

    if cause == "drift":
        peer.change_pool(template={"metadata": {"labels": {"image": "new"}}})
        eventually(lambda: all(is_true(each, "Drifted") for each in fleet.api.items(NODE_CLAIM)))
    else:
        peer.change_pool(disruption={"consolidateAfter": "0s"})

    eventually(lambda: not fleet.node(twin), timeout=120)
    assert fleet.is_alive(queued) and rollout.advance() == {queued: "Queued"}

    rollout.change(cancelled=True)
    assert rollout.finish() == "Cancelled"
    eventually(lambda: not fleet.node(queued), timeout=120)
