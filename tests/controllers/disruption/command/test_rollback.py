"""Undoing a command, and sweeping up after one."""

import pytest

from orchestrator import Phase, UnknownCommand
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.engine.outcomes import Retry
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, is_deleting, pick
from orchestrator.sdk.testing.passes import lapse_lease
from orchestrator.sdk.testing.waiting import eventually

pytestmark = pytest.mark.both_crds


@pytest.mark.parametrize("fault", [409, 500])
def test_rollback_is_retried_with_claims_held_and_leaves_what_is_not_ours(fleet, proxy, stepper, fault):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold", annotations={DO_NOT_DISRUPT: "true"})
    stepper.start(candidates=["a"], replacements=["b-claim"])
    fleet.add_taint("a", "example.com/theirs", "yes")
    fleet.patch(NODE, "a", {"spec": {"unschedulable": True}})
    stepper.advance(minutes=11)
    proxy.on("PATCH /api/v1/nodes/a", status=fault)

    for _ in range(3):
        assert stepper.settle("c").phase is Phase.ROLLING_BACK
        assert stepper.client.disrupting("a").command == "c"
    proxy.heal()

    assert stepper.finish().phase is Phase.FAILED
    assert fleet.taints("a").keys() - {"node.kubernetes.io/unschedulable"} == {"example.com/theirs"}
    assert fleet.node("a")["spec"]["unschedulable"]
    assert fleet.marked() == ["b", "b-claim"]
    assert markers.MARKER not in annotations_of(fleet.node("b"))
    assert stepper.claims() == {}


def test_failure_deletes_our_empty_replacements_and_only_unguards_the_others(fleet, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a1", "a2")
    fleet.nodes("theirs", launch="hold")
    status = stepper.start(candidates=["a1", "a2"], replacements=["theirs-claim"], launch=True)
    empty, occupied = (node.name for node in status.nodes if node.replaces)
    fleet.await_stage(occupied, "Registered")
    fleet.pod("squatter", fleet.api.get(NODE_CLAIM, occupied)["status"]["nodeName"])
    stepper.advance(minutes=11)

    status = stepper.finish()

    assert {node.name: node.state for node in status.nodes} == {
        "a1": "Restored",
        "a2": "Restored",
        "theirs-claim": "Kept",
        empty: "Removed",
        occupied: "Kept",
    }
    assert fleet.claim_names() == ["a1-claim", "a2-claim", occupied, "theirs-claim"]
    eventually(lambda: fleet.marked() == [])


def test_launch_that_finds_no_capacity_is_rolled_back_once_each_choice_was_tried(fleet, proxy, stepper):
    fleet.pool(launch="fail")
    fleet.nodes("a")
    stepper.start(candidates=["a"], launch=True)
    stepper.repeat(lambda: stepper.settle("c").nodes[-1].attempt == 3 and fleet.claim_names() == ["a-claim"])
    stepper.advance(seconds=6)

    status = stepper.settle("c")
    assert status.reason == "ReplacementLost"
    assert [each.message for each in status.nodes[1:4]] == [
        "did not start as medium on-demand in zone-a",
        "did not start as any type on-demand in zone-a",
        "did not start as any type in zone-a",
    ]
    assert len(proxy.seen("POST .*/nodeclaims")) == 4
    assert fleet.is_alive("a")


def test_replacement_that_the_server_rejects_rolls_back_without_waiting(fleet, proxy, stepper):
    fleet.nodes("a")
    proxy.on("POST .*/nodeclaims", status=422)

    status = stepper.start(candidates=["a"], launch=True)

    assert (status.phase, status.reason) == (Phase.FAILED, "CannotLaunch")
    assert fleet.marked() == []


@pytest.mark.parametrize("how", ["cancel", "delete the record", "force the record away"])
def test_waiting_command_can_be_cancelled(fleet, stepper, how):
    fleet.pool(launch="stall")
    fleet.nodes("a")
    stepper.start(candidates=["a"], launch=True)

    if how == "cancel":
        stepper.client.cancel("c", timeout=0)
    else:
        fleet.api.delete(DISRUPTION, fleet.record("c"))
    if how == "force the record away":
        fleet.patch(DISRUPTION, "c", {"metadata": {"finalizers": None}})

    assert stepper.settle("c").phase is Phase.CANCELLED
    assert (fleet.claim_names(), fleet.marked(), stepper.claims()) == (["a-claim"], [], {})
    assert (fleet.record("c") is not None) == (how == "cancel")


def test_cancel_that_arrives_during_the_last_look_still_wins(fleet, proxy, stepper):
    fleet.nodes("a")
    proxy.on("PATCH /api/v1/nodes/a", times=1, after=lambda _: stepper.client.cancel("c", timeout=0))

    assert stepper.start(candidates=["a"]).phase is Phase.CANCELLED
    assert fleet.is_alive("a")


def test_stalled_worker_cannot_commit_after_another_has_rolled_back(fleet, proxy, stepper):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"])
    fleet.initialize("b-claim")

    def another_worker_takes_over(_):
        lapse_lease(stepper.work_queue, "c")
        stepper.work_queue.sweep()
        stepper.client.cancel("c", timeout=0)
        stepper.settle("c")

    proxy.on("PATCH .*/disruptions/c/status", times=1, before=another_worker_takes_over)

    stalled = stepper.step("c")

    assert isinstance(stalled.outcome, Retry)
    assert stalled.message is None
    assert fleet.record("c")["status"]["phase"] == stepper.settle("c").phase == "Cancelled"
    assert fleet.is_alive("a")


def cancel_on_another_worker(stepper):
    lapse_lease(stepper.work_queue, "c")
    stepper.work_queue.sweep()
    stepper.client.cancel("c", timeout=0)
    assert stepper.settle("c").phase is Phase.CANCELLED


@pytest.mark.parametrize("created", ["nodeclaims", "disruptions"])
def test_what_a_stalled_worker_creates_after_a_cancel_revives_nothing(fleet, proxy, stepper, created):
    fleet.nodes("a")

    late = proxy.on(f"POST .*/{created}$", times=1, before=lambda _: cancel_on_another_worker(stepper))
    stepper.start(candidates=["a"], launch=True)

    assert stepper.settle("c").phase is Phase.CANCELLED
    assert stepper.settle("c").phase is Phase.CANCELLED
    assert late.hits == 1
    assert fleet.record("c")["status"]["phase"] == "Cancelled"
    assert fleet.claim_names() == ["a-claim"]
    assert fleet.is_alive("a")


def test_machine_that_is_created_after_a_cancel_and_gets_a_pod_is_named_with_its_workload(fleet, proxy, stepper):
    fleet.nodes("a")

    def a_pod_lands(_):
        (late,) = set(fleet.claim_names()) - {"a-claim"}
        fleet.pod("landed", eventually(lambda: fleet.api.get(NODE_CLAIM, late).get("status", {}).get("nodeName")))

    proxy.on("POST .*/nodeclaims$", times=1, before=lambda _: cancel_on_another_worker(stepper), after=a_pod_lands)
    stepper.start(candidates=["a"], launch=True)

    stepper.settle("c")
    status = stepper.settle("c")

    (extra,) = status.with_role("replacement")
    assert (status.phase, extra.state, extra.needed_by) == (Phase.CANCELLED, "Kept", ["Pod default/landed"])
    assert status.message.endswith(f"The extra machine {extra.node} stays for Pod default/landed")
    assert fleet.record("c")["status"]["message"] == status.message
    assert extra.name in fleet.claim_names() and fleet.marked() == []


def test_forged_marker_is_swept_and_deletes_nothing(fleet, stepper):
    fleet.nodes("a", "innocent")
    stepper.start(candidates=["a"], launch=True)
    stepper.finish()
    fleet.annotate(
        NODE_CLAIM, "innocent-claim", markers.guard_annotations(annotations_of(fleet.claim("innocent")), "c")
    )
    fleet.add_taint("innocent", markers.TAINT, "c")

    stepper.settle("c")

    assert fleet.is_alive("innocent")
    assert fleet.marked() == []


def test_guard_goes_back_to_the_value_it_displaced(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a", annotations={DO_NOT_DISRUPT: "false"})
    stepper.start(candidates=["a"], launch=True)
    assert annotations_of(fleet.node("a"))[DO_NOT_DISRUPT] == "true"

    stepper.client.cancel("c", timeout=0)
    stepper.finish()

    assert pick(annotations_of(fleet.node("a")), DO_NOT_DISRUPT, markers.MARKER) == {DO_NOT_DISRUPT: "false"}


def test_finished_command_is_kept_for_seven_days_and_then_leaves_nothing(fleet, stepper):
    fleet.nodes("a")
    stepper.start(candidates=["a"])
    stepper.finish()

    stepper.advance(days=6, hours=23)
    assert stepper.settle("c").phase is Phase.SUCCEEDED
    assert not is_deleting(fleet.record("c"))

    stepper.advance(hours=2)
    with pytest.raises(UnknownCommand):
        stepper.settle("c")
    assert fleet.record("c") is None
    for key in stepper.due():
        stepper.rest(key)
    lasting = {key.split(":", 2)[2] for key in stepper.redis.keys("orchestrator:*") if stepper.redis.ttl(key) < 0}
    assert {key for key in lasting if ":cache" not in key} == {"metrics", "feed", "disruption:state"}


def test_late_delete_spares_a_replacement_that_another_worker_has_decided_to_keep(fleet, proxy, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    claim = stepper.start(candidates=["a"], launch=True).nodes[1].name
    fleet.await_stage(claim, "Registered")
    stepper.client.cancel("c", timeout=0)

    def overtake(_):
        fleet.pod("landed", fleet.api.get(NODE_CLAIM, claim)["status"]["nodeName"])
        lapse_lease(stepper.work_queue, "c")
        stepper.work_queue.sweep()
        assert stepper.settle("c").nodes[1].state == "Kept"

    stalled = proxy.on("^DELETE .*/nodeclaims/", times=1, before=overtake)
    stepper.finish()

    assert stalled.hits == 1
    assert fleet.claim_names() == sorted(["a-claim", claim])
