"""What a real worker takes from Redis, and when. Each task holds its thread until the test lets it go."""

import json
import signal
import sys

import pytest

from orchestrator import processes
from orchestrator.engine import broker, wakeups
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.work_queue import Message, QueueSpec, WorkQueue
from orchestrator.sdk.testing.waiting import eventually

THREADS = 4
WORKER = f"""
import sys
from kombu import Queue
from orchestrator.engine import broker, store
from workers import worker
from workers.patches import kombu_guard, tuning

app, redis = broker.celery_app(sys.argv[1]), store.connect(sys.argv[1], timeout=600)
app.conf.update(task_queues=[Queue(each, routing_key=each) for each in "ab"], worker_concurrency={THREADS})
if sys.argv[2] == "ours":
    app.conf.update(worker.IN_BATCHES)
app.dead_letter = print
kombu_guard.install(print)
tuning.install()

def hold(name, *_):
    redis.rpush("begun", name)
    redis.blpop(f"release:{{name[0]}}")
    redis.rpush("ended", name)

for queue in "ab":
    app.task(name=f"{{queue}}.sync")(hold)
app.start("--quiet worker --without-mingle --without-gossip --without-heartbeat".split())
"""


@pytest.fixture
def redis(redis_server):
    return redis_server.redis


@pytest.fixture
def start(redis_server, tmp_path):
    log, started = tmp_path / "worker.log", []

    def start(whose="ours"):
        started.append(processes.spawn([sys.executable, "-c", WORKER, redis_server.url, whose], log=log))
        return started[-1]

    yield start
    processes.stop(started, grace=0)
    print(log.read_text())


def send(redis, queue, count):
    work_queue = WorkQueue(redis, QueueSpec(queue, ("sync",), Backoff(1, 1)))
    wakeups.publish(work_queue, [Message(f"{queue}{n}", "sync", 1, 0) for n in range(count)])


def release(redis, queue, count):
    redis.rpush(f"release:{queue}", *range(count))


def fetches_for_200(redis, start, whose):
    send(redis, "a", 200)
    release(redis, "a", 200)
    start(whose)
    eventually(lambda: redis.llen("ended") == 200)
    assert sorted(redis.lrange("ended", 0, -1)) == sorted(f"a{n}" for n in range(200))
    stats = redis.info("commandstats")
    return sum(stats.get(f"cmdstat_{each}", {"calls": 0})["calls"] for each in ("brpop", "blmpop"))


def test_stock_kombu_fetches_each_message_by_itself(redis, start):
    assert fetches_for_200(redis, start, "stock") >= 200


def test_backlog_is_fetched_in_batches(redis, start):
    assert fetches_for_200(redis, start, "ours") <= 200 / THREADS + 10


def test_worker_with_no_free_thread_leaves_the_next_message_to_another(redis, start):
    send(redis, "a", THREADS)
    start()
    eventually(lambda: redis.llen("begun") == THREADS)

    send(redis, "b", 1)
    start()

    eventually(lambda: "b0" in redis.lrange("begun", 0, -1))
    assert not redis.exists("ended")


def test_queue_gets_half_of_the_threads_while_another_has_work_and_all_of_them_afterwards(redis, start):
    start()
    for begun, queue in enumerate("ab", 1):
        send(redis, queue, 1)
        eventually(lambda begun=begun: redis.llen("begun") == begun)

    send(redis, "a", 50)
    eventually(lambda: redis.llen("begun") >= 1 + THREADS // 2)
    send(redis, "b", 1)
    eventually(lambda: redis.llen("begun") == THREADS)
    assert sorted(name[0] for name in redis.lrange("begun", 0, -1)) == list("aabb")

    release(redis, "b", 2)
    eventually(lambda: redis.llen("begun") == 2 + THREADS)


def test_worker_that_stops_ends_what_it_has_begun_and_hands_back_the_rest(redis, start):
    send(redis, "a", 50)
    release(redis, "a", 1)
    worker = start()
    eventually(lambda: redis.llen("begun") == THREADS + 1)
    assert redis.llen("a") < 50 - (THREADS + 1)

    worker.send_signal(signal.SIGTERM)
    release(redis, "a", 50)
    worker.wait(60)

    left = [json.loads(each)["headers"]["argsrepr"].split("'")[1] for each in redis.lrange("a", 0, -1)]
    assert sorted([*left, *redis.lrange("ended", 0, -1)]) == sorted(f"a{n}" for n in range(50))


def test_message_with_a_priority_is_fetched_too(redis, redis_server, start):
    release(redis, "a", 1)
    start()

    with broker.celery_app(redis_server.url) as app:
        app.send_task("a.sync", ["a0"], queue="a", priority=6)

    eventually(lambda: redis.lrange("ended", 0, -1) == ["a0"])
    eventually(lambda: not redis.exists("unacked"))
