"""A commit tallies its node budgets from the cache, and only from one that is shown to be current."""

import pytest

from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.objects.kinds import NODE

LISTING = r"GET .*/(nodes|nodeclaims)(\?|$)"


@pytest.fixture(params=["NodePool", "NodeBudget"])
def waiting(request, fleet, stepper):
    """A command for `a` that is about to commit, under a budget of one of the nodes `a`, `b` and `c`."""
    if request.param == "NodePool":
        fleet.pool(budgets=[{"nodes": "1"}])
        fleet.nodes("a", "b", "c")
    else:
        fleet.plain("a", "b", "c", rack="r1")
        spec = {"selector": {"matchLabels": {"rack": "r1"}}, "nodes": "1"}
        fleet.api.create(NODE_BUDGET, NODE_BUDGET.new({"name": "rack"}, spec=spec))
    assert stepper.start(candidates=["a"], wait_for_nodes=["new"]).phase == "Waiting"
    fleet.plain("new")
    stepper.sync()


def test_commit_lists_no_nodes(stepper, proxy, waiting):
    proxy.requests.clear()

    assert stepper.settle("c").committed_at
    assert proxy.seen(LISTING) == []


def test_node_that_has_failed_holds_the_commit_back_without_a_listing(fleet, stepper, proxy, waiting):
    fleet.set_ready("b", "False")
    proxy.requests.clear()

    assert "1 NotReady" in stepper.settle("c").message
    assert proxy.seen(LISTING) == []


def test_node_that_has_failed_holds_the_commit_back_though_the_cache_has_not_seen_that(fleet, stepper, waiting):
    stepper.freeze_cache(only=NODE)
    fleet.set_ready("b", "False")

    status = stepper.until(lambda status: "NotReady" in status.message or status.committed_at)

    assert not status.committed_at


def test_slow_passes_and_a_stuck_cache_do_not_keep_a_command_from_committing(stepper, proxy, waiting):
    stepper.freeze_cache(only=NODE)
    proxy.on("GET .*/freezes", before=lambda _: stepper.advance(seconds=3))

    assert stepper.until(lambda status: status.committed_at)
    assert len(proxy.seen("PATCH /api/v1/nodes/a")) <= 5


def test_machine_that_is_being_deleted_is_charged_to_the_budget(fleet, stepper):
    fleet.pool(budgets=[{"nodes": "1"}])
    fleet.nodes("a", "b")
    fleet.block_drain("b")
    fleet.api.delete(NODE_CLAIM, fleet.claim("b"))

    reason, message = stepper.refusal(candidates=["a"])

    assert reason == "BudgetExceeded" and "1 of its 2 nodes" in message
