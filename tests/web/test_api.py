"""Commands, rollouts and events over HTTP, and the command line through it."""

import json
import os
import subprocess
import sys

import pytest
from celery import Celery

from orchestrator import pki
from orchestrator.api.documents import MAX_BYTES
from orchestrator.controllers.disruption.storage import feed
from orchestrator.controllers.disruption.storage.store import CommandStore
from orchestrator.sdk.testing.waiting import eventually
from tests.support.http import TOKEN, Http, cause
from tests.support.kubectl import program
from tests.support.stack import BIN, cli
from tests.support.tools import ROOT


def test_command_is_planned_submitted_followed_and_cancelled_and_each_mistake_is_named(fleet, stack, http):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b")
    document = {"id": "c", "candidates": ["a"], "launch": True}
    stream = http.events()
    start, kind, _ = next(stream)

    planned = http.post("/v1/commands?dryRun=true", document)
    assert (kind, planned.status, len(planned.json()["plan"]["nodeClaims"])) == ("ready", 200, 1)
    assert http.get("/v1/nodes/a").json() == {"disrupting": False}
    admitted = http.post("/v1/commands", b"\xef\xbb\xbfid: c\r\ncandidates: [node/a]  # YAML\r\nlaunch: true\r\n")
    assert (admitted.status, admitted.json()["phase"], admitted.headers["Location"]) == (
        201,
        "Waiting",
        "/v1/commands/c",
    )
    assert http.post("/v1/commands", document).status == 200
    holder = {"disrupting": True, "command": "c", "role": "candidate"}
    assert http.get(f"/v1/nodes/{fleet.node('a')['spec']['providerID']}").json() == holder

    conflicting = http.post("/v1/commands", {"candidates": ["a"]})
    assert (*cause(conflicting), conflicting.json()["phase"]) == (409, "Conflict", "Refused")
    for response, expected, words in [
        (http.post("/v1/commands", document | {"candidates": ["b"]}), (409, "Taken"), "different command"),
        (http.post("/v1/commands", {"candidate": ["b"]}), (422, "InvalidInput"), "did you mean 'candidates'"),
        (http.post("/v1/commands", '{"candidates": ["b"], "candidates": []}'), (422, "InvalidInput"), "twice"),
        (http.post("/v1/commands", '{"candidates": ["\\ud800"]}'), (422, "InvalidInput"), "candidates"),
        (http.post("/v1/commands", "[" * 100_000), (422, "InvalidInput"), "nested too deeply"),
        (http.post("/v1/commands?dry_run=true", {"candidates": ["b"]}), (422, "InvalidInput"), "no such parameter"),
        (http.post("/v1/commands?dryRun=true&dryRun=false", {"candidates": ["b"]}), (422, "InvalidInput"), "twice"),
        (http.post("/v1/commands", " " * (MAX_BYTES + 1)), (413, "TooLarge"), "256 KiB"),
        (http.post("/v1/commands", iter([b" " * MAX_BYTES, b" "])), (413, "TooLarge"), "256 KiB"),
        (http.get("/v1/commands/nothing"), (404, "UnknownCommand"), "nothing"),
        (http.get("/v1/commands?after=yesterday"), (422, "InvalidInput"), "after"),
        (http.get("/v2/commands"), (404, "NotFound"), "no route"),
    ]:
        assert cause(response) == expected and words in response.json()["message"], response.data
    assert fleet.taints("b") == {}

    assert http.post("/v1/commands/c/cancel").status == 200
    ended = stack.finished("c")
    assert (ended.requested_by, ended.via, ended.phase) == ("api-token", "http", "Cancelled")
    assert "on request of api-token" in ended.message
    seen = []
    while not seen or seen[-1][2]["phase"] != "Cancelled":
        seen.append(next(stream))
    phases = [data["phase"] for _, _, data in seen if data["id"] == "c"]
    assert list(dict.fromkeys(phases)) == ["Pending", "Waiting", "RollingBack", "Cancelled"]
    assert list(http.events("?seconds=0", **{"Last-Event-ID": seen[1][0]}))[1:] == seen[2:]
    assert list(http.events(f"?seconds=0&after={start}"))[1:] == seen

    assert stack.finished(http.post("/v1/commands", {"id": "done", "candidates": ["b"]}).json()["id"]).committed_at
    assert cause(http.post("/v1/commands/done/cancel")) == (409, "TooLate")
    stack.redis.flushall()
    assert [kind for _, kind, _ in http.events(f"?seconds=0&after={seen[-1][0]}")] == ["ready", "reset"]
    entries = [json.loads(line) for line in stack.log().splitlines()]
    assert {"key": "c", "controller": "disruption", "event": "Cancelled"}.items() <= next(
        each for each in entries if each["event"] == "Cancelled"
    ).items()
    assert TOKEN not in stack.log()


def test_pages_cover_every_command_once_even_within_one_millisecond(stepper):
    template, commands = (
        stepper.client.submit(id="c-00", candidates=["a"]),
        CommandStore(stepper.store),
    )
    for number in range(1, 25):
        commands.submit(template.model_copy(update={"id": f"c-{number:02}"}))
    listed, after = [], None

    for _ in range(4):
        page, after = commands.newest(7, after=after)
        listed += [each.id for each in page]
        stepper.client.submit(candidates=["meanwhile"])

    assert (listed, after) == ([f"c-{number:02}" for number in reversed(range(25))], None)


def test_follower_that_has_fallen_off_the_end_of_the_feed_is_told_so(redis_server, monkeypatch):
    monkeypatch.setattr(feed, "LENGTH", 10)
    redis = redis_server.redis
    first = feed.end(redis)
    assert feed.after(redis, first) == []

    for _ in range(300):
        feed.add(redis, "command", "later")

    assert feed.after(redis, first) is None


@pytest.mark.thorough
def test_command_line_and_examples_work_through_a_server_with_tls(fleet, stack, serve, tmp_path):
    def certify():
        authority = pki.issue("CN=test-authority")
        leaf = pki.issue("CN=server", authority)
        for name, text in {
            "tls.key": leaf.key_pem,
            "tls.crt": leaf.certificate_pem,
            "ca.crt": authority.certificate_pem,
        }.items():
            (tmp_path / name).write_text(text)

    def remote(*arguments):
        return cli(*arguments, env=env)

    fleet.nodes("a", "b", "c")
    fleet.plain("p", "q", rack="r")
    stack.start(workers=1)
    certify()
    trust = {"ca_certs": str(tmp_path / "ca.crt")}
    http = serve(scheme="https", tls=trust, ORCHESTRATOR_TLS_CERT_DIR=str(tmp_path))
    untrusting = cli("list", "--server", http.url, env={"ORCHESTRATOR_API_TOKEN": TOKEN})
    assert (untrusting.returncode, "ORCHESTRATOR_SERVER_CA" in untrusting.stderr) == (4, True)
    certify()
    Http(http.url, **trust).awaited()
    env = {
        "ORCHESTRATOR_SERVER": http.url,
        "ORCHESTRATOR_API_TOKEN": TOKEN,
        "ORCHESTRATOR_SERVER_CA": trust["ca_certs"],
    }

    assert "Nothing was changed" in remote("replace", "a", "--dry-run").stdout
    assert json.loads(remote("replace", "a", "--id=first", "--wait", "-o", "json").stdout)["phase"] == "Succeeded"
    refused = remote("replace", "a")
    assert (refused.returncode, refused.stderr.count("\n"), "unknown node a" in refused.stderr) == (3, 1, True)
    assert remote("cancel", "first").returncode == 3
    assert [each["id"] for each in json.loads(remote("list", "--node=a", "--phase=succeeded", "-ojson").stdout)] == [
        "first"
    ]
    assert "by api-token, via http" in remote("get", "first").stdout

    assert json.loads(remote("rollout", "start", "-l", "rack=r", "--action=drain", "--dry-run", "-ojson").stdout)[
        "nodes"
    ] == ["p", "q"]
    assert cause(http.post("/v1/rollouts", {"selector": "rack=none"})) == (409, "Refused")
    assert cause(http.post("/v1/rollouts", {"nodePool": "default", "maxFailures": 2**70})) == (422, "InvalidInput")
    assert cause(http.post("/v1/rollouts", {"selector": "rack in"})) == (422, "InvalidInput")
    assert remote("rollout", "start", "--name=r", "-l", "rack=r", "--action=drain").returncode == 0
    assert http.post("/v1/rollouts", {"name": "r", "selector": "rack=r", "action": "drain"}).status == 200
    assert remote("rollout", "edit", "--max-failures=2").returncode == 0
    assert cause(http.post("/v1/rollouts", {"name": "r", "selector": "rack=r", "action": "drain"})) == (409, "Taken")
    assert [each["name"] for each in json.loads(remote("nodes", "-l", "rack=r", "-ojson").stdout)] == ["p", "q"]
    assert "Paused" in remote("rollout", "pause").stdout
    first = stack.client.get(eventually(lambda: http.get("/v1/rollouts/r").json()["nodes"][0].get("command")))
    assert (first.requested_by, first.via) == ("api-token", "rollout")
    assert "Cancelled" in remote("rollout", "cancel").stdout
    assert cause(http.post("/v1/rollouts/r/resume")) == (409, "TooLate")
    assert {"r"} == {data["name"] for _, kind, data in http.events("?after=0-0&seconds=0") if kind == "rollout"}

    for command, node, settings, via in [
        (["sh", ROOT / "examples/enqueue_curl.sh"], "b", env | {"CURL_CA_BUNDLE": trust["ca_certs"]}, "http"),
        ([sys.executable, ROOT / "examples/enqueue_python.py"], "c", stack.env, "python"),
        ([sys.executable, ROOT / "examples/enqueue_celery.py"], "nowhere", stack.env, "celery"),
    ]:
        result = subprocess.run(
            [*command, node], env={"PATH": "/usr/bin:/bin", **settings}, capture_output=True, timeout=100
        )
        status = stack.finished(f"replace-{node}")
        assert (result.returncode, status.via, bool(status.requested_by)) == (0, via, True), result.stderr
        assert status.phase == ("Refused" if via == "celery" else "Succeeded")
    assert len(json.loads(remote("list", "--limit=3", "-o", "json").stdout)) == 3


def test_worker_never_unpickles_a_message(stack, redis_server, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    stack.start(workers=1)
    with Celery(broker=redis_server.url, set_as_current=False) as app:
        app.send_task("orchestrator.submit", [Trap()], queue="disruption", serializer="pickle")
        app.send_task("orchestrator.submit", [{"id": "after", "candidates": ["a"]}], queue="disruption")

    assert stack.finished("after").reason == "UnknownNode"
    assert not (tmp_path / "unpickled").exists()


def test_shell_completion_offers_commands():
    words = {"_ORCHESTRATOR_COMPLETE": "complete_bash", "COMP_WORDS": "orchestrator rollout re", "COMP_CWORD": "2"}

    assert cli(env=words).stdout.split() == ["retry", "resume"]
    assert cli(env=words | {"COMP_WORDS": "orchestrator replace n"}).stdout.split() == []


def test_kubectl_runs_and_completes_it_as_a_plugin():
    def kubectl(*arguments):
        env = {"PATH": str(BIN), "KUBECONFIG": os.devnull}
        return subprocess.run([program(), *arguments], env=env, capture_output=True, text=True, timeout=100).stdout

    assert "Usage: kubectl orchestrator nodes" in kubectl("orchestrator", "nodes", "--help")
    assert kubectl("__complete", "orchestrator", "rollout", "re").split() == ["retry", "resume", ":4"]
