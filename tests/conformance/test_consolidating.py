"""Which empty nodes Karpenter removes by itself."""

from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually


def test_empty_node_goes_unless_it_or_a_pod_is_guarded_or_its_budget_is_zero(peer, fleet):
    peer.pool("closed", consolidate_after="0s", budgets=[{"nodes": "0", "reasons": ["Empty"]}])
    (budgeted,) = peer.nodes(pool="closed")
    guarded, with_guarded_pod, busy, with_own_pod, claim_guarded = peer.nodes(5)
    fleet.annotate(NODE, guarded, {DO_NOT_DISRUPT: "true"})
    peer.node_owned_pod("guard", with_guarded_pod, {DO_NOT_DISRUPT: "true"})
    fleet.pod("work", busy)
    peer.node_owned_pod("static", with_own_pod)
    fleet.annotate(NODE_CLAIM, name_of(fleet.claim(claim_guarded)), {DO_NOT_DISRUPT: "true"})

    peer.change_pool(disruption={"consolidateAfter": "0s"})

    eventually(lambda: not fleet.node(with_own_pod) and not fleet.node(claim_guarded), timeout=120)
    assert all(map(fleet.is_alive, [budgeted, guarded, with_guarded_pod, busy]))
