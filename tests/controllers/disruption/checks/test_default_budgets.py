"""The budget of nodes that are in no NodePool and that no NodeBudget selects."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.checks.default_budgets import allowance
from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.sandbox.providers import sites

# Keeps a command open.
HELD = {"gates": ["person"]}


@pytest.fixture
def fleet(fleet):
    fleet.restore_default_budgets()
    fleet.gate("person", "beforeLaunch", approval={})
    return fleet


@pytest.mark.parametrize(("size", "expected"), [(None, 1), (0, 1), (3, 1), (11, 1), (19, 1), (20, 2), (250, 25)])
def test_it_allows_a_tenth_and_at_least_one(size, expected):
    assert allowance(size) == expected


def test_one_command_cannot_take_all_the_nodes_and_neither_can_several(fleet, stepper):
    names = [f"n{number}" for number in range(20)]
    fleet.plain(*names)

    reason, message = stepper.refusal(candidates=names)

    assert (reason, "allows 2 of 20 nodes" in message, "NodeBudget" in message) == ("BudgetExceeded", True, True)
    assert stepper.start("one", candidates=["n0"], **HELD).phase is Phase.WAITING
    assert stepper.start("two", candidates=["n1"], action="reboot", **HELD).phase is Phase.WAITING
    assert stepper.refusal("three", candidates=["n2"], action="drain")[0] == "BudgetExceeded"
    assert stepper.start("past", candidates=["n2"], action="drain", override=["budget"]).phase is Phase.SUCCEEDED
    stepper.client.cancel("one", 0)
    stepper.finish("one")
    assert stepper.start("four", candidates=["n3"], action="drain").phase is Phase.SUCCEEDED


def test_dead_node_blocks_nothing_and_its_repair_does_not_wait(fleet, stepper):
    fleet.plain("a", "b", "dead")
    fleet.set_ready("dead", "False")

    assert stepper.start("open", candidates=["a"], **HELD).phase is Phase.WAITING
    assert stepper.start("repair", candidates=["dead"], **HELD).phase is Phase.WAITING
    stepper.client.cancel("open", 0)
    stepper.finish("open")
    assert stepper.start(candidates=["b"], action="drain").phase is Phase.SUCCEEDED


def test_any_node_budget_replaces_it_for_the_nodes_that_it_selects(fleet, stepper):
    fleet.plain("a", "b", rack="r1")
    fleet.plain("c", "d")
    spec = {"selector": {"matchLabels": {"rack": "r1"}}, "nodes": 2}
    fleet.api.create(NODE_BUDGET, NODE_BUDGET.new({"name": "rack"}, spec=spec))

    assert stepper.start(candidates=["a", "b", "c"], **HELD).phase is Phase.WAITING
    assert "allows 1 of 2 nodes" in stepper.refusal(candidates=["d"])[1]


def test_each_group_has_its_own_which_drains_count_under_and_an_outage_does_not_stop_them(
    plane, fleet, stepper, monkeypatch
):
    with sites.running(plane, "webhook") as site:
        for variable, value in site.env.items():
            monkeypatch.setenv(variable, value)
        web, db = site.add_group("web", 2), site.add_group("db", 2)
        fleet.plain("plain")
        drain = {"action": "drain", **HELD}

        assert stepper.start("web", candidates=web[:1], provider="webhook", launch=True, **HELD).phase is Phase.WAITING
        assert "of group web allows 1 node" in stepper.refusal("same", candidates=web[1:], **drain)[1]
        assert stepper.start("db", candidates=db[:1], **drain).phase is Phase.WAITING
        assert stepper.start("rest", candidates=["plain"], **drain).phase is Phase.WAITING

        monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN", "mistaken")
        assert "webhook fails to tell" in stepper.refusal("unsure", candidates=db[1:], **drain)[1]
        for name in ("web", "db"):
            stepper.client.cancel(name, 0)
            stepper.finish(name)
        assert stepper.start("alone", candidates=db[1:], action="drain").phase is Phase.SUCCEEDED


def test_rollout_waits_for_it_until_a_drained_node_is_back_and_says_so(fleet, stepper, rollout):
    fleet.plain("a", "b", role="metal")

    assert rollout.start(selector="role=metal", action="drain", maxParallel=2) == {"a": "Drained", "b": "Queued"}
    assert "the default budget" in rollout.status["nodes"][1]["message"]
    assert "b is waiting: the default budget" in rollout.status["message"]

    stepper.start("release", candidates=["a"], action="release")
    rollout.until(lambda _: rollout.stages == {"a": "Done", "b": "Drained"})
    assert fleet.cordoned() == ["b"]
