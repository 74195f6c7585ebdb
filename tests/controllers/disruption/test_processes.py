"""Commands on real watcher and worker processes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Celery

from orchestrator import Client, Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT
from orchestrator.controllers.disruption.pods.marks import DRAIN_LABEL
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.passes import metric
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY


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
