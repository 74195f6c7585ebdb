"""Which way in is taken, and what that imports."""

import subprocess
import sys

import pytest

from orchestrator import Client, InvalidInput
from orchestrator.client.http import HttpTransport
from orchestrator.client.kubeconfig import KubeconfigTransport
from orchestrator.client.public import connect
from orchestrator.client.redis import RedisTransport

HEAVY = {"kubernetes", "fastapi", "flower", "rattler", "cryptography", "typer", "celery", "orchestrator.client.kube"}


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        ({}, HttpTransport),
        ({"redis_url": "redis://127.0.0.1:1"}, RedisTransport),
        ({"context": "c"}, KubeconfigTransport),
    ],
)
def test_flag_wins_over_the_variable_that_names_a_server(monkeypatch, flags, chosen):
    monkeypatch.setenv("ORCHESTRATOR_SERVER", "http://127.0.0.1:1")

    assert type(connect(**flags).transport) is chosen


def test_kubeconfig_serves_only_where_there_is_no_redis_or_a_context_is_named(monkeypatch):
    assert type(connect().transport) is KubeconfigTransport

    monkeypatch.setenv("ORCHESTRATOR_REDIS_URL", "redis://127.0.0.1:1")

    assert (type(connect().transport), type(connect(context="c").transport)) == (RedisTransport, KubeconfigTransport)


def test_two_ways_in_are_not_taken_together():
    with pytest.raises(InvalidInput, match="not both"):
        connect(redis_url="redis://127.0.0.1:1", context="c")
    with pytest.raises(InvalidInput, match="not both"):
        connect("http://127.0.0.1:1", "redis://127.0.0.1:1")


@pytest.mark.parametrize(
    ("url", "token", "words"),
    [
        ("redis://127.0.0.1:1", "secret", "https://"),
        ("https://", "secret", "https://host"),
        ("http://127.0.0.1:1", "se cret", "ASCII"),
    ],
)
def test_faulty_address_or_token_is_named_without_showing_the_token(url, token, words):
    with pytest.raises(InvalidInput, match=words) as raised:
        Client(url, token=token)

    assert token not in str(raised.value)


def test_service_that_only_enqueues_imports_nothing_heavy(redis_server):
    def loaded_by(program):
        command = [sys.executable, "-c", f"import sys; {program}; print(*sys.modules)"]
        return set(subprocess.check_output(command, input=redis_server.url, text=True).split())

    submit = "from orchestrator import Client; Client(input()).submit(candidates=['a'])"
    added = loaded_by(submit) - loaded_by("import redis")

    assert "orchestrator.client.redis" in added
    assert not added & HEAVY
