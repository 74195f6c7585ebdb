"""A release's cache has other shapes and indexes than ours, and its watcher may still be running."""

import pytest

from orchestrator import Unavailable, controllers
from orchestrator.controllers.disruption.fleet.listing import Fleet
from orchestrator.engine.epoch import Epoch, SyncState, sync_state
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.runtime.cache import Cache
from orchestrator.runtime.cache_writer import CacheWriter
from tests.formats.releases import RELEASES, load
from tests.formats.snapshot import write_keys


@pytest.fixture(params=RELEASES)
def redis(request, redis_server):
    """Holds the release's caches, which its watcher has rebuilt on this very Redis and is keeping current."""
    redis = redis_server.redis
    write_keys(redis, [each for each in load(request.param, "stored")["redis"] if ":mirror:" in each[0]])
    instance = redis.info("replication")["master_replid"]
    for name in controllers.NAMES:
        state = {"term": f"{'2' * 32}{instance}", "rebuilt": instance, "watched_until": 2**43}
        redis.hset(f"orchestrator:v1:{name}:state", mapping=state)
    return redis


def begins_a_pass(work_queue, key):
    _, (message,) = work_queue.wake([key])
    return work_queue.begin(key, message.generation) is not None


def test_nothing_is_read_from_it_and_no_pass_begins(redis):
    for controller in controllers.load_all():
        work_queue = WorkQueue(redis, controller.queue)

        assert sync_state(work_queue) == SyncState(rebuilt=False, watched=False)
        assert not begins_a_pass(work_queue, "key")
        for cache in (Cache(work_queue, watch) for watch in controller.watches):
            assert (cache.get(["waiting"], 0), cache.find("all", "all", 0), cache.texts()) == (None, None, {})
    with pytest.raises(Unavailable, match="until a watcher has synced"):
        Fleet(redis).nodes()


def test_our_watcher_deletes_it_and_lets_passes_begin(redis):
    assert redis.keys("*:mirror:*:index")

    for controller in controllers.load_all():
        epoch = Epoch(WorkQueue(redis, controller.queue))
        for watch in controller.watches:
            CacheWriter(epoch, watch, lambda _: None).replace([])
        epoch.resume()

        assert begins_a_pass(epoch.work_queue, "key")
    assert redis.keys("*:mirror:*") == []
