"""Providers that users bring, and commands that name a provider."""

import pytest

from orchestrator import Command, InvalidInput, Phase
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.custom.webhook import WebhookSource
from orchestrator.kube.client.errors import KubeError
from orchestrator.providers import Unavailable
from orchestrator.settings import Settings

PACKAGE = """
from orchestrator.providers import Machine

running = {"rack-1/a"}


class Racks:
    def describe(self, node):
        return Machine(id=f"rack-1/{node.name}") if node.labels.get("rack") else None

    def launch(self, key, machine_id, node):
        running.add("rack-1/b")
        return Machine(id="rack-1/b", node="b")

    def cancel(self, key):
        running.discard("rack-1/b")

    def terminate(self, machine_id):
        running.discard(machine_id)
"""


@pytest.fixture
def racks(tmp_path, monkeypatch):
    """An installed package with a provider."""
    (tmp_path / "racks.py").write_text(PACKAGE)
    (info := tmp_path / "racks-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: racks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[orchestrator.providers]\nracks = racks:Racks\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry.by_name.cache_clear()
    yield __import__("racks")
    registry.by_name.cache_clear()


def test_entry_point_is_found_from_the_node_and_replaces_its_machine(fleet, stepper, racks):
    fleet.plain("a", rack="r1")
    fleet.plain("other")
    assert stepper.refusal(candidates=["other"], provider=None)[1].startswith("other has no provider")

    assert stepper.start(candidates=["a"], launch=True).nodes[0].provider == "racks"
    assert racks.running == {"rack-1/a", "rack-1/b"}
    fleet.plain("b")

    assert (stepper.finish().phase, racks.running, fleet.node("a")) == (Phase.SUCCEEDED, {"rack-1/b"}, None)


def test_command_that_cannot_end_a_machine_says_so_in_its_plan_and_as_it_is_admitted(fleet, stepper):
    fleet.plain("a")
    warning = "a has no provider that can end its machine, so only its Node is deleted"

    assert stepper.plan(candidates=["a"]).plan.warnings == [warning]
    assert stepper.plan(candidates=["a"], action="drain").plan.warnings == []
    assert stepper.start(candidates=["a"]).warnings == [warning]


def test_provider_that_is_unknown_unconfigured_or_not_the_nodes_is_refused(fleet, stepper):
    fleet.plain("a")
    fleet.nodes("k")

    assert stepper.refusal("1", candidates=["a"], provider="aws")[1].startswith(
        "provider: there is no aws; the workers have"
    )
    assert "ORCHESTRATOR_PROVIDER_WEBHOOK_URL" in stepper.refusal("2", candidates=["a"], provider="webhook")[1]
    assert stepper.refusal("3", candidates=["a"], provider="aws-asg") == (
        "CannotTerminate",
        "a is not a machine of aws-asg",
    )
    assert stepper.refusal("4", candidates=["k"], provider="none")[1] == "k belongs to karpenter, and not to none"


@pytest.mark.parametrize("fields", [{"placement": False}, {"terminateFirst": True}, {"toNodePool": "p"}])
def test_autoscaler_takes_no_field_that_it_would_have_to_ignore(fields):
    with pytest.raises(InvalidInput, match="autoscaler"):
        Command.parse({"candidates": ["a"], "launch": True, "provider": "autoscaler", **fields})


def test_token_is_never_sent_over_plain_http_beyond_loopback(monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_URL", "http://machines.example.com")

    with pytest.raises(InvalidInput, match="use https"):
        Settings.load()


@pytest.mark.providers("webhook")
def test_wrong_token_refuses_the_command_and_is_not_shown(group, stepper, monkeypatch):
    group.start()
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN", "mistaken")

    reason, message = stepper.refusal(candidates=[group.old], launch=True, provider="webhook")

    assert (reason, "may not look at" in message, "mistaken" in message) == ("CannotLaunch", True, False)


@pytest.mark.parametrize(
    ("code", "body", "words"),
    [(200, "{}", "breaks the contract"), (404, "", "404"), (200, " " * 70_000 + '{"machine": null}', "64 KiB")],
    ids=["empty", "404", "huge"],
)
def test_answer_outside_the_contract_is_an_error(receiver, monkeypatch, code, body, words):
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_URL", receiver.url)
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_TOKEN", "a-token")
    receiver.status, receiver.answer = code, body

    with pytest.raises(KubeError, match=words):
        WebhookSource().terminate("machine")


@pytest.mark.providers("webhook")
def test_404_does_not_pass_for_a_machine_that_has_ended(group, fleet, stepper, receiver, monkeypatch):
    group.start()
    fleet.block_drain(group.old)
    group.submit(launch=False, force=True, placement=False)
    group.until(lambda status: status.committed_at)
    receiver.status = 404
    monkeypatch.setenv("ORCHESTRATOR_PROVIDER_WEBHOOK_URL", receiver.url)
    fleet.unblock_drain(group.old)

    status = group.until(lambda status: "provider webhook" in (status.last_error or ""))

    assert status.phase is Phase.TERMINATING and fleet.node(group.old)


@pytest.mark.providers("webhook")
def test_launch_that_always_fails_does_not_keep_the_rollback_from_cancelling_its_key(group, site, stepper, monkeypatch):
    def fail(*_):
        raise Unavailable("out of order")

    cancelled = []
    group.start()
    # Nodes are stamped in whole seconds, and none may seem newer than the command.
    stepper.advance(seconds=2)
    monkeypatch.setattr(WebhookSource, "launch", fail)
    monkeypatch.setattr(WebhookSource, "cancel", lambda _, key: cancelled.append(key))
    group.submit()
    group.until(lambda status: "out of order" in (status.last_error or ""))

    stepper.client.cancel("c", timeout=0)
    status = stepper.finish()

    assert (status.phase, cancelled) == (Phase.CANCELLED, [status.nodes[1].name])
