"""A client sends what its caller gave, and leaves the defaults to the release that does the work."""

from orchestrator import Command
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.client.arguments import as_given, parse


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
