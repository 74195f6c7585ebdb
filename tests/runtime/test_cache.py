"""Watches and the cache, against the real API server and Redis."""

import threading
from dataclasses import replace

import pytest

from orchestrator.engine.backoff import Backoff, Position
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.work_queue import Fenced, Primary, QueueSpec, WorkQueue
from orchestrator.kube.client.watch import Change, ListWatch
from orchestrator.kube.install import crds
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.kinds import CONFIG_MAP, CRD, NODE, Kind
from orchestrator.kube.objects.meta import labels_of, name_of, uid_of, version_of
from orchestrator.kube.objects.shapes import OwnedMeta
from orchestrator.kube.objects.trimming import Cached, trimmed_metadata
from orchestrator.runtime.cache import Cache, Watch
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.runtime.cluster import Cluster
from orchestrator.sdk.testing.waiting import eventually
from tests.support.watching import start_watches

NODES = Cached(NODE, lambda node: {"metadata": trimmed_metadata(node, OwnedMeta) | {"labels": labels_of(node)}})
WATCH = Watch(
    NODES,
    keys=lambda objects, _: map(name_of, objects),
    indexes={"rack": lambda obj: filter(None, [labels_of(obj).get("rack")])},
)


class Rig:
    def __init__(self, redis, api, watch=WATCH):
        self.api = api
        self.work_queue = WorkQueue(redis, QueueSpec("sample", ("sync",), Backoff(1, 10)))
        self.epoch = Epoch(self.work_queue)
        self.epoch.resume()
        self.cache = Cache(self.work_queue, watch)
        self.writer = CacheWriter(self.epoch, watch, lambda messages: None)
        self.watch = None

    def follow(self, span=30):
        self.watch = ListWatch(self.api, self.cache.watch.kind, self.writer, span)
        start_watches(self.watch)

    def names(self):
        return sorted(self.work_queue.redis.hkeys(self.cache.objects_key))

    def woken(self):
        names = sorted(self.work_queue.redis.hkeys(self.work_queue.entries_key))
        self.work_queue.redis.delete(self.work_queue.entries_key)
        return names

    def new_pass(self):
        self.epoch.renew()
        context = self.work_queue.begin("key", self.work_queue.wake(["key"])[1][0].generation)
        return context, Cluster(self.api, {self.cache.watch.kind: self.cache}, context)


@pytest.fixture
def rig(fleet, proxy, redis_server):
    rig = Rig(redis_server.redis, proxy.api())
    yield rig
    if rig.watch:
        rig.watch.stop()


def add(fleet, name, **metadata):
    return fleet.api.create(NODE, NODE.new({"name": name, **metadata}))


@pytest.mark.parametrize(("rack", "woken"), [("b", []), ("theirs", ["key"])])
def test_writer_is_spared_its_own_change_but_not_one_that_its_write_only_repeats(space, redis_server, rack, woken):
    rig = Rig(redis_server.redis, space.api, replace(WATCH, cached=Cached(CONFIG_MAP, NODES.trim)))
    theirs = space.create(CONFIG_MAP, CONFIG_MAP.new({"name": "key", "labels": {"rack": "theirs"}}))
    context, cluster = rig.new_pass()
    written = cluster.merge(CONFIG_MAP, theirs, {"metadata": {"labels": {"rack": rack}}})
    rig.work_queue.finish(context, Position("sync"), None)

    rig.writer.apply([Change(written)], version_of(written))

    assert rig.woken() == woken


def test_momentary_state_is_stored_and_only_the_change_that_follows_it_wakes(redis_server):
    rig, node = Rig(redis_server.redis, None, replace(WATCH, is_momentary=lambda _: True)), {"metadata": {"name": "a"}}

    rig.writer.apply([Change(node)], "1")
    assert (rig.names(), rig.woken()) == (["a"], [])

    rig.writer.apply([Change(node, deleted=True)], "2")
    assert rig.woken() == ["a"]


def test_watch_resumes_after_a_drop_without_listing_again(fleet, proxy, rig):
    rig.follow()

    proxy.on("watch=true", status=500, times=1)
    proxy.drop_watches()
    add(fleet, "a")

    eventually(lambda: rig.names() == ["a"])
    assert len(proxy.seen("limit=")) == 1


def test_watch_that_goes_silent_is_replaced(fleet, proxy, rig):
    rig.follow(span=2)

    proxy.silence_watches()
    add(fleet, "a")

    eventually(lambda: rig.names() == ["a"])


def test_what_was_deleted_while_the_watch_expired_is_noticed(fleet, proxy, rig):
    add(fleet, "stays")
    doomed = add(fleet, "goes")
    rig.follow()
    rig.woken()

    proxy.on("watch=true", status=410, times=1, before=lambda _: fleet.api.delete(NODE, doomed))
    proxy.drop_watches()

    eventually(lambda: rig.names() == ["stays"])
    assert rig.woken() == ["goes"]


def test_kind_is_picked_up_when_its_crd_arrives_and_its_410_in_the_stream_leads_to_a_new_list(
    fleet, proxy, redis_server
):
    kind = Kind("example.com/v1", "Widget", "widgets")
    definition = crds.cluster_scoped(kind, {"type": "object"}, {"type": "object"}, {})
    rig = Rig(redis_server.redis, proxy.api(), replace(WATCH, cached=replace(NODES, kind=kind)))
    rig.follow()
    try:
        crds.install(fleet.api, [definition])
        fleet.api.create(kind, kind.new({"name": "w"}, spec={}))
        eventually(lambda: rig.names() == ["w"])
        rig.watch.stop()

        # Version 1 predates this kind, so the server itself ends the watch with a 410 event.
        rig.work_queue.redis.delete(rig.cache.objects_key)
        rig.watch = ListWatch(rig.api, kind, rig.writer)
        rig.watch._version = "1"
        lists = len(proxy.seen("limit="))
        threading.Thread(target=rig.watch.run, daemon=True).start()
        eventually(lambda: rig.names() == ["w"] and len(proxy.seen("limit=")) > lists)
    finally:
        rig.watch.stop()
        fleet.api.request("DELETE", CRD.path_of(definition))


def test_only_a_change_to_what_is_cached_wakes_a_key_and_indexes_follow_it(fleet, rig):
    owner = add(fleet, "owner")
    node = add(fleet, "a", labels={"rack": "r1"}, ownerReferences=[NODE.reference(owner)])
    rig.writer.apply([Change(node)], "1")
    assert rig.woken() == ["a"]

    rig.writer.apply([Change(fleet.patch(NODE, "a", {"metadata": {"annotations": {"noise": "1"}}}))], "2")
    assert rig.woken() == []

    rig.writer.apply([Change(fleet.patch(NODE, "a", {"metadata": {"labels": {"rack": "r10"}}}))], "3")
    rig.epoch.renew()
    assert rig.woken() == ["a"]
    assert rig.cache.find("rack", "r1", 0) == []
    assert rig.cache.find("rack", "r10", 0) == rig.cache.find(OWNER, uid_of(owner), 0) == rig.cache.get(["a"], 0)
    assert "annotations" not in rig.cache.get(["a"], 0)[0]["metadata"]


def test_object_that_cannot_be_trimmed_holds_up_no_other(fleet, proxy, redis_server):
    racked = Cached(NODE, lambda node: NODES.trim(node) | {"rack": labels_of(node)["rack"]})
    rig = Rig(redis_server.redis, proxy.api(), replace(WATCH, cached=racked))

    rig.writer.apply([Change(add(fleet, "bad")), Change(add(fleet, "good", labels={"rack": "r1"}))], "1")

    assert rig.names() == ["good"]


def test_changes_that_cancel_out_within_one_batch_still_wake_their_keys(fleet, rig):
    brief, restored = add(fleet, "brief"), add(fleet, "restored", labels={"rack": "r1"})
    rig.writer.apply([Change(restored)], "1")
    rig.woken()
    moved = {**restored, "metadata": {**restored["metadata"], "labels": {"rack": "r2"}}}

    rig.writer.apply([Change(brief), Change(moved), Change(brief, deleted=True), Change(restored)], "2")

    assert (rig.woken(), rig.names()) == (["brief", "restored"], ["restored"])
    assert [rig.cache.names("rack", rack) for rack in ("r1", "r2")] == [["restored"], []]


def test_pass_never_reads_older_than_its_keys_last_write(fleet, proxy, rig):
    node = add(fleet, "a")
    rig.writer.apply([Change(node)], version_of(node))
    context, cluster = rig.new_pass()
    written = cluster.edit(NODE, cluster.get(NODES, "a"), lambda _: {"metadata": {"labels": {"rack": "r1"}}})
    rig.work_queue.finish(context, Position("sync"), None)

    _, cluster = rig.new_pass()
    assert [name_of(each) for each in cluster.find(NODES, "rack", "r1")] == ["a"]
    assert labels_of(cluster.get(NODES, "a")) == {"rack": "r1"}

    rig.writer.apply([Change(written)], str(2**40))
    rig.epoch.renew()
    proxy.requests.clear()
    assert labels_of(cluster.get(NODES, "a")) == {"rack": "r1"}
    assert proxy.requests == []


def test_object_that_comes_with_the_lock_is_trusted_no_further_than_the_cache(fleet, proxy, rig):
    def requests_to_read(expected, change=None):
        rig.epoch.renew() if change != "watcher gone" else rig.work_queue.redis.hdel(
            rig.work_queue.state_key, "watched_until"
        )
        rig.woken()
        primary = Primary(rig.cache.objects_key, "a", rig.cache.position_key)
        context = rig.work_queue.begin("a", rig.work_queue.wake(["a"])[1][0].generation, primary)
        cluster = Cluster(rig.api, {NODE: rig.cache}, context, (NODE, context.name))
        proxy.requests.clear()
        node = cluster.get(NODES, "a")
        assert labels_of(node) == expected
        requests = len(proxy.requests)
        if change == "write":
            cluster.edit(NODE, node, lambda _: {"metadata": {"labels": {"rack": "r1"}}})
            assert labels_of(cluster.get(NODES, "a")) == {"rack": "r1"}
        rig.work_queue.finish(context, context.position, None)
        return requests

    rig.writer.apply([Change(node := add(fleet, "a"))], version_of(node))
    assert requests_to_read({}, "write") == 0
    assert requests_to_read({"rack": "r1"}) == 1
    rig.writer.apply([Change(fleet.node("a"))], str(2**40))
    assert requests_to_read({"rack": "r1"}) == 0
    assert requests_to_read({"rack": "r1"}, "watcher gone") == 1
    rig.writer.fall_behind()
    assert requests_to_read({"rack": "r1"}) == 1


def test_cache_is_not_trusted_while_its_watch_is_down_or_its_watcher_gone(rig):
    rig.writer.apply([], "5")
    rig.epoch.renew()
    assert rig.cache.get(["a"], 0) == []

    rig.writer.fall_behind()
    assert rig.cache.get(["a"], 0) is None

    rig.writer.apply([], "5")
    rig.epoch.end()
    assert rig.cache.get(["a"], 0) is None


def test_deposed_watcher_cannot_write(fleet, rig):
    Epoch(rig.work_queue)

    with pytest.raises(Fenced):
        rig.writer.apply([Change(add(fleet, "a"))], "1")
    assert rig.names() == []


def test_object_is_not_stored_between_another_changes_choice_of_keys_and_its_storing(redis_server):
    """A new policy would be too late for a node's change to wake it, and its pass too early to see that change."""

    def change(name):
        return [Change({"metadata": {"name": name, "uid": name, "resourceVersion": "1"}})]

    def keys_of_nodes(*_):
        newcomer.start()
        newcomer.join(0.2)
        return []

    def keys_of_newcomer(*_):
        nodes_seen.extend(rig.names())
        return []

    rig, nodes_seen = Rig(redis_server.redis, None, replace(WATCH, keys=keys_of_nodes)), []
    writer = CacheWriter(rig.epoch, Watch(Cached(CONFIG_MAP), keys_of_newcomer), lambda _: None)
    newcomer = threading.Thread(target=writer.apply, args=[change("policy"), "1"])

    rig.writer.apply(change("node"), "1")
    newcomer.join()

    assert nodes_seen == ["node"]
