"""What the client does about a Redis that loses its last writes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import Client, OrchestratorError, Refused
from orchestrator.engine import store
from orchestrator.sdk.testing.waiting import eventually

KEY = store.key("disruption", "command", "c")


def test_request_to_cancel_is_made_again_if_it_is_lost(redis_server):
    redis, client = redis_server.redis, Client(redis_server.url)
    client.submit(id="c", candidates=["a"])

    with ThreadPoolExecutor(1) as caller:
        cancelling = caller.submit(client.cancel, "c", 60)
        eventually(lambda: redis.hdel(KEY, "cancel"))
        eventually(lambda: redis.hget(KEY, "cancel"))

        # No worker is running, so only an error ends the wait.
        redis.hset(KEY, "version", "99")
        assert isinstance(cancelling.exception(), OrchestratorError)


def test_caller_is_told_if_its_id_has_gone_to_another_command(redis_server):
    client = Client(redis_server.url)
    client.submit(id="c", candidates=["a"])
    redis_server.redis.flushall()
    Client(redis_server.url).submit(id="c", candidates=["b"])

    with pytest.raises(Refused, match="belongs to a different command"):
        client.get("c")
