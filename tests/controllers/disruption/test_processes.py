"""Commands on real watcher and worker processes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery

from orchestrator import Client, Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT
from orchestrator.controllers.disruption.pods.marks import DRAIN_LABEL
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from tests.support.fleet import STOP_DELAY
from tests.support.stepper import metric
from tests.support.waiting import eventually


def entry(stack, command_id):
    return json.loads(stack.redis.hget(stack.work_queue.entries_key, command_id) or "{}")


@pytest.mark.both_crds
def test_of_twenty_commands_that_share_a_node_one_is_admitted_and_the_others_name_it(fleet, stack, redis_server):
    fleet.pool(launch="stall")
    own = [f"own-{index}" for index in range(20)]
    fleet.nodes("shared", *own)
    stack.start()
    together = threading.Barrier(20)

    def submit(node):
        with Client(redis_server.url) as client:
            together.wait()
            client.submit(id=f"for-{node}", candidates=[node, "shared"], launch=True)
            return client.verdict(f"for-{node}", timeout=60)

    with ThreadPoolExecutor(20) as pool:
        verdicts = list(pool.map(submit, own))

    (winner,) = (status for status in verdicts if status.phase is not Phase.REFUSED)
    refusals = [status.message for status in verdicts if status.phase is Phase.REFUSED]
    assert refusals == [f"shared is already a candidate in command {winner.id}"] * 19
    winner = stack.until(winner.id, lambda status: status.reason == "WaitingForReplacements")
    assert fleet.marked() == sorted(node.name for node in winner.nodes)
    assert len(fleet.claim_names()) == 23
    assert [name_of(record) for record in fleet.api.items(DISRUPTION)] == [winner.id]
    assert [node for node in own if stack.client.disrupting(node)] == winner.candidates[:1]


@pytest.mark.both_crds
def test_disjoint_commands_each_finish_when_their_own_replacement_is_ready(fleet, stack):
    fleet.nodes("a", "b")
    fleet.nodes("new-a", "new-b", launch="hold")
    stack.start()
    stack.waiting("first", candidates=["a"], replacements=["new-a-claim"])
    stack.waiting("second", candidates=["b"], replacements=["new-b-claim"])

    fleet.initialize("new-b-claim")
    assert stack.finished("second").phase is Phase.SUCCEEDED
    assert stack.client.get("first").phase is Phase.WAITING
    assert fleet.is_alive("a")

    fleet.initialize("new-a-claim")
    assert stack.finished("first").phase is Phase.SUCCEEDED


def test_waiting_costs_no_request_and_initialized_wakes_the_command_without_a_countdown(fleet, proxy, stack):
    fleet.nodes("a")
    fleet.nodes("b", launch="hold")
    stack.start()
    stack.waiting("c", candidates=["a"], replacements=["b-claim"])
    eventually(lambda: entry(stack, "c").get("waits", 0) >= 2)
    proxy.requests.clear()
    eventually(lambda: entry(stack, "c").get("waits", 0) >= 4)
    assert proxy.seen("^(?!.*(watch=true|/leases/))") == []

    # With the next look an hour away and its message void, only a wake-up can move the command.
    distant = entry(stack, "c") | {"generation": -1, "due": entry(stack, "c")["due"] + 3_600_000}
    stack.redis.hset(stack.work_queue.entries_key, "c", json.dumps(distant))
    stack.redis.zadd(store.key("disruption", "schedule"), {"c": distant["due"]})
    fleet.initialize("b-claim")

    assert stack.finished("c").phase is Phase.SUCCEEDED


@pytest.mark.both_crds
@pytest.mark.thorough
def test_taint_and_empty_replacement_survive_karpenter_during_a_slow_drain(fleet, stack):
    fleet.pool(consolidate_after="0s", launch="hold")
    # Before its node, which Karpenter would otherwise remove as empty.
    fleet.pod("blocker-a", "a", {STOP_DELAY: "1h"}, labels={DRAIN_LABEL: "skip"}, wait=False)
    fleet.nodes("a")
    stack.start()
    replacement = stack.waiting("c", candidates=["a"], launch=True).nodes[1].name
    fleet.initialize(replacement)
    stack.until("c", lambda status: status.nodes[0].state == "Deleting")

    # Karpenter has had its chance once it has removed an unguarded node that became empty later.
    fleet.nodes("bystander")
    eventually(lambda: fleet.claim("bystander") is None)
    assert fleet.claim_names() == [replacement]
    assert fleet.taints("a") == {markers.TAINT: "c", DISRUPTED_TAINT: None, "node.kubernetes.io/unschedulable": None}

    fleet.unblock_drain("a")
    assert stack.finished("c").phase is Phase.SUCCEEDED
    assert fleet.marked() == []
    eventually(lambda: fleet.claim_names() == [])


@pytest.mark.both_crds
def test_markers_of_a_command_that_does_not_exist_are_swept_and_those_of_a_live_one_stay(fleet, stack):
    fleet.pool(launch="stall")
    fleet.nodes("a", "before", "after")
    fleet.add_taint("before", markers.TAINT, "Not_An.Id")
    stack.start()
    live = stack.waiting("c", candidates=["a"], launch=True)

    for kind, obj in ((NODE, fleet.node("after")), (NODE_CLAIM, fleet.claim("after"))):
        fleet.annotate(kind, name_of(obj), markers.guard_annotations(obj, "ghost"))

    eventually(lambda: fleet.marked() == ["a", live.nodes[1].name])
    assert fleet.taints("a") == {markers.TAINT: "c"}
    assert fleet.is_alive("before")
    assert fleet.is_alive("after")


def test_bare_celery_can_submit_to_a_bare_celery_worker_and_bad_messages_stall_nothing(fleet, stack, redis_server):
    fleet.nodes("a", "b")
    stack.spawn("watcher")
    stack.spawn("-A", "workers", "worker", program="celery")
    caller = Celery(broker=redis_server.url, set_as_current=False)

    caller.send_task("orchestrator.submit", [], queue="disruption")
    caller.send_task("no.such.task", [1], queue="disruption")
    malformed = caller.send_task("orchestrator.submit", [{"candidate": ["a"]}], queue="disruption").id
    good = caller.send_task("orchestrator.submit", [{"candidates": ["a"], "launch": True}], queue="disruption").id
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "by-kubectl"}, spec={"candidates": ["b"]}))

    assert stack.finished(malformed).reason == "Malformed"
    assert stack.finished(good).phase is stack.finished("by-kubectl").phase is Phase.SUCCEEDED
    assert metric(stack.redis, "orchestrator_nodeclaims_terminated") == 2
    caller.close()
