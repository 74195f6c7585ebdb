"""The command line as a user meets it."""

import json
import os
import pty
from pathlib import Path

import pytest
import yaml

from orchestrator.controllers.disruption.controller import CONTROLLER
from orchestrator.kube.objects.meta import name_of
from tests.support import forks
from tests.support.stack import cli


def assert_one_line(result, code, text):
    assert (result.returncode, result.stdout) == (code, "")
    assert len(result.stderr.splitlines()) == 1
    assert text in result.stderr


@pytest.mark.parametrize(
    ("document", "text"),
    [
        ("candidates: []", "name at least one node"),
        ("{candidates: [a], replacements: [a]}", "a is both a candidate and a replacement"),
        ("candidate: [a]", "unknown field 'candidate' (did you mean 'candidates'?)"),
        ("{candidates: [a], timeout: soon}", "timeout: 'soon' is not a duration"),
    ],
)
def test_malformed_command_exits_2_and_stores_nothing(redis_server, document, text):
    assert_one_line(cli("submit", "-f", "-", "--redis-url", redis_server.url, stdin=document), 2, text)
    assert redis_server.redis.dbsize() == 0


@pytest.mark.parametrize("arguments", [["replace", "a"], ["get", "c"], ["list"], ["wait", "c"], ["cancel", "c"]])
def test_redis_being_down_exits_4_without_showing_its_password(redis_server, arguments):
    redis_server.kill()

    result = cli(*arguments, env={"ORCHESTRATOR_REDIS_URL": redis_server.url})

    assert_one_line(result, 4, "cannot use Redis at 127.0.0.1")
    assert redis_server.redis.get_connection_kwargs()["password"] not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["list"], 4, "start `orchestrator up`"),
        (["list", "--redis-url", "localhost:6379"], 2, "must look like redis://"),
        (["install"], 4, "no kubeconfig"),
        (["install", "--controllers", "disrupt"], 2, "unknown controller 'disrupt'"),
        (["serve", "--http-port", "99999"], 2, "ORCHESTRATOR_HTTP_PORT"),
        (["submit", "-f", "missing.yaml"], 2, "cannot read missing.yaml"),
    ],
)
def test_missing_setup_is_explained(arguments, code, text):
    assert_one_line(cli(*arguments), code, text)


def test_submit_says_so_when_no_worker_is_running(redis_server):
    env = {"ORCHESTRATOR_REDIS_URL": redis_server.url}

    queued = cli("replace", "a", "-o", "json", env=env)
    assert (queued.returncode, json.loads(queued.stdout)["phase"]) == (0, "Pending")
    assert "no worker is running" in queued.stderr

    assert_one_line(cli("replace", "a", "--wait", env=env), 4, "no worker is running")


@pytest.mark.thorough
def test_life_of_a_command_from_the_shell(fleet, proxy, stack):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    stack.start()

    assert_one_line(stack.cli("replace", "nope"), 3, "unknown node nope")
    assert_one_line(stack.cli("release", "-y", "nope"), 3, "unknown node nope")
    assert_one_line(stack.cli("get", "nope"), 3, "no command has the id")
    assert proxy.writes() == []

    assert stack.cli("replace", "node/a", "--id", "first").stdout.startswith("first  Waiting")
    assert_one_line(stack.cli("replace", "a"), 3, "a is already a candidate in command first")
    for flags, phases in (([], ["Refused", "Waiting"]), (["--open"], ["Waiting"])):
        assert [each["phase"] for each in json.loads(stack.cli("list", "--node=a", *flags, "-ojson").stdout)] == phases
    assert len(stack.cli("list", "--open").stdout.splitlines()) == 2
    assert stack.cli("wait", "first", "--timeout", "1ms").returncode == 1
    assert stack.cli("cancel", "first").returncode == 0
    assert stack.cli("wait", "first").returncode == 1
    assert "Cancelled (Cancelled)" in stack.cli("get", "first").stdout

    done = stack.cli("submit", "-f", "-", "--wait", "-o", "json", stdin="id: second\ncandidates: [a]\n")
    assert (done.returncode, json.loads(done.stdout)["phase"]) == (0, "Succeeded")
    assert_one_line(stack.cli("cancel", "second"), 3, "too late")


def on_a_terminal(stack, answer, *arguments):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    try:
        return forks.run(forks.CLI, arguments, os.environ | stack.env, Path(os.ttyname(terminal)))
    finally:
        os.close(keyboard)
        os.close(terminal)


def test_on_a_terminal_it_names_the_cluster_and_nodes_and_asks_first(proxy, stack):
    stack.start(workers=1)

    for answer, stored in (("n", 0), ("y", 1)):
        result = on_a_terminal(stack, answer, "replace", "node-7")

        assert proxy.url in result.stderr
        assert "Delete:    node-7" in result.stderr
        assert len(stack.client.list()) == stored


def test_on_a_terminal_it_says_first_what_becomes_of_the_machines(fleet, stack):
    fleet.nodes("pooled")
    fleet.plain("plain")
    stack.start(workers=1)

    def question(*arguments):
        return on_a_terminal(stack, "n", *arguments).stderr

    assert "Machines:  are ended by karpenter" in question("replace", "pooled")
    assert "Machines:  keep running" in question("drain", "--delete", "plain", "--provider=none")
    left = question("replace", "plain", "--provider=autoscaler")
    assert "Wait for:  room for every pod" in left
    assert "Machines:  are left to their autoscaler" in left
    assert stack.client.list() == []


def test_install_prints_crds_and_policies_without_a_cluster():
    printed = list(yaml.safe_load_all(cli("install", "--dry-run").stdout))
    crds, policies = printed[: len(CONTROLLER.crds())], printed[len(CONTROLLER.crds()) :]

    assert list(map(name_of, crds)) == list(map(name_of, CONTROLLER.crds()))
    assert {each["kind"] for each in policies} == {
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "PriorityClass",
    }
