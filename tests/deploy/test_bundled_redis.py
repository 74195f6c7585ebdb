"""The script that starts the chart's Redis, on real Redis servers behind a stand-in for their Service."""

import subprocess
import uuid

import pytest
import yaml
from redis import Redis, RedisError

from orchestrator.engine import store
from orchestrator.sdk.testing.waiting import eventually
from tests.deploy.test_chart import CHART
from tests.support import tools

PASSWORD = "a \"b' $c\\d"


class Pod:
    def __init__(self, host, container):
        self._host, self._container, self._name = host, container, uuid.uuid4().hex
        self._probe = container["readinessProbe"]["exec"]["command"]
        self.start_container()
        self.address = self._env["REDIS_SELF"]
        self.redis = Redis(self.address, self._env["REDIS_PORT"], password=PASSWORD, decode_responses=True, retry=None)

    def start_container(self):
        env = {each["name"]: each.get("value", PASSWORD) for each in self._container["env"]}
        running = self._host.run(self._name, self._container["command"], env)
        self.process, self._env = running.process, running.env

    def ready(self):
        eventually(self.is_ready)
        return self

    def is_ready(self):
        return subprocess.run(self._probe, env=self._env, capture_output=True).returncode == 0


@pytest.fixture
def start(host):
    rendered = tools.run("helm", "template", CHART, "--set=image.repository=x", "--show-only=templates/redis.yaml")
    (deployment,) = (each for each in yaml.safe_load_all(rendered.stdout) if each["kind"] == "Deployment")
    return lambda: Pod(host, deployment["spec"]["template"]["spec"]["containers"][0])


def test_successor_takes_over_the_data_and_does_not_pass_for_a_failover(start):
    old = start().ready()
    old.redis.set("kept", "yes")

    new = start().ready()

    assert (new.redis.get("kept"), new.redis.set("more", 1), old.is_ready()) == ("yes", True, False)
    assert (int(str(new.redis.info("replication")["master_replid2"])), store.is_durable(new.redis)) == (0, False)
    with pytest.raises(RedisError):
        old.redis.ping()


def test_redis_that_its_service_has_dropped_stops_serving_once_a_newer_one_answers(host, start):
    old = start().ready()
    host.redis_service.endpoints.remove(old.address)
    eventually(lambda: old.redis.info()["uptime_in_seconds"] > 2)
    assert old.is_ready()

    new = start().ready()

    eventually(lambda: not old.is_ready())
    with pytest.raises(RedisError):
        old.redis.ping()
    assert new.is_ready()


def test_successor_that_cannot_copy_the_data_starts_again_empty(start):
    old = start().ready()
    old.redis.execute_command("ACL SETUSER default -psync -sync")
    new = start()
    eventually(lambda: old.redis.acl_log())

    old.process.kill()

    new.process.wait(60)
    new.start_container()
    assert new.ready().redis.set("more", 1)


def test_replaced_redis_that_is_restarted_serves_again_only_once_its_successor_has_gone(start):
    def connections():
        return new.redis.info()["total_connections_received"]

    old = start().ready()
    new = start().ready()
    old.process.kill()
    before = connections()

    old.start_container()

    eventually(lambda: connections() > before + 8)
    assert (new.redis.set("more", 1), old.is_ready()) == (True, False)
    new.process.kill()
    assert old.ready().redis.set("more", 1)
