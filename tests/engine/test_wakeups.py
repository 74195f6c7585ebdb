"""Our wake-ups are written by hand, so they are held to what Celery itself writes."""

import json
from base64 import b64decode
from datetime import datetime, timedelta

from billiard import einfo
from kombu.transport.redis import Channel

from orchestrator.engine import broker, wakeups
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.work_queue import Message, QueueSpec, WorkQueue
from workers.patches import tuning

QUEUE = QueueSpec("sample", ("sync",), Backoff(1, 10))
_OF_ITS_OWN = {"id", "root_id", "correlation_id", "delivery_tag", "eta"}


def test_wake_up_says_nothing_that_celerys_own_message_would_not(redis_server):
    message = Message('ns/"n\u00e4me"', "sync", 7, countdown=3600)
    wakeups.publish(WorkQueue(redis_server.redis, QUEUE), [message])
    with broker.celery_app(redis_server.url) as app:
        app.send_task("sample.sync", wakeups.arguments(message), queue="sample", countdown=3600, ignore_result=True)

    theirs, ours = map(json.loads, redis_server.redis.lrange("sample", 0, -1))

    assert ours.keys() == theirs.keys()
    assert json.loads(b64decode(ours["body"])) == json.loads(b64decode(theirs["body"]))
    for part in ("headers", "properties"):
        assert {name for name, value in ours[part].items() if theirs[part][name] != value} <= _OF_ITS_OWN
    first, second = (datetime.fromisoformat(each["headers"]["eta"]) for each in (ours, theirs))
    assert timedelta(0) <= second - first < timedelta(minutes=10)


def test_wake_ups_keep_their_order_and_only_a_countdown_is_worth_restoring(redis_server):
    work_queue = WorkQueue(redis_server.redis, QUEUE)
    wakeups.publish(work_queue, [Message("now", "sync", 1, 0), Message("later", "sync", 2, 5)])

    tags = [json.loads(each)["properties"]["delivery_tag"] for each in work_queue.redis.rpop("sample", 2)]

    assert [tag.startswith(wakeups.IMMEDIATE_TAG) for tag in tags] == [True, False]


def test_wake_up_that_was_fetched_has_no_copy_in_redis_and_is_handed_back_all_the_same(redis_server, monkeypatch):
    for name in ("QoS", "conn_or_acquire"):
        monkeypatch.setattr(Channel, name, getattr(Channel, name))
    monkeypatch.setattr(einfo._Frame, "Code", einfo._Frame.Code)
    tuning.install()
    redis = redis_server.redis
    wakeups.publish(WorkQueue(redis, QUEUE), [Message(name, "sync", 1, 0) for name in ("done", "not begun")])

    with broker.celery_app(redis_server.url) as app, app.connection_for_read() as connection:
        done, _ = (connection.default_channel.basic_get("sample") for _ in range(2))
        assert not redis.exists("sample", "unacked")
        done.ack()

    assert [json.loads(each)["headers"]["argsrepr"] for each in redis.lrange("sample", 0, -1)] == [
        "('not begun', 1, 1)"
    ]
