"""Budgets for nodes that are in no NodePool."""

from pathlib import Path

import pytest
import yaml

from orchestrator import Phase
from orchestrator.controllers.disruption.checks.node_budgets import NODE_BUDGET
from orchestrator.kube.client.errors import KubeError

RACK = {"selector": {"matchLabels": {"rack": "r1"}}}
EXAMPLE = Path(__file__).parents[4] / "examples/node_budget.yaml"


def budget(fleet, name="rack", **spec):
    fleet.api.create(NODE_BUDGET, NODE_BUDGET.new({"name": name}, spec=spec))


def test_budget_counts_drained_nodes_and_open_commands_of_the_nodes_that_it_selects(fleet, stepper):
    fleet.plain("a", "b", "c", "d", rack="r1")
    fleet.plain("elsewhere")
    fleet.nodes("pooled", labels={"rack": "r1"})
    budget(fleet, nodes="50%", **RACK)
    assert stepper.start("drained", candidates=["a"], action="drain").phase is Phase.SUCCEEDED
    assert stepper.start("open", candidates=["b"], waitForNodes=["later"]).phase is Phase.WAITING

    reason, message = stepper.refusal(candidates=["c"], action="drain")

    assert reason == "BudgetExceeded"
    assert "NodeBudget rack allows 2 of its 4 nodes" in message
    for name in ("elsewhere", "pooled"):
        assert stepper.start(name, candidates=[name], action="drain").phase is Phase.SUCCEEDED
    assert stepper.start("past", candidates=["c"], action="drain", override=["budget"]).phase is Phase.SUCCEEDED


def test_budget_with_reasons_holds_only_those_and_one_that_cannot_be_read_allows_nothing(fleet, stepper):
    fleet.plain("a", "b", rack="r1")
    budget(fleet, nodes=0, reasons=["Drifted"])
    assert stepper.refusal("drift", candidates=["a"], method="drift")[0] == "BudgetExceeded"
    assert stepper.start(candidates=["a"], action="drain").phase is Phase.SUCCEEDED

    budget(fleet, "broken", nodes="many", **RACK)

    assert "NodeBudget broken allows 0" in stepper.refusal(candidates=["b"])[1]


def test_misspelt_field_is_refused_by_the_api_server(fleet):
    manifest = NODE_BUDGET.new({"name": "rack"}, spec={"nodes": 1, "selektor": {}})

    with pytest.raises(KubeError, match="selektor"):
        fleet.api.request("POST", NODE_BUDGET.path(), manifest, {"fieldValidation": "Strict"})


def test_example_lets_one_node_of_a_small_rack_go_at_a_time(fleet, stepper):
    fleet.plain("a", "b", rack="r1")
    fleet.api.create(NODE_BUDGET, yaml.safe_load(EXAMPLE.read_bytes()))

    assert stepper.start("first", candidates=["a"], action="drain").phase is Phase.SUCCEEDED
    assert "NodeBudget rack-r1 allows 1 of its 2 nodes" in stepper.refusal(candidates=["b"], action="drain")[1]
