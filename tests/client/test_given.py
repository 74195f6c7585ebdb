"""A client sends what its caller gave, and leaves the defaults to the release that does the work."""

import html
import json
import re

import pytest

from orchestrator import Client, Command, Refused
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.client.arguments import as_given, parse
from orchestrator.client.server import Server
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from tests.support.http import TOKEN, Http


def test_a_default_is_sent_only_if_it_was_given():
    command = Command(candidates=["a"], force=False, surge=None, wait_for_new_nodes={"selector": "new"})

    assert as_given(command) == {"candidates": ["a"], "force": False, "waitForNewNodes": {"selector": "new"}}


def test_what_is_assigned_or_changed_in_place_counts_as_given():
    command, request = Command(candidates=["a"]), RolloutRequest(selector="rack")
    command.surge = request.command.surge = False
    command.replacements.append("b")
    request.max_parallel = 1

    assert as_given(command) == {"candidates": ["a"], "surge": False, "replacements": ["b"]}
    assert as_given(request) == {"selector": "rack", "maxParallel": 1, "command": {"surge": False}}


def test_keywords_beside_a_model_bring_no_defaults_along():
    command = parse(Command, Command(candidates=["a"], gates=["g"]), {"drain_timeout": "2h"})

    assert as_given(command) == {"candidates": ["a"], "gates": ["g"], "drainTimeout": "2h"}


def test_commands_go_over_http_as_they_were_given(http, monkeypatch):
    def noting(self, *arguments, body=None, **options):
        bodies.append(body)
        return request(self, *arguments, body=body, **options)

    request, bodies = Server.request, []
    monkeypatch.setattr(Server, "request", noting)

    with Client(http.url, token=TOKEN) as client:
        client.submit(Command(id="model", candidates=["a"]))
        client.submit(id="keywords", candidates=["a"], surge=False)
        client.plan(candidates=["a"])

    assert bodies == [
        {"id": "model", "candidates": ["a"]},
        {"id": "keywords", "candidates": ["a"], "surge": False},
        {"candidates": ["a"]},
    ]


@pytest.fixture(params=["kubeconfig", "http"])
def rollouts(request, stack, redis_server, monkeypatch):
    stack.start(workers=1)
    if request.param == "http":
        client = Client(Http.serve(stack).url, token=TOKEN)
    else:
        monkeypatch.setenv("KUBECONFIG", stack.env["KUBECONFIG"])
        client = Client(redis_server.url)
    with client:
        yield client.rollouts


def test_rollout_is_stored_as_it_was_given_and_no_surge_is_another_body_than_unset(fleet, rollouts):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    chosen = {"nodePool": "default", "action": "replace"}
    specs = {
        "unset": chosen | {"command": {"timeout": "1h"}},
        "off": chosen | {"command": {"timeout": "1h", "surge": False}},
    }

    for name, spec in specs.items():
        assert rollouts.start(spec, name=name).name == rollouts.start(spec, name=name).name == name
        assert fleet.api.get(NODE_ROLLOUT, name)["spec"] == spec
    for name, other in (("unset", "off"), ("off", "unset")):
        with pytest.raises(Refused, match="a different rollout"):
            rollouts.start(specs[other], name=name)


def test_rollout_shows_the_defaults_that_it_was_not_given(fleet, rollouts):
    fleet.pool(launch="hold")
    fleet.nodes("a")
    rollouts.start({"nodePool": "default", "maxFailures": 2, "command": {"timeout": "1h"}}, name="r")

    shown = rollouts.get("r").document()

    spec = {"action": "replace", "maxParallel": 1, "maxFailures": 2, "paused": False, "cancelled": False}
    assert spec.items() <= shown.items()
    assert {"timeout": "1h", "drainTimeout": "1h", "force": False}.items() <= shown["command"].items()
    assert "surge" not in shown["command"]


def test_the_dashboards_button_starts_what_was_filled_in(fleet, http):
    fleet.nodes("a")
    form = {"nodes": ["a"], "canary": 1, "command": {"provider": "karpenter"}}

    page = http.post("/ui/plan", form).data.decode()

    body = json.loads(html.unescape(re.search(r'data-body="(.*?)"', page)[1]))
    assert body.pop("name").startswith("rollout-")
    assert body == form
