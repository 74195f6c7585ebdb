"""What a user is told about a Redis that answers but cannot serve, and the rights that the manual asks for."""

import json
import re

import pytest
from redis import Redis

from orchestrator import Client, Unavailable, UnknownCommand, controllers, processes
from orchestrator.engine import broker, rights, store
from orchestrator.runtime.redis_checks import check_redis
from orchestrator.sdk.testing.redis_server import RedisServer
from orchestrator.sdk.testing.waiting import eventually
from orchestrator.web.readiness import problems
from tests.support.http import Http
from tests.support.tools import ROOT

ENABLED = {"disruption": False}
MANUAL = (ROOT / "docs/reference/processes.md").read_text()


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*flags):
        started.append(RedisServer(tmp_path / "redis", *flags))
        return started[-1]

    yield start
    for each in started:
        each.kill()


def findings(url, result="fail"):
    return {each.check: each.detail for each in check_redis(store.connect(url), ENABLED) if each.result == result}


def assert_everyone_is_told(url, cause):
    with pytest.raises(Unavailable, match=cause) as raised:
        Client(url).submit(candidates=["a"])
    (unready,) = problems(store.connect(url), ENABLED)
    failed = findings(url)

    assert not re.search("EVALSHA|user_script", str(raised.value))
    assert cause in unready and "127.0.0.1" not in unready
    assert failed.keys() == {"redis"} and cause in failed["redis"]
    assert findings(url, "ok") == {}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("CONFIG SET maxmemory 1", "out of memory"),
        ("REPLICAOF 127.0.0.1 {unused}", "replica"),
        ("CONFIG SET min-replicas-to-write 1", "too few replicas"),
        ("ACL SETUSER default -time", "lacks a right"),
    ],
)
def test_redis_that_refuses_writes_is_blamed_and_not_the_workers(redis_server, command, cause):
    redis_server.redis.execute_command(*command.format(unused=processes.free_ports(1)[0]).split())

    assert_everyone_is_told(redis_server.url, cause)


def test_cluster_mode_is_named_whatever_the_database_and_the_slots(start):
    server = start("--cluster-enabled", "yes", "--cluster-port", str(processes.free_ports(1)[0]))
    assert_everyone_is_told(server.url, "cluster mode")
    assert_everyone_is_told(server.url.removesuffix("0") + "1", "cluster mode")

    server.redis.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    eventually(lambda: "cluster_state:ok" in server.redis.execute_command("CLUSTER", "INFO"))

    assert_everyone_is_told(server.url, "cluster mode")


@pytest.mark.parametrize(("version", "is_old"), [("6.2.14", True), ("7.0.0", False), ("10.0.1", False)])
def test_doctor_fails_a_version_before_7(redis_server, monkeypatch, version, is_old):
    info = redis_server.redis.info() | {"redis_version": version}
    monkeypatch.setattr(Redis, "info", lambda *_: info)

    assert ("Redis 7 or newer" in findings(redis_server.url).get("redis", "")) == is_old


def test_doctor_warns_before_redis_is_full(redis_server):
    redis_server.redis.set("ballast", "x" * 20_000_000)
    redis_server.redis.config_set("appendonly", "no")
    eventually(lambda: redis_server.redis.info()["used_memory"] < 30_000_000)
    redis_server.redis.config_set("maxmemory", int(redis_server.redis.info()["used_memory"] * 1.08))

    assert "% of maxmemory" in findings(redis_server.url, "warn")["redis"]


@pytest.mark.thorough
def test_full_redis_is_named_over_http_and_work_resumes_once_it_has_room(fleet, stack):
    fleet.plain("a")
    stack.start(workers=1)
    http = Http.serve(stack)

    stack.redis.config_set("maxmemory", 1)

    for response in (http.get("/readyz"), http.post("/v1/commands", {"candidates": ["a"]})):
        assert (response.status, b"out of memory" in response.data, b"script" in response.data) == (503, True, False)
    doctor = stack.cli("doctor", "-o", "json")
    assert [each["check"] for each in json.loads(doctor.stdout) if each["result"] == "fail"] == ["redis"]
    eventually(lambda: "out of memory" in stack.log(stack.watcher) and "out of memory" in stack.log(*stack.workers))

    stack.redis.config_set("maxmemory", 0)

    stack.client.submit(id="c", candidates=["a"], action="drain")
    assert stack.finished("c").phase == "Succeeded"


def documented_rule():
    return re.search(r"ACL SETUSER orchestrator on >PASSWORD(.*?)```", MANUAL, re.DOTALL)[1].split()


def add_user(server, rule):
    server.redis.execute_command("ACL", "SETUSER", "orchestrator", "reset", "on", ">secret", *rule)
    return f"redis://orchestrator:secret@127.0.0.1:{server.port}/0"


def test_doctor_misses_each_part_of_the_documented_rule_and_changes_nothing(redis_server):
    rule = documented_rule()
    assert "redis" not in findings(add_user(redis_server, rule))

    for part in (each for each in rule if not each.startswith("-")):
        url = add_user(redis_server, [each for each in rule if each != part])
        found = check_redis(store.connect(url), {each.name: bool(each.webhook) for each in controllers.load_all()})
        assert any(each.result == "fail" and "lacks" in each.detail for each in found), part

    assert "LPUSH, PSUBSCRIBE" in findings(add_user(redis_server, [*rule, "-lpush", "-psubscribe"]))["redis"]
    assert redis_server.redis.dbsize() == 0


@pytest.mark.thorough
def test_documented_rule_is_enough_for_a_replacement_and_doctor_checks_all_that_it_used(fleet, redis_server, stack):
    fleet.nodes("a")
    fleet.workload("solo")
    stack.env["ORCHESTRATOR_REDIS_URL"] = add_user(redis_server, documented_rule())
    stack.redis.config_resetstat()
    stack.start(workers=1)
    http = Http.serve(stack)

    assert stack.cli("replace", "a", "--wait").returncode == 0
    assert broker.celery_app(stack.env["ORCHESTRATOR_REDIS_URL"]).control.ping(timeout=60, limit=1)
    assert {http.get(path).status for path in ("/readyz", "/metrics", "/v1/commands", "/v1/overview")} == {200}

    used = {re.split("[_|]", name)[1].upper() for name in stack.redis.info("commandstats")}
    assert {each["object"].partition("|")[0] for each in stack.redis.acl_log(100)} <= {"client"}
    assert used - {line[0] for line in rights.samples(["disruption"])} <= {"AUTH", "CLIENT", "CONFIG", "HELLO"}


def test_redis_without_a_disk_accepts_a_command_only_once_the_cluster_has_it(fleet, stack, monkeypatch):
    stack.redis.config_set("appendonly", "no")
    fleet.plain("a")
    fleet.gate("person", "beforeCommit", approval={})
    command = {"id": "c", "candidates": ["a"], "action": "drain", "gates": ["person"]}
    with monkeypatch.context() as hurried:
        hurried.setattr("orchestrator.client.redis._RECORD_SECONDS", 0.1)
        with pytest.raises(Unavailable, match="send it again with the id c"):
            stack.client.submit(command)
    with pytest.raises(UnknownCommand, match="no worker has recorded"):
        stack.client.get("c")
    stack.redis.flushall()
    stack.start(workers=1)

    stack.client.submit(command)

    assert fleet.record("c")
