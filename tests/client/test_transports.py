"""The same tests of the client, over Redis and over HTTP."""

import subprocess
import sys
from itertools import takewhile

import pytest

from orchestrator import Client, InvalidInput, Refused, UnknownCommand, UnknownRollout
from tests.support.accounts import Account
from tests.support.tools import ROOT
from tests.support.waiting import eventually


@pytest.fixture
def account(plane):
    return Account(plane, "read", "submit", "cancel", "approve", "freeze")


@pytest.fixture(params=["redis", "http"])
def client(request, account, stack, redis_server, monkeypatch, tmp_path):
    stack.start(workers=1)
    if request.param == "http":
        client = Client(request.getfixturevalue("serve")().url, token=account.token)
    else:
        monkeypatch.setenv("KUBECONFIG", account.kubeconfig(tmp_path))
        client = Client(redis_server.url)
    with client:
        yield client


def ids(statuses):
    return [each.id for each in statuses]


def test_commands_rollouts_approvals_and_events(fleet, client, account, proxy):
    fleet.nodes("a", "b")
    fleet.gate("sign-off", "beforeCommit", approval={"allowRequester": True})
    events = client.events(timeout=200)
    ready = next(events)
    assert (ready.kind, client.workers(), client.cluster()) == ("ready", 1, proxy.url)
    eventually(lambda: {each.name for each in client.nodes(pool="default")} == {"a", "b"})

    assert len(client.plan(candidates=["a"], launch=True).plan.node_claims) == 1
    for _ in range(2):
        client.submit(id="held", candidates=["a"], wait_for_nodes=["never"])
    assert (client.verdict("held", 60).phase, client.disrupting("node/a").command) == ("Waiting", "held")
    assert [(each.name, each.command) for each in client.nodes(only="held")] == [("a", "held")]
    assert client.wait(client.submit(id="second", candidates=["a"]).id, 60).reason == "Conflict"
    for mistake, error in [
        (lambda: client.submit(id="held", candidates=["b"]), Refused),
        (lambda: client.submit(candidate=["b"]), InvalidInput),
        (lambda: client.get("nothing"), UnknownCommand),
        (lambda: client.get("../status"), UnknownCommand),
        (lambda: client.wait("held", 0), TimeoutError),
        (lambda: client.list(phase="Done"), InvalidInput),
        (lambda: client.list(0), InvalidInput),
        (lambda: client.nodes(selector="a in"), InvalidInput),
        (lambda: next(client.events("yesterday")), InvalidInput),
        (lambda: client.rollouts.get(""), UnknownRollout),
        (lambda: client.rollouts.start(selector="rack=none"), Refused),
        (lambda: client.approve("held", "sign-off"), Refused),
    ]:
        with pytest.raises(error):
            mistake()
    client.cancel("held", 60)
    assert client.wait("held", 60).phase == "Cancelled"
    assert (ids(client.list(node="a")), ids(client.list(phase="Refused"))) == (["second", "held"], ["second"])

    assert client.freeze("drill \N{FIRE}").freeze.reason == "drill \N{FIRE}"
    assert client.wait(client.submit(candidates=["b"]).id, 60).reason == "Frozen"
    assert client.unfreeze().freeze.requested_by == account.user

    spec = {"name": "r", "nodePool": "default", "gates": ["sign-off"], "maxFailures": 1}
    assert set(client.rollouts.plan(spec).nodes) == {"a", "b"}
    assert client.rollouts.start(spec).requested_by == client.rollouts.start(spec).requested_by == account.user
    assert client.rollouts.pause("r").spec.paused and not client.rollouts.resume("r").spec.paused
    # Changes that one pass sees together are one entry of the history.
    eventually(lambda: client.rollouts.get("r").observed_generation == 3)
    assert client.rollouts.edit("r", max_parallel=2, settle="1ms").spec.max_parallel == 2
    assert client.rollouts.get("r").spec.settle
    assert client.rollouts.edit("r", settle=None).spec.settle is None
    with pytest.raises(InvalidInput, match="action"):
        client.rollouts.edit("r", action="drain")

    def awaiting_approval(rollout):
        return [each for each in client.list(rollout=rollout, only_open=True) if each.remedy]

    eventually(lambda: len(awaiting_approval("r")) == 2)
    first, second = awaiting_approval("r")
    client.reject(first.id, "sign-off", "not yet")
    assert client.approve(second.id, "sign-off").decided_by == account.user
    assert (ended := client.rollouts.wait("r", 120)).progress == "1/2"
    assert "edited" in [each.change for each in ended.history if each.by == account.user]
    with pytest.raises(Refused, match="ended"):
        client.rollouts.edit("r", max_parallel=1)
    again = client.rollouts.retry("r").name
    assert [each.candidates for each in eventually(lambda: awaiting_approval(again))] == [first.candidates]
    assert (repeated := client.rollouts.retry("r")).name == again and repeated.spec.gates == ["sign-off"]
    client.rollouts.cancel(again)
    assert client.rollouts.wait(again, 60).phase == "Cancelled"
    assert [each.name for each in client.rollouts.list()] == [again, "r"]

    seen = list(takewhile(lambda each: each.data.get("name") != again, events))
    assert [each.data["phase"] for each in seen if each.data.get("id") == "second"] == ["Pending", "Refused"]
    assert [each.data["phase"] for each in seen if each.kind == "rollout"][-1] == "Failed"
    assert list(client.events(seen[2].id, timeout=0))[1:4] == seen[3:6]


@pytest.mark.thorough
def test_example_runs_a_rollout_with_only_a_url_and_a_token(plane, fleet, http):
    fleet.nodes("a")
    command = [sys.executable, ROOT / "examples/rollout_python.py", http.url, "default"]

    result = subprocess.run(
        command, env={"ORCHESTRATOR_API_TOKEN": Account(plane, "read", "submit").token}, timeout=100
    )

    assert (result.returncode, fleet.is_alive("a")) == (0, False)
