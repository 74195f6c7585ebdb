"""Redis as a provider runs it: one address that moves in a failover, a user with few rights, and a memory limit."""

from urllib.parse import urlsplit

import pytest

from orchestrator import Client, processes
from orchestrator.engine import broker, store
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import eventually
from tests.support.certificates import Bare
from tests.support.servers.relays import Relay
from tests.support.stack import Stack


class Pair:
    """A primary and its replica behind one address."""

    def __init__(self, folder):
        self.old, self.new = RedisServer(folder / "old"), RedisServer(folder / "new")
        password = urlsplit(self.old.url).password
        for each in (self.old, self.new):
            each.redis.config_set("masterauth", password)
            each.redis.config_set("repl-diskless-sync-delay", 0)
        self.new.redis.execute_command("ACL", "SETUSER", "default", f">{password}")
        self.new.redis.replicaof("127.0.0.1", self.old.port)
        self.address = Relay(self.old.port)
        self.url, self.redis = f"redis://:{password}@127.0.0.1:{self.address.port}/0", self.old.redis

    def fail_over(self):
        eventually(lambda: self.new.redis.info("replication")["master_link_status"] == "up")
        self.new.redis.replicaof("NO", "ONE")
        self.address.target = self.new.port
        self.old.redis.replicaof("127.0.0.1", self.new.port)


@pytest.fixture
def pair(tmp_path):
    pair = Pair(tmp_path)
    with pair.address:
        yield pair
    pair.old.kill()
    pair.new.kill()


@pytest.mark.parametrize("serves_stale_data", ["yes", "no"])
def test_first_write_after_a_failover_reaches_the_new_primary(pair, serves_stale_data):
    pair.old.redis.config_set("replica-serve-stale-data", serves_stale_data)
    client, plain, scripted = Client(pair.url), store.connect(pair.url), store.connect(pair.url)
    assert (client.list(), plain.ping(), scripted.ping()) == ([], True, True)

    pair.fail_over()

    assert plain.set("plain", 1) and scripted.eval("return redis.call('SET', KEYS[1], 1)", 1, "scripted")
    client.submit(id="c", candidates=["a"])
    assert Client(pair.new.url).get("c").phase == "Pending"


def test_command_outlives_a_failover_without_sentinel(plane, fleet, pair, tmp_path):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack = Stack(plane.kubeconfig, pair, tmp_path)
    try:
        stack.start(workers=1)
        replacement = stack.waiting("c", candidates=["a"], launch=True).nodes[1].name

        pair.fail_over()
        fleet.initialize(replacement)

        assert stack.finished("c").phase == "Succeeded"
        eventually(lambda: pair.new.redis.pubsub_numpat())
    finally:
        stack.close()


def test_authority_that_redis_cli_accepts_is_accepted(tmp_path):
    authority = Bare(tmp_path, "authority", is_authority=True)
    pem, (port,) = str(Bare(tmp_path, "localhost", authority).path), processes.free_ports(1)
    tls = ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    server = RedisServer(tmp_path / "redis", *tls)
    url = f"rediss://:{urlsplit(server.url).password}@localhost:{port}/0?ssl_ca_certs={authority.path}"
    try:
        assert Client(url).list() == []
        assert broker.celery_app(url).send_task("any")
    finally:
        server.kill()
