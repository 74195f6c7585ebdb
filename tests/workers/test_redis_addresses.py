"""Redis with a password, TLS and Sentinel."""

from contextlib import suppress

import pytest
from kombu.exceptions import OperationalError
from redis import RedisError

from orchestrator import Client, InvalidInput, Unavailable
from orchestrator.engine import broker, store
from orchestrator.engine.address import Address
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.settings import Settings
from tests.support.servers.sentinels import PASSWORD, Sentinels
from tests.support.stack import Stack


@pytest.fixture
def sentinels(tmp_path):
    sentinels = Sentinels(tmp_path / "sentinels", tls=True)
    yield sentinels
    sentinels.close()


@pytest.mark.parametrize(
    "url",
    [
        "localhost:6379",
        "amqp://:hunter2@host",
        "redis://:hunter2#@host",
        "redis://:hun/ter2@host",
        "redis://:hunter2@a,b",
        "redis://:hunter2@host/zero",
        "redis://:hunter2@host?ssl_ca_certs=/ca",
        "rediss://:hunter2@host?ssl_cert_reqs=none",
        "redis+sentinel://:hunter2@host",
    ],
)
def test_faulty_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput, match="must look like") as refusal:
        Address.parse(url)

    assert "ter2" not in str(refusal.value)


def test_password_setting_needs_no_escaping_and_keeps_the_user():
    url = Settings(redis_url="redis://ann@[::1]/2", redis_password=PASSWORD).find_redis_url()

    address = Address.parse(url)

    assert (address.username, address.password, address.location) == ("ann", PASSWORD, "[::1]:6379/2")


@pytest.mark.thorough
def test_command_outlives_a_failover_over_tls_and_an_unknown_authority_is_refused(plane, fleet, sentinels, tmp_path):
    direct = sentinels.url.partition("@")[0].replace("+sentinel", "") + f"@127.0.0.1:{sentinels.master()}"
    assert Client(f"{direct}?ssl_ca_certs={sentinels.folder / 'ca'}").list() == []
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        Client(direct).list()
    with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
        broker.celery_app(direct).send_task("any")
    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack = Stack(plane.kubeconfig, sentinels, tmp_path)
    try:
        stack.start(workers=1)
        replacement = stack.waiting("c", candidates=["a"], launch=True).nodes[1].name

        sentinels.kill(sentinels.master())
        fleet.initialize(replacement)

        assert stack.finished("c", timeout=120).phase == "Succeeded"
        assert "ss/w" not in stack.log() and "ss%2F" not in stack.log()
    finally:
        stack.close()


def test_thread_of_a_worker_follows_the_master(sentinels):
    redis = store.per_thread(sentinels.redis)
    redis.set("before", "")

    sentinels.kill(sentinels.master())

    def writes():
        with suppress(RedisError):
            return redis.set("after", "")

    eventually(writes)
