"""Only one installation acts on a cluster, and only one cluster is served by a Redis."""

import pytest
from redis import Redis

from orchestrator import Phase, Refused, Unavailable
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import LEASE
from orchestrator.kube.objects.meta import namespace_of
from orchestrator.runtime.installation import Installation, find_lease, own_lease
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.settings import Settings


@pytest.fixture
def rival(tmp_path):
    server = RedisServer(tmp_path / "rival")
    yield {"ORCHESTRATOR_REDIS_URL": server.url}
    server.kill()


@pytest.mark.thorough
def test_rival_is_shut_out_until_it_takes_over_and_then_inherits_the_commands(fleet, stack, rival):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack.start(workers=1)
    replacement = stack.waiting("c", candidates=["a"], launch=True).nodes[1].name

    for role in ("worker", "watcher"):
        refused = stack.cli(role, env=rival)
        assert refused.returncode == 3
        assert "--take-over" in refused.stderr

    assert stack.cli("install", "--take-over", env=rival).returncode == 0
    assert stack.watcher.wait(60) == 3
    fleet.initialize(replacement)
    stack.until("c", lambda status: "belongs to installation" in stack.log(stack.workers[0]))
    assert fleet.is_alive("a")

    stack.spawn("watcher", env=rival)
    stack.spawn("worker", env=rival)
    eventually(lambda: fleet.record("c")["status"]["phase"] == Phase.SUCCEEDED)


def test_redis_that_served_another_cluster_is_refused_before_this_one_is_touched(proxy, stack):
    stack.redis.hset(store.BINDING, mapping={"cluster": "another", "installation": "x", "address": "elsewhere"})

    refused = stack.cli("worker")

    assert refused.returncode == 3
    assert "serves another cluster (elsewhere)" in refused.stderr
    assert proxy.seen("^(?!GET)") == []


def test_redis_before_version_7_is_refused_before_anything_is_written(proxy, redis_server, monkeypatch):
    monkeypatch.setattr(Redis, "info", lambda *_: {"redis_version": "6.2.14"})

    with pytest.raises(Unavailable, match=r"it is version 6\.2\.14; upgrade it to Redis 7 or newer"):
        Installation.join(Settings(redis_url=redis_server.url), ["disruption"], proxy.api())

    assert (proxy.seen("^(?!GET)"), redis_server.redis.dbsize()) == ([], 0)


def test_second_watcher_stands_by_until_the_first_stops(proxy, stack):
    stack.start(workers=0)
    standby = stack.spawn("watcher")
    looks = len(proxy.seen("GET .*/leases/"))
    eventually(lambda: len(proxy.seen("GET .*/leases/")) > looks + 3)
    assert "synced" not in stack.log(standby)

    stack.watcher.terminate()

    assert stack.watcher.wait(60) == 0
    eventually(lambda: "synced" in stack.log(standby))


def test_installations_find_each_other_where_nobody_may_write_to_kube_system(fleet, proxy):
    proxy.on("PATCH .*/kube-system/leases/", status=403)
    try:
        assert namespace_of(own_lease(proxy.api(), "first", "disruption")) == "default"
        with pytest.raises(Refused, match="belongs to installation 'first'"):
            own_lease(fleet.api, "second", "disruption")
    finally:
        fleet.api.delete(LEASE, find_lease(fleet.api, "disruption"))


def test_of_two_installations_that_both_find_no_lease_one_gets_it(fleet):
    def find_none_once(*_):
        del fleet.api.get

    own_lease(fleet.api, "first", "disruption")
    fleet.api.get = find_none_once

    with pytest.raises(Refused, match="belongs to installation 'first'"):
        own_lease(fleet.api, "second", "disruption")
