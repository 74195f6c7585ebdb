"""A successor must fit where its WorkloadSpread will send it. No webhook runs, so the tests mark the pods."""

import pytest

from orchestrator.kube.objects.spreads import MARK, SPREAD, Mark
from tests.support.manifests import rules
from tests.support.manifests.spreads import adaptive, spread

IN_B = rules.node_affinity("zone", "In", "b")


@pytest.mark.parametrize(
    ("born_with", "own", "in_a", "is_a_closed", "destination"),
    [
        pytest.param({}, "a", 1, False, "in-a", id="adopted, and its own place comes free"),
        pytest.param({}, "a", 2, False, "in-b", id="its subset is over its cap"),
        pytest.param(IN_B, "b", 1, False, "in-b", id="the first subset is full"),
        pytest.param(IN_B, "b", 0, False, "in-a", id="the first subset has room again"),
        pytest.param(IN_B, "b", 0, True, "in-b", id="the first subset is closed"),
    ],
)
def test_placeholder_goes_to_the_subset_that_the_successor_will_get(
    fleet, space, stepper, born_with, own, in_a, is_a_closed, destination
):
    fleet.plain("old", zone=own)
    fleet.workload("web", annotations={MARK: Mark("ws", own).text()}, pod=born_with)
    fleet.plain("anywhere", zone="z")
    for zone in "ab":
        fleet.plain(f"in-{zone}", zone=zone)
    manifest = spread(1, None, scheduleStrategy=adaptive(30))
    made = fleet.api.create(SPREAD, manifest | {"metadata": {"name": "ws", "namespace": "default"}})
    conditions = [{"type": "Schedulable", "status": str(not is_a_closed)}]
    counts = [{"name": "a", "replicas": in_a, "missingReplicas": max(0, 1 - in_a), "conditions": conditions}]
    fleet.gate("hold", "beforeCommit", approval={})
    try:
        fleet.api.set_status(SPREAD, made, {"subsetStatuses": counts})
        command = {"candidates": ["old"], "wait_for_nodes": ["anywhere"], "gates": ["hold"]}

        assert [each.destination for each in stepper.plan(**command).plan.pods] == [destination]
        stepper.start(**command)
        stepper.until(lambda _: [each["spec"].get("nodeName") for each in fleet.placeholders()] == [destination])
    finally:
        fleet.api.delete(SPREAD, made)
