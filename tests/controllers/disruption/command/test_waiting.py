"""From admission to the commit."""

import json

import pytest

from orchestrator import Claim, Phase
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.engine.outcomes import Poll, Retry
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.sandbox.karpenter.removal import QUEUED
from orchestrator.sdk.testing.waiting import eventually

pytestmark = pytest.mark.both_crds

STARTUP = "disruption_replacement_nodeclaim_initialized_seconds"


@pytest.fixture
def waiting(fleet, stepper, clock):
    """Command `c` retires `a` once `b`, which is registered but not initialized, is ready."""
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    clock.stop()
    return stepper.start(candidates=["a"], replacements=["b-claim"])


def test_candidate_is_tainted_and_guarded_but_not_deleted_while_its_replacement_starts(fleet, waiting):
    assert waiting.phase is Phase.WAITING
    assert waiting.message == "replacement b-claim is not Initialized"
    assert fleet.is_alive("a")
    assert fleet.taints("a") == {TAINT: "c"}
    for guarded in (fleet.node("a"), fleet.node("b"), fleet.claim("b")):
        assert annotations_of(guarded)[DO_NOT_DISRUPT] == "true"


def test_waiting_backs_off_from_one_to_ten_seconds_and_keeps_its_claims(fleet, stepper, waiting):
    stepper.work_queue.wake(["c"])

    results = [stepper.step("c") for _ in range(6)]

    assert all(isinstance(result.outcome, Poll) for result in results)
    assert [result.message.countdown for result in results] == [1, 2, 4, 8, 10, 10]
    for name in ("a", "a-claim", fleet.node("a")["spec"]["providerID"]):
        assert stepper.client.disrupting(name) == Claim(command="c", role="candidate")
    assert stepper.client.disrupting("b") == Claim(command="c", role="replacement")


def test_no_countdown_runs_past_the_deadline(fleet, stepper, waiting):
    for _ in range(5):
        stepper.step("c")
    stepper.advance(seconds=591)

    assert 0 < stepper.step("c").message.countdown < 10


def test_replacement_that_is_not_visible_yet_is_waited_for(fleet, stepper, clock):
    fleet.nodes("a")
    clock.stop()
    stepper.client.submit(id="c", candidates=["a"], replacements=["b-claim"])
    stepper.step("c")

    assert stepper.settle("c").message == "replacement b-claim is not visible yet"

    fleet.nodes("b")
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_command_fails_and_lets_go_when_nothing_is_ready_after_eleven_minutes(fleet, stepper, waiting):
    stepper.advance(minutes=11)

    status = stepper.settle("c")

    assert (status.phase, status.reason) == (Phase.FAILED, "Timeout")
    assert Phase.SUCCEEDED not in [entry.phase for entry in status.history]
    assert fleet.is_alive("a")
    assert fleet.marked() == []
    assert stepper.claims() == {}
    assert fleet.events(fleet.record("c")) == ["DisruptionFailed"]
    assert stepper.metric("disruption_replacement_nodeclaim_failures", method="manual") == 1
    assert stepper.metric("disruption_commands") == stepper.metric("disruption_commands", phase="Failed") == 1


def test_candidate_is_deleted_once_its_replacement_initializes_and_events_tell_the_story(fleet, stepper, waiting):
    node, claim, replacement = fleet.node("a"), fleet.claim("a"), fleet.claim("b")
    assert fleet.events(replacement) == ["DisruptionLaunching", "DisruptionWaitingReadiness"]
    assert fleet.events(node) == fleet.events(claim) == []

    fleet.initialize("b-claim")

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (fleet.node("a"), fleet.claim("a")) == (None, None)
    assert fleet.events(node) == fleet.events(claim) == ["DisruptionTerminating"]
    assert fleet.events(replacement) == ["DisruptionLaunching", "DisruptionWaitingReadiness"]
    assert (fleet.marked(), stepper.claims()) == ([], {})


def test_nothing_is_deleted_until_every_replacement_is_ready(fleet, stepper):
    fleet.nodes("a", "ready")
    fleet.nodes("slow", launch="hold")

    status = stepper.start(candidates=["a"], replacements=["ready-claim", "slow-claim"])

    assert [node.name for node in status.nodes if node.startup_seconds is not None] == ["ready-claim"]
    assert stepper.settle("c").phase is Phase.WAITING
    assert fleet.is_alive("a")
    assert stepper.metric(STARTUP, "_bucket") == 1

    fleet.initialize("slow-claim")
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert stepper.metric(STARTUP, "_bucket") == 2


def test_command_without_replacements_deletes_without_any_wait(fleet, stepper):
    fleet.nodes("a")
    node, claim = fleet.node("a"), fleet.claim("a")

    status = stepper.start(candidates=["a"])

    assert status.nodes[0].deleted_at
    assert not fleet.is_alive("a")
    assert fleet.events(node) == fleet.events(claim) == ["DisruptionTerminating"]


def test_replacement_still_missing_after_the_grace_rolls_back_at_once(fleet, stepper):
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"], replacements=["never-claim"])
    stepper.step("c")
    stepper.advance(seconds=6)

    status = stepper.settle("c")

    assert (status.phase, status.reason) == (Phase.FAILED, "ReplacementLost")
    assert fleet.is_alive("a")


def test_replacement_that_is_being_deleted_rolls_back_at_once(fleet, stepper, waiting):
    fleet.block_drain("b")
    fleet.api.delete(NODE_CLAIM, fleet.claim("b"))

    status = stepper.settle("c")

    assert (status.phase, status.message) == (Phase.FAILED, "replacement b-claim is being deleted; rolled back")


def test_server_error_on_reading_a_replacement_is_only_retried(fleet, proxy, stepper, waiting):
    stepper.lose_cache()
    stepper.advance(seconds=6)
    proxy.on("GET .*/nodeclaims/b-claim", status=500)

    assert isinstance(stepper.step("c").outcome, Retry)
    status = stepper.client.get("c")
    assert status.phase is Phase.WAITING
    assert "answered 500" in status.last_error

    proxy.heal()
    assert stepper.settle("c").last_error is None


def test_errors_that_outlast_the_timeout_end_in_a_rollback(fleet, proxy, stepper, waiting):
    stepper.lose_cache()
    stepper.advance(minutes=11)
    proxy.on("GET .*/nodeclaims/b-claim", status=403)

    phases = [stepper.settle("c").phase for _ in range(5)]

    assert phases == [Phase.WAITING] * 4 + [Phase.ROLLING_BACK]
    assert fleet.taints("a") == {}


def test_throttling_becomes_a_countdown(proxy, stepper, waiting):
    stepper.lose_cache()
    throttle = proxy.on("GET .*/nodeclaims/b-claim", status=429, retry_after=7)

    assert stepper.step("c").message.countdown == 7
    assert throttle.hits == 1


def test_late_worker_does_not_discard_a_ready_command(fleet, stepper, waiting):
    fleet.initialize("b-claim")
    stepper.advance(seconds=601)

    assert stepper.finish().phase is Phase.SUCCEEDED


@pytest.mark.parametrize("death", ["deleted", "not ready", "recreated"])
def test_replacement_that_dies_after_being_ready_does_not_count(fleet, stepper, death):
    fleet.nodes("a", "early")
    fleet.nodes("slow", launch="hold")
    assert stepper.start(candidates=["a"], replacements=["early-claim", "slow-claim"]).nodes[1].state == "Ready"
    stepper.advance(seconds=6)

    if death == "not ready":
        fleet.set_ready("early", "False")
    else:
        fleet.remove("early")
    if death == "recreated":
        fleet.nodes("early")
    fleet.initialize("slow-claim")

    assert stepper.settle("c").phase is (Phase.WAITING if death == "not ready" else Phase.FAILED)
    assert fleet.is_alive("a")


def test_taint_that_someone_removes_is_put_back(fleet, stepper, waiting):
    fleet.patch(NODE, "a", {"spec": {"taints": None}})

    stepper.settle("c")

    assert fleet.taints("a") == {TAINT: "c"}


def test_command_backs_out_if_karpenter_got_to_the_candidate_just_before_our_guard(fleet, proxy, stepper):
    fleet.nodes("a")

    def karpenter_begins(_):
        fleet.annotate(NODE, "a", {QUEUED: "true"})
        eventually(lambda: fleet.taints("a"))

    proxy.on("PATCH /api/v1/nodes/a", times=1, before=karpenter_begins)

    status = stepper.start(candidates=["a"], launch=True)

    assert (status.phase, status.reason) == (Phase.FAILED, "CandidateBusy")
    assert fleet.taints("a") == {"karpenter.sh/disrupted": None}
    assert proxy.seen("POST .*/nodeclaims") == []


def test_cache_that_still_shows_a_dead_replacement_as_ready_does_not_lead_to_a_commit(fleet, stepper, waiting):
    fleet.initialize("b-claim")
    stepper.freeze_cache()
    fleet.set_ready("b", "False")

    assert stepper.settle("c").message == "replacement b-claim has no Ready Node"
    assert fleet.is_alive("a")


def test_cache_that_has_not_seen_a_replacement_initialize_does_not_time_it_out(fleet, stepper, waiting):
    stepper.advance(minutes=11)
    stepper.freeze_cache()
    fleet.initialize("b-claim")

    assert stepper.settle("c").committed_at


def test_worker_that_stalls_past_its_lease_does_not_commit_on_what_it_saw_before(fleet, proxy, stepper, waiting):
    fleet.initialize("b-claim")

    def stall(_):
        entry = json.loads(stepper.redis.hget(stepper.work_queue.entries_key, "c"))
        stepper.redis.hset(stepper.work_queue.entries_key, "c", json.dumps(entry | {"expires": 0}))
        fleet.set_ready("b", "False")

    last_read = proxy.on("GET .*/nodepools/", times=1, after=stall)

    assert isinstance(stepper.step("c").outcome, Retry)
    assert (last_read.hits, stepper.settle("c").phase) == (1, Phase.WAITING)


@pytest.mark.parametrize("hiccup", [429, 500])
def test_first_hiccup_after_an_outage_does_not_discard_a_ready_command(fleet, proxy, stepper, waiting, hiccup):
    stepper.lose_cache()
    fleet.initialize("b-claim")
    stepper.advance(minutes=11)
    proxy.on("GET", status=503, times=5)
    proxy.on("GET .*/b-claim", status=hiccup, times=1)

    assert stepper.finish().phase is Phase.SUCCEEDED


@pytest.mark.parametrize("path", ["disruptions", "nodeclaims"])
def test_404_from_a_gateway_is_not_taken_for_a_deletion(fleet, proxy, stepper, waiting, path):
    stepper.lose_cache()
    stepper.advance(seconds=6)
    proxy.on(f"GET .*/{path}/", status=404)

    assert isinstance(stepper.step("c").outcome, Retry)
    assert stepper.client.get("c").phase is Phase.WAITING
