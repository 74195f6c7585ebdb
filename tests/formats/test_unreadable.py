"""What is damaged, or from a newer release, is left untouched, shown, and stalls nothing."""

import base64
import json

import pytest

from orchestrator import OrchestratorError
from orchestrator.controllers.disruption.nodes.markers import DRAINED, MARKER
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.engine import dead_letters, store
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sdk.testing.waiting import eventually
from workers.patches.kombu_guard import MAX_MESSAGE_BYTES


def envelope(task="disruption.admit", body='[["c", 1, 1], {}, {}]', headers=None, **fields):
    properties = {"delivery_tag": base64.b64encode(repr((task, body, headers, fields)).encode()).decode()[-200:]}
    properties |= {"body_encoding": "base64", "delivery_info": {"exchange": "", "routing_key": "disruption"}}
    message = {
        "body": base64.b64encode(body.encode()).decode(),
        "content-type": "application/json",
        "content-encoding": "utf-8",
    }
    return json.dumps(
        message | {"headers": {"task": task, "id": "poison", **(headers or {})}, "properties": properties} | fields
    )


POISON = {
    "it is not JSON": b"\xff\x00 not JSON",
    "it has more than": envelope(body=json.dumps([["x" * MAX_MESSAGE_BYTES], {}, {}])),
    "it is no Celery message (TypeError)": "[1, 2]",
    "it is no Celery message (KeyError)": "{}",
    "its body is not JSON": envelope(body="{"),
    "there is no task 'disruption.newer'": envelope("disruption.newer"),
    "it names no task": envelope(body="7", headers={"task": None}).replace('"task": null, ', ""),
    "pickle": envelope(**{"content-type": "application/x-python-serialize"}),
    "invalid ETA": envelope(headers={"eta": "soon"}),
    "not a key and a generation": envelope(body="[[{}, [], 1], {}, {}]"),
    "orchestrator.submit": envelope("orchestrator.submit", "[[1, 2, 3], {}, {}]"),
}


def test_poison_messages_are_set_aside_and_the_worker_goes_on(stack):
    stack.start(workers=1)

    # More than the worker may hold at once, in case any is neither run nor acknowledged.
    stack.redis.lpush("disruption", *POISON.values(), "[" * 100_000, *(envelope(body=f"[{n}]") for n in range(20)))
    # Arguments that this release would set aside, were they not a newer one's.
    stack.redis.lpush("disruption", envelope("disruption.wait", '[[["c"], 1, 2, "more"], {}, {}]'))
    stack.client.submit(id="after", candidates=["a"])

    assert stack.finished("after").reason == "UnknownNode"
    eventually(lambda: not stack.redis.hlen("unacked") and not stack.redis.llen("disruption"))
    causes = "\n".join(dead_letters.causes(stack.redis, "disruption"))
    assert [each for each in POISON if each not in causes] == [], causes
    assert "disruption.wait" not in causes and stack.workers[0].poll() is None
    assert "a message was dropped" in stack.cli("doctor").stdout


def test_newer_and_damaged_records_are_untouched_and_shown_until_they_can_be_read(fleet, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b")
    stepper.start("newer-record", candidates=["a"], launch=True)
    original = fleet.record("newer-record")["status"]
    record = fleet.api.set_status(DISRUPTION, fleet.record("newer-record"), original | {"version": 99})
    rollout = fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodePool": "default"}))
    rollout = fleet.api.set_status(NODE_ROLLOUT, rollout, {"version": 99, "startedAt": original["submittedAt"]})
    copies = {"newer-copy": {"version": "99", "status": "{}"}, "damaged-copy": {"version": "1", "status": "{"}}
    for command_id, fields in copies.items():
        stepper.client.submit(id=command_id, candidates=["b"])
        stepper.redis.hset(store.key("disruption", "command", command_id), mapping=fields)

    stepper.rebuild()
    for key in ("newer-record", "rollout/r", *copies):
        stepper.rest(key)

    assert (fleet.record("newer-record"), fleet.api.get(NODE_ROLLOUT, "r")) == (record, rollout)
    for command_id, fields in copies.items():
        assert fields.items() <= stepper.redis.hgetall(store.key("disruption", "command", command_id)).items()
        with pytest.raises(OrchestratorError, match=r"newer release|damaged"):
            stepper.client.get(command_id)
    assert dead_letters.count(stepper.redis, "disruption") == 4
    assert stepper.start("rival", candidates=["a"], override=["do-not-disrupt"]).reason == "Conflict"
    assert stepper.start("other", candidates=["b"]).committed_at
    assert {each.id for each in stepper.client.list()} == {"newer-record", "rival", "other"}
    fleet.api.set_status(DISRUPTION, record, original)
    stepper.rest("newer-record")
    assert dead_letters.count(stepper.redis, "disruption") == 3


def test_damaged_copy_is_restored_from_the_record(fleet, stepper):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    before = stepper.start(candidates=["a"], launch=True)

    stepper.redis.hset(store.key("disruption", "command", "c"), "status", "{")

    assert stepper.settle("c").history == before.history
    assert dead_letters.count(stepper.redis, "disruption") == 0


@pytest.mark.parametrize("annotation", [MARKER, DRAINED])
def test_node_with_a_newer_marker_is_left_to_the_release_that_wrote_it(annotation, fleet, stepper):
    fleet.nodes("a", "b")
    newer = {annotation: json.dumps({"version": 2, "command": "theirs"})}
    fleet.annotate(NODE, "a", newer)

    assert stepper.refusal(candidates=["a"]) == (
        "CandidateBusy",
        "a has a marker from a newer release; upgrade, or remove its annotation " + annotation,
    )
    stepper.start(candidates=["b"], wait_for_nodes=["a"])
    assert "a has a marker from a newer release" in stepper.settle("c").message
    stepper.client.cancel("c", timeout=0)
    stepper.finish()
    stepper.step("theirs")

    assert newer.items() <= fleet.node("a")["metadata"]["annotations"].items()


def test_damaged_work_queue_entry_is_begun_afresh_and_stalls_no_sweep(stepper):
    for command_id in ("damaged", "healthy"):
        stepper.client.submit(id=command_id, candidates=["a"])
    stepper.redis.hset(stepper.work_queue.entries_key, "damaged", "{not json")
    stepper.redis.delete("disruption")
    stepper.redis.zadd(store.key("disruption", "schedule"), {"damaged": 0, "healthy": 0})

    assert {each.name for each in stepper.work_queue.sweep()} == {"damaged", "healthy"}
    assert stepper.settle("damaged").reason == "UnknownNode"
