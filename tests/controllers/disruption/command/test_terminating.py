"""After the commit."""

import pytest

from orchestrator import Phase, Refused
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.meta import uid_of
from tests.support.fleet import STOP_DELAY

pytestmark = pytest.mark.both_crds


def test_commit_is_recorded_before_any_delete_and_the_record_before_any_other_write(fleet, proxy, stepper):
    fleet.nodes("a")
    recorded = []
    proxy.on("PATCH /api/v1/nodes/a|DELETE", before=lambda _: recorded.append(fleet.record("c")["status"]))

    stepper.start(candidates=["a"])

    assert proxy.writes()[0] == f"POST {DISRUPTION.path()}"
    # The taint, the cordon, and the delete.
    assert [(status["phase"], status["nodes"][0].get("isEnding")) for status in recorded] == [
        ("Waiting", None),
        ("Terminating", None),
        ("Terminating", True),
    ]
    assert recorded[0]["nodes"][0]["nodeUid"]


def test_delete_that_fails_past_the_timeout_is_retried_and_nothing_is_rolled_back(fleet, proxy, stepper):
    fleet.nodes("a", "b")
    failing = proxy.on("DELETE .*/b-claim", status=500)
    stepper.start(candidates=["b", "a"], method="drift")
    stepper.advance(minutes=11)

    for _ in range(6):
        assert stepper.settle("c").phase is Phase.TERMINATING
    assert failing.hits == 7
    assert len(proxy.seen("DELETE .*/a-claim")) == 1
    assert stepper.metric("nodeclaims_terminated") == 1

    proxy.heal()
    status = stepper.finish()
    assert status.phase is Phase.SUCCEEDED
    assert Phase.ROLLING_BACK not in [entry.phase for entry in status.history]
    assert stepper.metric("nodeclaims_terminated", reason="drift", nodepool="default", capacity_type="on-demand") == 2


@pytest.mark.parametrize("recreated", [False, True])
def test_candidate_that_is_already_gone_counts_as_done(fleet, stepper, recreated):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"])
    fleet.remove("a")
    if recreated:
        fleet.nodes("a")
    fleet.initialize("b-claim")

    status = stepper.finish()

    assert (status.phase, status.nodes[0].message) == (Phase.SUCCEEDED, "was already gone")
    assert fleet.is_alive("a") == recreated
    assert fleet.marked() == []
    assert stepper.metric("nodeclaims_terminated") == 0


def test_namesake_that_appears_between_the_read_and_the_delete_survives(fleet, proxy, stepper):
    fleet.nodes("a")
    original = uid_of(fleet.claim("a"))
    proxy.on("DELETE", times=1, before=lambda _: (fleet.remove("a"), fleet.nodes("a")))

    stepper.start(candidates=["a"])

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.is_alive("a")
    assert uid_of(fleet.claim("a")) != original


def test_deleting_is_not_gone_and_claims_are_held_until_it_is(fleet, stepper):
    fleet.nodes("a")
    fleet.block_drain("a")

    status = stepper.start(candidates=["a"])

    assert (status.phase, status.nodes[0].state) == (Phase.TERMINATING, "Deleting")
    assert stepper.client.disrupting("a").command == "c"
    fleet.unblock_drain("a")
    assert stepper.finish().nodes[0].state == "Gone"
    assert stepper.client.disrupting("a") is None


def test_drain_that_outlasts_its_deadline_fails_as_stuck_and_replacements_stay(fleet, stepper):
    fleet.nodes("a")
    fleet.block_drain("a")
    replacement = stepper.start(candidates=["a"], launch=True).nodes[1].name
    fleet.await_stage(replacement)
    assert stepper.settle("c").phase is Phase.TERMINATING
    stepper.advance(minutes=61)

    status = stepper.settle("c")

    assert (status.phase, status.reason) == (Phase.FAILED, "StuckAfterCommit")
    assert "still has pod default/blocker-a" in status.message
    assert fleet.claim_names() == [replacement]
    assert fleet.node("a")["metadata"]["finalizers"]
    assert (fleet.marked(), stepper.claims()) == ([], {})


@pytest.mark.parametrize("how", ["cancel", "delete the record"])
def test_committed_command_can_be_cancelled_until_its_machines_end_is_ordered(fleet, stepper, how):
    fleet.nodes("a")
    fleet.pod("slow", "a", {STOP_DELAY: "1h"})
    assert stepper.start(candidates=["a"], force=True).nodes[0].evicted == ["default/slow"]

    if how == "cancel":
        stepper.client.cancel("c", timeout=0)
    else:
        fleet.api.delete(DISRUPTION, fleet.record("c"))

    status = stepper.finish()
    assert (status.phase, status.nodes[0].state) == (Phase.CANCELLED, "Restored")
    assert fleet.is_alive("a")
    assert (fleet.cordoned(), fleet.marked(), stepper.claims()) == ([], [], {})


def test_neither_cancelling_nor_deleting_the_record_undoes_the_order_to_end_a_machine(fleet, stepper):
    fleet.nodes("a")
    fleet.block_drain("a")
    stepper.start(candidates=["a"])

    with pytest.raises(Refused, match="past its commit point"):
        stepper.client.cancel("c")
    fleet.api.delete(DISRUPTION, fleet.record("c"))
    assert stepper.settle("c").phase is Phase.TERMINATING

    fleet.unblock_drain("a")
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.record("c") is None
