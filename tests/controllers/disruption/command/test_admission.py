"""Which commands get in, and by which ways."""

import pytest

from orchestrator import Phase, Refused, Unavailable
from orchestrator.controllers.disruption import intake
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.engine import store
from orchestrator.engine.outcomes import Next, Retry
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sandbox.karpenter.removal import QUEUED
from orchestrator.sdk.testing.waiting import eventually


@pytest.fixture
def refusal(stepper):
    return stepper.refusal


def test_machine_named_in_three_ways_is_one_candidate(fleet, stepper):
    fleet.nodes("a")
    names = ["node/a", "nodeclaim.karpenter.sh/a-claim", fleet.node("a")["spec"]["providerID"]]

    status = stepper.start(candidates=names, launch=True)

    assert [(node.role, node.replaces) for node in status.nodes] == [("candidate", None), ("replacement", "a")]


def test_one_unknown_node_refuses_the_whole_command(fleet, refusal):
    fleet.nodes("a")

    for number, name in enumerate(["nope", "aws:///zone/i-123", "../namespaces/default", "A?b#c"]):
        reason, message = refusal(f"c{number}", candidates=["a", name])
        assert reason == "UnknownNode" and name in message


def test_name_shared_by_two_machines_is_refused(fleet, refusal):
    fleet.nodes("a", "a-claim")

    assert refusal(candidates=["a-claim"])[0] == "AmbiguousNode"


def test_replacement_that_is_a_candidate_under_another_name_is_refused(fleet, refusal):
    fleet.nodes("a")

    assert refusal(candidates=["a"], replacements=["a-claim"]) == (
        "Conflict",
        "a is both a candidate and a replacement",
    )


def test_node_has_one_role_in_one_command(fleet, stepper, refusal):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    ours = stepper.start(candidates=["a"], launch=True).nodes[1].name
    fleet.await_stage(ours, "Registered")
    node = fleet.api.get(NODE_CLAIM, ours)["status"]["nodeName"]

    assert refusal(candidates=[node]) == ("Conflict", f"{node} is already a replacement in command c")


def test_node_that_karpenter_is_disrupting_is_refused(fleet, refusal):
    fleet.nodes("a")
    fleet.annotate(NODE, "a", {QUEUED: "true"})
    eventually(lambda: fleet.taints("a"))

    assert refusal(candidates=["a"])[0] == "CandidateBusy"


def test_node_that_is_being_deleted_is_refused(fleet, refusal):
    fleet.nodes("a")
    fleet.block_drain("a")
    fleet.api.delete(NODE_CLAIM, fleet.claim("a"))

    assert refusal(candidates=["a"]) == ("CandidateBusy", "a is already being deleted")


def test_replace_is_refused_when_it_asks_for_what_no_pool_makes(fleet, refusal):
    fleet.nodes("a")
    cases = [
        ({"require": ["node.kubernetes.io/instance-type=huge"]}, "makes no node with node.kubernetes.io/instance-type"),
        ({"require": ["team=red"]}, "makes no node with team=red"),
        ({"fallback_instance_types": ["huge"]}, "does not allow node.kubernetes.io/instance-type=huge"),
        ({"require": ["zone!=zone-a"]}, "know no label zone"),
        ({"to_node_pool": "nope"}, "there is no NodePool nope"),
    ]

    for number, (fields, why) in enumerate(cases):
        reason, message = refusal(f"c{number}", candidates=["a"], launch=True, **fields)
        assert reason == "CannotLaunch" and why in message


def test_node_that_shares_anothers_provider_id_does_not_get_that_one_deleted(fleet, refusal):
    fleet.nodes("a")
    fleet.api.create(NODE, NODE.new({"name": "impostor"}, spec={"providerID": fleet.node("a")["spec"]["providerID"]}))

    assert refusal(candidates=["impostor"])[0] == "AmbiguousNode"


def test_replacing_a_node_without_a_pool_is_refused_with_the_way_to_do_it(fleet, refusal):
    fleet.plain("plain")

    reason, message = refusal(candidates=["plain"], launch=True, provider="none")

    assert reason == "CannotLaunch"
    assert "--wait-for-new-nodes" in message


def test_odd_records_and_a_damaged_copy_hold_up_nothing(fleet, stepper):
    early = {"orchestrator.dev/submitted-at": "0001-01-01T00:00:00+01:00"}
    fleet.api.create(
        DISRUPTION, DISRUPTION.new({"name": "x", "annotations": early}, spec={"candidates": ["node/node/"]})
    )
    stepper.client.submit(id="damaged", candidates=["a"])
    stepper.redis.hset(store.key("disruption", "command", "damaged"), "status", "{")

    stepper.rebuild()

    assert stepper.settle("x").reason == "Malformed"
    assert [status.id for status in stepper.client.list()] == ["x"]


def test_id_that_an_emptied_redis_accepted_for_another_body_is_refused_once_the_record_is_found(fleet, stepper):
    fleet.nodes("a", "z")
    stepper.start(candidates=["a"])
    stepper.finish()
    stepper.redis.flushall()
    stepper.client.submit(id="c", candidates=["z"])
    stepper.rebuild()

    with pytest.raises(Refused, match="different command"):
        stepper.settle("c")
    assert fleet.is_alive("z")


def test_same_id_and_body_is_the_same_command_and_another_body_is_refused(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a")
    first = stepper.start(candidates=["a"], launch=True)

    assert stepper.client.submit(id="c", candidates=["a"], launch=True, timeout="600s") == first
    with pytest.raises(Refused, match="different command"):
        stepper.client.submit(id="c", candidates=["a"])


def test_command_cancelled_before_admission_never_touches_the_cluster(fleet, proxy, stepper):
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"])
    stepper.client.cancel("c", timeout=0)

    assert stepper.settle("c").phase is Phase.CANCELLED
    assert proxy.writes() == []


def test_command_that_no_worker_saw_for_an_hour_is_not_run(fleet, stepper):
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"])
    stepper.advance(minutes=61)

    assert stepper.settle("c").reason == "Expired"


@pytest.mark.parametrize(("event", "reason"), [("failover", "Interrupted"), ("restart", "Completed")])
def test_pending_command_outlives_a_restart_but_not_a_failover_that_may_have_lost_its_verdict(
    event, reason, fleet, stepper, redis_server
):
    fleet.plain("a", "b")
    stepper.client.submit(id="before", candidates=["a"], provider="none")

    if event == "failover":
        stepper.redis.replicaof("127.0.0.1", stepper.redis.info("server")["tcp_port"])
        stepper.redis.replicaof("NO", "ONE")
    else:
        redis_server.kill()
        redis_server.start()
    stepper.client.submit(id="after", candidates=["b"], provider="none")
    stepper.rebuild()

    assert (stepper.finish("before").reason, stepper.finish("after").reason) == (reason, "Completed")
    assert bool(fleet.node("a")) == (event == "failover")


def test_creating_a_disruption_submits_it(fleet, stepper):
    fleet.nodes("a")
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec={"candidates": ["a"], "launch": True}))

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.record("c")["status"]["phase"] == "Succeeded"
    assert "finalizers" not in fleet.record("c")["metadata"]


def test_misspelt_field_in_a_disruption_is_refused_rather_than_pruned(fleet):
    with pytest.raises(KubeError, match=r"unknown field spec\.replacments"):
        fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec={"candidates": ["a"], "replacments": ["b"]}))


def test_malformed_disruption_that_the_cluster_takes_is_refused_in_its_status(fleet, stepper):
    fleet.nodes("a")
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec={"candidates": ["a"], "replacements": ["a"]}))

    stepper.settle("c")

    status = fleet.record("c")["status"]
    assert (status["phase"], status["reason"]) == ("Refused", "Malformed") and fleet.is_alive("a")


def test_spec_of_a_disruption_cannot_be_changed(fleet):
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec={"candidates": ["a"]}))

    with pytest.raises(KubeError, match="cannot be changed"):
        fleet.patch(DISRUPTION, "c", {"spec": {"candidates": ["b"]}})


def test_record_from_a_newer_release_is_left_untouched(fleet, proxy, stepper):
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "c"}, spec={"candidates": ["a"]}))
    fleet.api.set_status(DISRUPTION, fleet.record("c"), {"version": 99, "submittedAt": "2030-01-01T00:00:00Z"})
    stepper.rebuild()

    assert isinstance(stepper.step("c").outcome, Retry)
    assert proxy.writes() == []


def test_submit_task_stores_a_refusal_that_can_be_read_by_id(stepper):
    intake.submit(stepper.store, "task-1", {"candidates": "a"}, "sender")
    intake.submit(stepper.store, "task-2", ["a"], "sender")
    intake.submit(stepper.store, "task-3", {"id": "c", "candidates": ["a"]}, "sender")
    intake.submit(stepper.store, "task-4", {"id": "c", "candidates": ["b"]}, "sender")

    assert stepper.settle("task-1").message == "candidates: must be a list, as in [a, b]"
    assert stepper.settle("task-2").phase is Phase.REFUSED
    assert stepper.client.get("c").candidates == ["a"]
    assert "already belongs to a different command" in stepper.settle("task-4").message
    assert stepper.metric("disruption_commands", reason="Malformed") == 3


def test_nothing_is_admitted_after_redis_is_emptied_until_the_claims_are_rebuilt(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a")
    stepper.start(candidates=["a"], launch=True)
    stepper.redis.flushall()
    stepper.client.submit(id="rival", candidates=["a"])

    assert stepper.step("rival") is None
    with pytest.raises(Unavailable):
        stepper.client.disrupting("a")

    stepper.rebuild()
    assert stepper.settle("rival").message == "a is already a candidate in command c"


def test_of_two_records_that_name_one_node_only_the_older_goes_on(fleet, stepper):
    fleet.pool(launch="stall")
    fleet.nodes("a")
    stepper.start("older", candidates=["a"], launch=True)
    stepper.redis.delete(store.key("disruption", "claims"))
    stepper.client.submit(id="newer", candidates=["a"])
    stepper.step("newer")
    stepper.rebuild()

    assert stepper.settle("newer").reason == "Conflict"
    assert stepper.settle("older").phase is Phase.WAITING
    assert fleet.is_alive("a")
    assert list(fleet.taints("a").values()) == ["older"]


@pytest.mark.thorough
def test_large_command_is_done_in_slices(fleet, proxy, stepper):
    fleet.pool(launch="stall")
    names = [f"n{index}" for index in range(25)]
    fleet.nodes(*names)
    stepper.client.submit(id="c", candidates=names, launch=True)
    stepper.step("c")

    assert stepper.step("c").outcome == Next("prepare")
    assert len(proxy.seen("POST .*/nodeclaims")) < 25
    stepper.settle("c")
    assert len(proxy.seen("POST .*/nodeclaims")) == 25
