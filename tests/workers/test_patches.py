"""Each patch in `workers/patches`, against the library that it changes.

When a test named `test_stock_...` fails, the library has lost that fault or cost, and the patch can go.
When any other fails, the library has changed something that a patch relies on.
"""

import inspect
import json
import sys
from base64 import b64encode
from types import SimpleNamespace

import pytest
from billiard import einfo
from celery.app.trace import build_tracer
from celery.concurrency.base import BasePool
from celery.exceptions import Retry
from celery.worker.consumer import Consumer as StockConsumer
from celery.worker.consumer import Events, Tasks
from kombu import Queue
from kombu.asynchronous import Hub
from kombu.transport import redis as transport
from kombu.transport import virtual
from kombu.transport.redis import Channel, Transport

from orchestrator import processes
from orchestrator.engine import broker
from orchestrator.engine.wakeups import IMMEDIATE_TAG
from orchestrator.sdk.testing.waiting import eventually
from workers.patches import kombu_guard, tuning
from workers.patches.consumer import Consumer

QUEUE = "sample"
REPLACED = [
    (Channel, "_connparams"),
    (Channel, "conn_or_acquire"),
    (Channel, "QoS"),
    (Transport, "_deliver"),
    (transport, "loads"),
    (einfo._Frame, "Code"),
]

WORKER = """
import sys
from celery import signals
from orchestrator.engine import broker
from workers.patches import consumer, kombu_guard

app = broker.celery_app(sys.argv[1])

@app.task(name="greet")
def greet():
    print("hello")

{setup}
app.start("--quiet worker -l info --queues=sample --without-mingle --without-gossip --without-heartbeat".split())
"""


@pytest.fixture(autouse=True)
def stock_libraries(monkeypatch):
    """Undoes whatever a test installs. It also fails if one of the names has gone."""
    for owner, name in REPLACED:
        monkeypatch.setattr(owner, name, getattr(owner, name))


@pytest.fixture
def redis(redis_server):
    return redis_server.redis


def do_nothing():
    pass


@pytest.fixture
def app(redis_server):
    with broker.celery_app(redis_server.url) as app:
        app.conf.task_queues = [Queue(QUEUE, routing_key=QUEUE)]
        app.conf.task_default_queue = QUEUE
        app.task(name="known", shared=False)(do_nothing)
        app.dead_letters = []
        app.dead_letter = lambda queue, cause, _: app.dead_letters.append((queue, cause))
        yield app


@pytest.fixture
def connection(app):
    """It has no channel yet, so that a test can install a patch first."""
    with app.connection_for_read() as connection:
        yield connection


@pytest.fixture
def start_worker(redis_server, tmp_path):
    """A Celery worker with our settings, and only the patches that `setup` installs."""
    log, started = tmp_path / "worker.log", []

    def start(setup):
        started.append(processes.spawn([sys.executable, "-c", WORKER.format(setup=setup), redis_server.url], log=log))
        return started[0], log

    yield start
    processes.stop(started, grace=0)
    print(log.read_text())


def envelope(tag="tag", body="[[], {}, {}]", **headers):
    properties = {
        "delivery_tag": tag,
        "body_encoding": "base64",
        "delivery_info": {"exchange": "", "routing_key": QUEUE},
    }
    content = {"content-type": "application/json", "content-encoding": "utf-8"}
    return json.dumps(
        {"body": b64encode(body.encode()).decode(), **content, "headers": headers, "properties": properties}
    )


def fetch(redis, connection, tag):
    redis.lpush(QUEUE, envelope(tag))
    return connection.default_channel.basic_get(QUEUE)


def consume(redis, connection, text, on_message=lambda _: None):
    """By the path that a worker takes."""
    redis.lpush(QUEUE, text)
    connection.default_channel.basic_consume(QUEUE, False, on_message, "consumer")
    try:
        connection.drain_events(timeout=30)
    finally:
        connection.default_channel.basic_cancel("consumer")


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (Channel, "conn_or_acquire", "self client=None"),
        (Channel, "_create_client", "self asynchronous=False"),
        (Transport, "_deliver", "self message queue"),
        (transport.QoS, "append", "self message delivery_tag"),
        (transport.QoS, "ack", "self delivery_tag"),
        (transport.QoS, "restore_by_tag", "self tag client=None leftmost=False"),
        (virtual.QoS, "append", "self message delivery_tag"),
        (virtual.QoS, "ack", "self delivery_tag"),
        (einfo._Code, "__init__", "self code"),
        (StockConsumer, "register_with_event_loop", "self hub"),
        (StockConsumer, "on_send_event_buffered", "self"),
        (StockConsumer, "_flush_events", "self"),
        (Channel, "_brpop_start", "self timeout=None"),
        (Channel, "_brpop_read", "self **options"),
        (Channel, "_q_for_pri", "self queue pri"),
        (StockConsumer, "call_soon_ack", "self p *args **kwargs"),
        (StockConsumer, "shutdown", "self"),
        (StockConsumer, "on_decode_error", "self message exc"),
        (StockConsumer, "on_unknown_message", "self body message"),
        (StockConsumer, "on_unknown_task", "self body message exc"),
        (StockConsumer, "on_invalid_task", "self body message exc"),
    ],
)
def test_function_that_a_patch_replaces_or_calls_has_the_same_parameters(owner, name, parameters):
    found = inspect.signature(getattr(owner, name)).parameters.values()

    assert " ".join(str(each.replace(annotation=each.empty)) for each in found) == parameters


# kombu_guard.py: Redis goes away


def kill_redis_while_a_countdown_is_held(app, redis_server, worker, log):
    """Returns once the worker has exited, or has begun to reconnect."""
    redis, seen = redis_server.redis, len(log.read_text())
    app.send_task("greet", countdown=3600)
    eventually(lambda: "] received" in log.read_text()[seen:] and redis.info("clients")["blocked_clients"])
    seen = len(log.read_text())
    redis_server.kill()
    eventually(lambda: "Cannot connect" in log.read_text()[seen:] or worker.poll() is not None)


def test_stock_worker_exits_when_it_loses_redis_while_holding_a_message(app, redis_server, start_worker):
    worker, log = start_worker("")

    # Now and then it survives a loss, depending on where in its loop that strikes.
    for _ in range(5):
        kill_redis_while_a_countdown_is_held(app, redis_server, worker, log)
        if worker.poll() is not None:
            break
        redis_server.start()

    assert worker.poll() is not None
    assert "in _connparams" in log.read_text() and "Unrecoverable error: AttributeError" in log.read_text()


def test_guarded_worker_reconnects_instead(app, redis_server, start_worker):
    worker, log = start_worker("kombu_guard.install()")

    kill_redis_while_a_countdown_is_held(app, redis_server, worker, log)
    redis_server.start()
    redis_server.redis.lpush(QUEUE, envelope(task="greet", id="id"))

    eventually(lambda: "hello" in log.read_text() or worker.poll() is not None)
    assert worker.poll() is None


# kombu_guard.py: malformed messages

MALFORMED = [
    (b"\xff", json.JSONDecodeError, "it is not JSON"),
    ("{", json.JSONDecodeError, "it is not JSON"),
    ("{}", KeyError, "it is no Celery message (KeyError)"),
]
OVERSIZED = envelope(body="x" * kombu_guard.MAX_MESSAGE_BYTES)


@pytest.mark.parametrize(("text", "error"), [each[:2] for each in MALFORMED])
def test_stock_kombu_lets_a_malformed_message_raise_into_the_workers_loop(redis, connection, text, error):
    with pytest.raises(error):
        consume(redis, connection, text)


def test_stock_kombu_delivers_a_message_of_any_size(redis, connection):
    delivered = []

    consume(redis, connection, OVERSIZED, delivered.append)

    assert len(delivered) == 1


def test_guard_dead_letters_malformed_and_oversized_messages_and_delivers_the_next(app, redis, connection):
    kombu_guard.install(app.dead_letter)
    delivered = []

    for text in (*(text for text, _, _ in MALFORMED), OVERSIZED, envelope("sound")):
        consume(redis, connection, text, delivered.append)

    causes = [*(cause for _, _, cause in MALFORMED), "it has more than 512 KiB"]
    assert app.dead_letters == [(QUEUE, cause) for cause in causes]
    assert [each.delivery_tag for each in delivered] == ["sound"]


def test_stock_kombu_keeps_a_message_that_its_consumer_raised_on_for_the_next_worker(redis, connection):
    with pytest.raises(ZeroDivisionError):
        consume(redis, connection, envelope(), lambda _: 1 / 0)

    assert redis.hkeys("unacked") == ["tag"]


def test_guard_acknowledges_a_message_that_its_consumer_raised_on(app, redis, connection):
    kombu_guard.install(app.dead_letter)

    consume(redis, connection, envelope(), lambda _: 1 / 0)

    assert app.dead_letters == [(QUEUE, "it is no Celery message (ZeroDivisionError)")]
    assert not redis.exists(QUEUE, "unacked")


# tuning.py


def test_stock_kombu_copies_every_fetched_message_into_redis(redis, connection):
    fetch(redis, connection, IMMEDIATE_TAG + "1")

    assert redis.hkeys("unacked") == [IMMEDIATE_TAG + "1"]


def test_tuning_copies_only_a_countdown_and_sends_nothing_to_acknowledge_the_others(redis, connection):
    tuning.install()
    immediate, countdown = (fetch(redis, connection, tag) for tag in (IMMEDIATE_TAG + "1", "countdown"))
    assert redis.hkeys("unacked") == ["countdown"]

    immediate.ack()
    assert "cmdstat_hdel" not in redis.info("commandstats")
    countdown.ack()
    assert not redis.exists("unacked")


def test_tuning_hands_back_an_unacknowledged_message_of_either_kind_on_closing(redis, connection):
    tuning.install()
    Queue(QUEUE, routing_key=QUEUE)(connection.default_channel).declare()
    tags = {IMMEDIATE_TAG + "1", "countdown"}
    for tag in tags:
        fetch(redis, connection, tag)

    connection.close()

    assert {json.loads(each)["properties"]["delivery_tag"] for each in redis.lrange(QUEUE, 0, -1)} == tags


@pytest.mark.parametrize("filler", ["x", "\N{GRINNING FACE}"])
def test_guard_hands_back_an_unacknowledged_message_of_the_largest_size(redis, connection, filler):
    kombu_guard.install(lambda *_: None)
    Queue(QUEUE, routing_key=QUEUE)(connection.default_channel).declare()
    padding = filler * (kombu_guard.MAX_MESSAGE_BYTES - len(envelope(padding="")))
    redis.lpush(QUEUE, envelope(padding="").replace('"padding": ""', f'"padding": "{padding}"'))
    connection.default_channel.basic_get(QUEUE)

    connection.default_channel.qos.restore_by_tag("tag")

    assert json.loads(redis.lpop(QUEUE))["headers"]["padding"] == padding


def clients_built_for_three_messages(connection, monkeypatch):
    channel, built = connection.default_channel, []
    client_class = channel.Client
    monkeypatch.setattr(channel, "Client", lambda **options: built.append(options) or client_class(**options))
    for _ in range(3):
        channel.basic_publish(channel.prepare_message("{}"), "", QUEUE)
    return len(built)


def test_stock_kombu_builds_a_redis_client_for_every_message(connection, monkeypatch):
    assert clients_built_for_three_messages(connection, monkeypatch) >= 3


def test_tuning_builds_a_client_only_for_a_new_pool(redis, connection, monkeypatch):
    tuning.install()
    connection.default_channel._disconnect_pools()

    assert clients_built_for_three_messages(connection, monkeypatch) == 1
    assert redis.llen(QUEUE) == 3


def code_copied_by_two_retries(app):
    copies = []

    @app.task(name="retrying", shared=False, on_retry=lambda *given: copies.append(given[-1].tb.tb_frame.f_code))
    def retrying():
        raise Retry

    trace = build_tracer(retrying.name, retrying, app=app)
    for _ in range(2):
        trace("id", (), {}, {})
    return copies


def test_stock_billiard_copies_the_code_of_each_frame_for_every_retry(app):
    first, second = code_copied_by_two_retries(app)

    assert first is not second and isinstance(first, einfo._Code)


def test_tuning_copies_the_code_of_a_frame_once(app):
    tuning.install()

    first, second = code_copied_by_two_retries(app)

    assert first is second


# consumer.py

UNRUNNABLE = [
    (envelope(body="{"), "its body is not JSON"),
    (envelope(body="7"), "it names no task"),
    (envelope(task="unknown", id="id"), "there is no task 'unknown'"),
    (envelope(task="known", id="id", eta="soon"), "invalid ETA"),
]


@pytest.fixture
def start_consumer(app, connection):
    """With Celery's own steps for events and tasks, and an event loop that nothing runs."""
    hub, started = Hub(), []

    def start(consumer_class):
        controller = SimpleNamespace(use_eventloop=True, state=SimpleNamespace(revoked=()))
        pool = BasePool(limit=1)
        consumer = consumer_class(None, app=app, pool=pool, controller=controller, hub=hub, timer=hub.timer)
        consumer.connection = connection
        Events(consumer).start(consumer)
        Tasks(consumer).start(consumer)
        started.append(consumer)
        return consumer

    yield start
    for consumer in started:
        consumer.event_dispatcher.connection.close()
    hub.close()


@pytest.mark.parametrize("text", [text for text, _ in UNRUNNABLE], ids=[cause for _, cause in UNRUNNABLE])
def test_stock_celery_drops_a_message_that_it_cannot_run_and_keeps_nothing(redis, connection, start_consumer, text):
    handler = start_consumer(StockConsumer).create_task_handler()
    keys = set(redis.keys())

    consume(redis, connection, text, handler)

    assert set(redis.keys()) == keys


def test_consumer_dead_letters_each_message_that_it_cannot_run(app, redis, connection, start_consumer):
    handler = start_consumer(Consumer).create_task_handler()

    for text, cause in UNRUNNABLE:
        consume(redis, connection, text, handler)
        queue, given = app.dead_letters.pop()
        assert (queue, given[: len(cause)]) == (QUEUE, cause)
        assert not redis.exists(QUEUE, "unacked")


def publishes_for_three_events(redis, consumer):
    for kind in ("task-received", "task-started", "task-succeeded"):
        consumer.event_dispatcher.send(kind, uuid="id")
        for callback in consumer.hub._pop_ready():
            callback()
    consumer._flush_events()
    return redis.info("commandstats")["cmdstat_publish"]["calls"]


def test_stock_celery_publishes_events_at_every_turn_of_its_loop(redis, start_consumer):
    assert publishes_for_three_events(redis, start_consumer(StockConsumer)) == 3


def test_consumer_publishes_events_together(redis, start_consumer):
    assert publishes_for_three_events(redis, start_consumer(Consumer)) == 1


BUFFER_AN_EVENT = """
app.conf.worker_consumer = "workers.patches.consumer:Consumer"
signals.worker_ready.connect(lambda sender, **_: sender.event_dispatcher.send("task-started", uuid="id"), weak=False)
"""
THEN_EXIT = """
consumer._EVENT_SECONDS = 86400
signals.worker_ready.connect(lambda sender, **_: sender.hub.call_soon(sys.exit), weak=False)
"""


@pytest.mark.parametrize("then", ["", THEN_EXIT], ids=["by its timer", "as it exits"])
def test_worker_publishes_the_events_that_the_consumer_held_back(redis, start_worker, then):
    with redis.pubsub() as events:
        events.psubscribe("*celeryev*")
        assert events.get_message(timeout=30)["type"] == "psubscribe"

        start_worker(BUFFER_AN_EVENT + then)

        assert eventually(events.get_message)["channel"].endswith("task.multi")
