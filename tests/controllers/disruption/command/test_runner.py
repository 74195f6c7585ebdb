"""What the runner does for every stage: freezes, failures and the patience of an undo."""

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.kinds import NODE, STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX
from tests.controllers.disruption.test_freeze import freeze, unfreeze


def test_failure_after_the_commit_outlasts_an_error_on_the_way_to_its_end(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("db", kind=STATEFUL_SET, annotations={PREFIX + "stop-delay": "1h"})
    fleet.plain("b")
    fleet.set_ready("a", "False")
    stepper.start(candidates=["a"], action="drain")
    stepper.until(lambda status: status.nodes[0].evicted)

    def is_drained():
        return markers.marker_of(fleet.node("a"), markers.DRAINED)

    hiccup = proxy.on("PATCH /api/v1/nodes/a", status=500, times=1, applies=is_drained)
    stepper.advance(minutes=3)
    status = stepper.finish()

    assert (hiccup.hits, status.phase, status.reason) == (1, Phase.FAILED, "StuckAfterCommit")
    assert status.remedy.startswith("kubectl taint node a node.kubernetes.io/out-of-service")


def test_replacement_is_not_judged_during_a_freeze(fleet, stepper):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"], expect={"kernelVersion": "99.*"})
    freeze(fleet)
    fleet.initialize("b-claim")

    status = stepper.settle("c")

    assert (status.phase, status.nodes[1].state) == (Phase.WAITING, "Ready")
    unfreeze(fleet)
    assert stepper.finish().reason == "ExpectationNotMet"


def test_candidate_stays_tainted_while_its_pods_are_awaited_during_a_freeze(fleet, stepper):
    fleet.plain("a")
    fleet.pod("batch", "a", labels={"app": "batch"})
    assert stepper.start(candidates=["a"], action="drain", wait_for_pods="app=batch").reason == "WaitingForPods"
    freeze(fleet)
    fleet.patch(NODE, "a", {"spec": {"taints": None}})

    stepper.settle("c")

    assert markers.commands_marking({**fleet.node("a"), "metadata": {}}) == {"c"}


def test_replacement_is_removed_however_long_the_rollback_was_kept_from_it(fleet, proxy, stepper):
    fleet.nodes("a")
    fleet.gate("approve", "beforeCommit", approval={})
    stepper.start(candidates=["a"], launch=True, gates=["approve"])
    stepper.until(lambda status: status.gates[0].state == "Running")
    fleet.api.delete(DISRUPTION, fleet.record("c"))
    proxy.on("GET /api/v1/nodes/", status=503)
    for _ in range(7):
        assert stepper.settle("c").phase is Phase.ROLLING_BACK

    stepper.advance(hours=2)
    proxy.heal()
    status = stepper.finish()

    assert (status.phase, status.nodes[1].state, status.warnings) == (Phase.CANCELLED, "Removed", None)
