"""The same tests of the client over Redis, over HTTP, and as the command line has it: with Redis, or without."""

import pytest

from orchestrator import Client, InvalidInput, Refused, UnknownCommand, UnknownRollout
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.client.identity import local_user
from orchestrator.client.public import connect
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.sdk.testing.waiting import eventually

GATED = {"action": "drain", "gates": ["sign-off"]}
# No verb of the command line follows events.
WITH_EVENTS = ["redis", "http", "cli"]


@pytest.fixture(params=["redis", "http", "cli", "kubeconfig"])
def way(request):
    return request.param


@pytest.fixture
def client(way, site, monkeypatch):
    if way == "http":
        client = Client(site.http.url, token=site.account.token)
    else:
        monkeypatch.setenv("KUBECONFIG", site.kubeconfig)
        url = None if way == "kubeconfig" else site.redis_server.url
        client = Client(url) if way == "redis" else connect(redis_url=url)
    with client:
        yield client


def ids(statuses):
    return [each.id for each in statuses]


def awaiting_approval(client, rollout):
    return [each for each in client.list(rollout=rollout, only_open=True) if each.remedy]


def test_it_names_the_cluster_and_counts_its_workers(site, client):
    assert (client.cluster(), client.workers()) == (site.plane.api.host, 1)


def test_repeated_submission_is_one_command_under_the_callers_name(site, client, way, own):
    first, again = (client.submit(id=own, candidates=[own]) for _ in range(2))

    user = site.account.user
    signature = local_user("python") if way == "redis" else (user, "kubernetes" if way == "kubeconfig" else way)
    assert (again.submitted_at, (again.requested_by, again.via)) == (first.submitted_at, signature)
    assert (client.verdict(own, 60).reason, ids(client.list(q=own))) == ("UnknownNode", [own])
    with pytest.raises(Refused, match="different command"):
        client.submit(id=own, candidates=["another"])


def test_command_holds_its_node_until_it_is_cancelled(client, nodes, own):
    node = nodes[0]
    client.submit(GATED, id=own, candidates=[node])
    assert (client.verdict(own, 60).phase, client.disrupting(f"node/{node}").command) == ("Waiting", own)
    eventually(lambda: [each.name for each in client.nodes(selector=f"test={own}", only="held")] == [node])
    assert own in [each.name for each in client.transport.in_flight().items]
    with pytest.raises(TimeoutError, match=f"command {own} is still Waiting"):
        client.wait(own, 0)
    rival = client.wait(client.submit(GATED, candidates=[node]).id, 60)

    client.cancel(own, 60)

    assert (rival.reason, client.wait(own, 60).phase, client.disrupting(node)) == ("Conflict", "Cancelled", None)
    assert ids(client.list(node=node)) == [rival.id, own]
    assert ids(client.list(node=node, phase="Refused")) == ids(client.list(1, node=node)) == [rival.id]


def test_approved_command_runs_to_its_end_and_is_then_too_late_to_cancel(site, client, nodes, own):
    client.submit(GATED, id=own, candidates=nodes[:1])
    eventually(lambda: client.get(own).remedy)
    with pytest.raises(Refused, match="no such gate"):
        client.approve(own, "another")

    assert client.approve(own, "sign-off").decided_by == site.account.user

    assert client.wait(own, 60).phase == "Succeeded"
    with pytest.raises(Refused, match="too late"):
        client.cancel(own)


def test_dry_runs_plan_every_node_and_store_nothing(site, client, nodes, own):
    status = client.plan(GATED, candidates=nodes)
    rollout = client.rollouts.plan(GATED, name=own, selector=f"test={own}")

    assert [each.name for each in status.plan.gates] == [each.name for each in rollout.plan.gates] == ["sign-off"]
    assert sorted(rollout.nodes) == nodes
    assert status.plan.forecast and rollout.plan.forecast
    assert sorted(client.transport.rollout_nodes(RolloutRequest(**GATED, selector=f"test={own}"))) == nodes
    assert (client.list(q=own), site.fleet.api.get(NODE_ROLLOUT, own)) == ([], None)


def test_command_is_found_by_the_workload_that_it_moved_and_has_it_in_its_account(site, client, nodes, own):
    app = f"app{own[1:]}"
    site.fleet.workload(app, pod={"nodeSelector": {"test": own}})
    (home,) = site.fleet.homes(app)

    status = client.wait(client.submit(candidates=[home], action="drain").id, 60)

    assert [(each.title, each.moves) for each in status.account] == [(f"Deployment default/{app}", 1)]
    for words in (app, f"default/{app}", f"Deployment default/{app}", f"deployment/{app}"):
        assert ids(client.list(q=words)) == [status.id]
    assert client.list(q=f"statefulset/{app}") == client.list(q=f"other/{app}") == []


def test_each_mistake_raises_the_same_error(client):
    for mistake, error, words in [
        (lambda: client.submit(candidate=["b"]), InvalidInput, "did you mean 'candidates'"),
        (lambda: client.get("nothing"), UnknownCommand, "no command has the id 'nothing'"),
        (lambda: client.get("../status"), UnknownCommand, "no command has the id"),
        (lambda: client.cancel("what?"), UnknownCommand, r"no command has the id 'what\?'"),
        (lambda: client.list(phase="Done"), InvalidInput, "phase"),
        (lambda: client.list(0), InvalidInput, "at least 1"),
        (lambda: client.nodes(selector="a in"), InvalidInput, "selector"),
        (lambda: client.rollouts.get(""), UnknownRollout, "no rollout named ''"),
        (lambda: client.rollouts.pause("nothing"), UnknownRollout, "no rollout named 'nothing'"),
        (lambda: client.rollouts.edit("nothing", action="drain"), InvalidInput, "action"),
        (lambda: client.rollouts.start(selector="rack=none"), Refused, "--allow-empty"),
        (lambda: client.rollouts.plan(selector="rack=none"), Refused, "--allow-empty"),
        (lambda: client.rollouts.plan(selector="a in"), InvalidInput, "selector"),
        (lambda: client.approve("nothing", "sign-off"), UnknownCommand, "no admitted command"),
    ]:
        with pytest.raises(error, match=words):
            mistake()


def test_freeze_refuses_commands_until_it_ends(site, client, nodes):
    try:
        assert client.freeze("drill \N{FIRE}").freeze.reason == "drill \N{FIRE}"
        assert client.wait(client.submit(GATED, candidates=nodes).id, 60).reason == "Frozen"
    finally:
        ended = client.unfreeze().freeze

    assert (ended.requested_by, client.transport.freeze_report().freeze) == (site.account.user, None)


@pytest.mark.parametrize("way", WITH_EVENTS)
def test_events_tell_each_change_and_resume_where_they_left_off(client, own):
    with pytest.raises(InvalidInput, match="not the id of an event"):
        next(client.events("yesterday"))
    events = client.events(timeout=60)
    ready = next(events)
    client.submit(id=own, candidates=[own])

    ours = (each for each in events if each.data.get("id") == own)
    pending, refused = next(ours), next(ours)

    assert (ready.kind, pending.data["phase"], refused.data["phase"]) == ("ready", "Pending", "Refused")
    assert [each for each in client.events(pending.id, timeout=0) if each.data.get("id") == own] == [refused]


def test_rollout_is_stored_as_it_was_given_and_shown_with_its_defaults(site, client, nodes, own):
    spec = {"nodes": nodes, "paused": True, "maxFailures": 2, "action": "reboot", "command": {"timeout": "1h"}}

    first, again = (client.rollouts.start(spec, name=own) for _ in range(2))

    assert (first.name, again.name, again.requested_by) == (own, own, site.account.user)
    assert site.fleet.api.get(NODE_ROLLOUT, own)["spec"] == spec
    shown = client.rollouts.get(own).document()
    assert {"maxParallel": 1, "maxFailures": 2, "cancelled": False}.items() <= shown.items()
    assert {"timeout": "1h", "drainTimeout": "1h", "force": False}.items() <= shown["command"].items()
    assert "surge" not in shown["command"]
    with pytest.raises(Refused, match="a different rollout"):
        client.rollouts.start(spec, name=own, command={"timeout": "1h", "surge": False})


def test_rollout_can_be_changed_until_it_has_ended(site, client, way, nodes, own):
    rollouts, events = client.rollouts, (client if way in WITH_EVENTS else site.stack.client).events(timeout=60)
    next(events)
    rollouts.start(GATED, name=own, nodes=nodes)

    assert rollouts.pause(own).spec.paused and not rollouts.resume(own).spec.paused
    # Changes that one pass sees together are one entry of the history.
    eventually(lambda: rollouts.get(own).observed_generation == 3)
    assert rollouts.edit(own, max_parallel=2, settle="1ms").spec.max_parallel == 2
    assert rollouts.get(own).spec.settle and rollouts.edit(own, settle=None).spec.settle is None
    eventually(lambda: rollouts.get(own).observed_generation == 5)
    with pytest.raises(TimeoutError, match=f"rollout {own} is still Running"):
        rollouts.wait(own, 0)
    rollouts.cancel(own)

    assert (ended := rollouts.wait(own, 60)).phase == "Cancelled"
    assert "edited" in [each.change for each in ended.history if each.by == site.account.user]
    assert "Cancelled" in (each.data["phase"] for each in events if each.data.get("name") == own)
    with pytest.raises(Refused, match="ended"):
        rollouts.edit(own, max_parallel=1)


def test_retry_is_one_rollout_of_the_nodes_that_failed(client, nodes, own):
    client.rollouts.start(GATED, name=own, nodes=nodes)
    (first,) = eventually(lambda: awaiting_approval(client, own))
    client.reject(own, "sign-off", "not yet")
    assert client.rollouts.wait(own, 60).phase == "Failed"

    retry, again = (client.rollouts.retry(own) for _ in range(2))

    assert (retry.name, again.name, again.spec.gates) == (f"{own}-retry-1", retry.name, ["sign-off"])
    assert [each.partition("@")[0] for each in again.spec.nodes] == first.candidates
    assert [each.name for each in client.rollouts.list() if own in each.name] == [retry.name, own]


def test_editing_a_rollout_that_overrides_a_check_takes_the_right_to_override(site, client, nodes, own):
    spec = {"nodes": nodes, "action": "drain", "paused": True, "command": {"override": ["pdb"]}}
    site.fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": own}, spec=spec))

    with pytest.raises(Refused, match="the verb 'override'"):
        client.rollouts.edit(own, max_parallel=2)

    assert site.fleet.api.get(NODE_ROLLOUT, own)["spec"] == spec
