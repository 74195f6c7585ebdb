"""Without the orchestrator's namespace, work ends at once, says why, and leaves no node tainted."""

import uuid

import pytest

from orchestrator.controllers.disruption.config import settings
from orchestrator.kube.objects.kinds import NAMESPACE, STATEFUL_SET
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import RULES, grant


@pytest.fixture
def delete_namespace(fleet, monkeypatch):
    """Gives the workers a namespace as the chart does, with their Role in it."""
    name = f"ours-{uuid.uuid4().hex[:8]}"
    fleet.api.create(NAMESPACE, NAMESPACE.new({"name": name}))
    grant(fleet.api, "disruption", {name: RULES["controllers"]["disruption"]["$namespace"]})
    monkeypatch.setattr(settings(), "namespace", name)
    return lambda: fleet.api.request("DELETE", NAMESPACE.path(name))


def test_waiting_command_rolls_back_and_new_ones_are_refused(fleet, stepper, delete_namespace):
    fleet.nodes("a")
    fleet.workload("web")
    fleet.nodes("b", launch="hold")
    stepper.start(candidates=["a"], replacements=["b-claim"])

    delete_namespace()
    fleet.initialize("b-claim")
    status = stepper.finish()

    assert (status.phase, status.reason, fleet.taints("a")) == ("Failed", "NamespaceMissing", {})
    assert f"namespace {settings().namespace} " in status.message
    eventually(lambda: not fleet.api.get(NAMESPACE, settings().namespace))
    for action in ("drain", "reboot"):
        assert stepper.start(action, candidates=["a"], action=action).reason == "NamespaceMissing"


def test_committed_command_returns_its_node_to_service(fleet, stepper, delete_namespace):
    fleet.plain("a")
    fleet.workload("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)
    fleet.plain("b")
    stepper.start(candidates=["a"], action="drain")
    stepper.until(lambda status: "cannot evict" in status.message)

    delete_namespace()
    status = stepper.finish()

    assert (status.phase, status.reason) == ("Failed", "NamespaceMissing")
    assert (fleet.taints("a"), fleet.cordoned(), fleet.homes("db")) == ({}, [], ["a"])


def test_gate_that_needs_a_job_fails_at_once(fleet, stepper, delete_namespace):
    fleet.plain("a")
    fleet.job_gate("save", "beforeCommit", "true")
    delete_namespace()

    status = stepper.start(candidates=["a"], action="drain", gates=["save"])

    assert (status.phase, fleet.taints("a")) == ("Failed", {})
    assert f"namespace {settings().namespace} " in status.message
