"""A 404 for one of the kinds that hold work back."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.engine.outcomes import Retry


@pytest.mark.parametrize("plural", ["gates", "freezes", "nodebudgets"])
def test_command_is_not_admitted_until_its_guards_can_be_read(fleet, proxy, stepper, plural):
    fleet.plain("a")
    fleet.gate("person", "beforeCommit", approval={}, selector={})
    proxy.on(f"GET .*/{plural}", status=404, times=1)

    status = stepper.start(candidates=["a"], action="drain")
    assert (status.phase, "run `orchestrator install`" in status.last_error) == (Phase.PENDING, True)

    status = stepper.settle("c")
    assert (status.committed_at, status.remedy) == (None, "orchestrator approve c person")


def test_cache_that_a_404_has_emptied_does_not_pass_for_the_end_of_a_freeze(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.gate("person", "beforeLaunch", approval={})
    stepper.start(candidates=["a"], action="drain", gates=["person"])
    fleet.api.create(FREEZE, FREEZE.new({"name": "cluster"}, spec={}))
    proxy.on("GET .*/freezes", status=404)
    stepper.freeze_cache()

    assert isinstance(stepper.step("c").outcome, Retry)


def test_rollout_does_not_start_without_its_gates_and_says_why(fleet, proxy, rollout):
    fleet.plain("a", role="metal")
    fleet.gate("person", "beforeRollout", approval={}, selector={})
    proxy.on("GET .*/gates", status=404, times=5)

    assert rollout.start(selector="role=metal", action="drain") == {}
    assert "run `orchestrator install`" in rollout.status["message"]

    assert rollout.advance() == {"a": "Queued"}
    assert rollout.status["remedy"] == "orchestrator approve r person"


@pytest.mark.parametrize("cache", ["emptied", "absent"])
def test_pools_node_does_not_get_past_its_budget_while_nodeclaims_cannot_be_listed(fleet, proxy, stepper, cache):
    fleet.pool(budgets=[{"nodes": "0"}])
    fleet.nodes("a")
    proxy.on(r"GET .*/nodeclaims\?", status=404)
    stepper.freeze_cache() if cache == "emptied" else stepper.lose_cache()

    assert stepper.start(candidates=["a"], action="drain").phase is Phase.PENDING
