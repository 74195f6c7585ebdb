"""What the watcher's cache spares a command, and which changes wake it."""

import pytest

from orchestrator.api.disruption.status import Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of

pytestmark = pytest.mark.both_crds


def test_waiting_costs_no_request_and_each_command_is_woken_by_its_own_replacement(fleet, proxy, stepper):
    fleet.nodes("a", "b")
    fleet.nodes("new-a", "new-b", launch="hold")
    stepper.start("first", candidates=["a"], replacements=["new-a-claim"])
    stepper.start("second", candidates=["b"], replacements=["new-b-claim"])

    def looks_ask_nothing():
        proxy.requests.clear()
        assert [stepper.settle(each).phase for each in ("first", "second")] == [Phase.WAITING] * 2
        return not proxy.requests

    stepper.repeat(looks_ask_nothing)
    stepper.forget_due()

    fleet.initialize("new-b-claim")

    assert stepper.due() == ["second"]
    assert stepper.finish("second").phase is Phase.SUCCEEDED
    assert stepper.settle("first").phase is Phase.WAITING and fleet.is_alive("a")
    fleet.initialize("new-a-claim")
    assert stepper.finish("first").phase is Phase.SUCCEEDED


def test_markers_of_a_command_that_does_not_exist_are_swept_and_those_of_a_live_one_stay(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a", "before", "after")
    fleet.add_taint("before", markers.TAINT, "Not_An.Id")
    live = stepper.start(candidates=["a"], launch=True)
    for kind, obj in ((NODE, fleet.node("after")), (NODE_CLAIM, fleet.claim("after"))):
        fleet.annotate(kind, name_of(obj), markers.guard_annotations(obj, "ghost"))

    def is_swept():
        for key in stepper.due():
            stepper.rest(key)
        return fleet.marked() == ["a", live.nodes[1].name]

    stepper.repeat(is_swept)
    assert fleet.taints("a") == {markers.TAINT: "c"}
    assert fleet.is_alive("before") and fleet.is_alive("after")
