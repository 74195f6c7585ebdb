"""A new action is one stage file and one entry."""

import sys

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.actions import ACTIONS, Action
from orchestrator.controllers.disruption.command import stages
from orchestrator.controllers.disruption.storage import record
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import CRD, NODE
from orchestrator.sdk.testing.waiting import eventually

STAGE_FILE = """
from orchestrator.controllers.disruption.command.stage import Passed, Stage, Step
from orchestrator.controllers.disruption.command.stages import drain
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.waiting import NotYet
from orchestrator.kube.objects.meta import annotations_of


def _await_inspection(run):
    for candidate in run.status.with_role("candidate"):
        if "example.com/inspected" not in annotations_of(read_live(run.cluster, candidate).node):
            return NotYet(f"{candidate.name} has not been inspected")
    return Passed()


def stages(command):
    return [drain.STAGE, Stage(Step("Inspecting", "Inspecting", "the candidates are empty"), _await_inspection)]
"""


def install_crd(api):
    definition = record.definition()
    api.request("PATCH", CRD.path(definition["metadata"]["name"]), definition, {}, "application/merge-patch+json")


def accepts(api, action):
    trial = record.DISRUPTION.new({"name": "trial"}, spec={"candidates": ["a"], "action": action})
    try:
        return api.request("POST", record.DISRUPTION.path(), trial, {"dryRun": "All"})
    except KubeError:
        return None


@pytest.fixture
def inspect(fleet, tmp_path, monkeypatch):
    (tmp_path / "inspect.py").write_text(STAGE_FILE)
    monkeypatch.setattr(stages, "__path__", [*stages.__path__, str(tmp_path)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(ACTIONS, "inspect", Action("inspected"))
        install_crd(fleet.api)
        eventually(lambda: accepts(fleet.api, "inspect"))
        yield
    sys.modules.pop(f"{stages.__name__}.inspect", None)
    install_crd(fleet.api)


@pytest.mark.parametrize("is_inspected", [True, False])
def test_new_action_moves_pods_safely_and_succeeds_only_if_its_own_stage_passes(fleet, inspect, stepper, is_inspected):
    fleet.plain("a")
    fleet.workload("web")
    fleet.plain("b")
    stepper.start(candidates=["a"], action="inspect")

    status = stepper.until(lambda status: status.message == "a has not been inspected")

    assert (status.phase, status.reason, status.outages) == (Phase.TERMINATING, "Inspecting", None)
    assert (fleet.cordoned(), fleet.homes("web")) == (["a"], ["b"])
    if is_inspected:
        fleet.annotate(NODE, "a", {"example.com/inspected": "true"})
        expected = (Phase.SUCCEEDED, "inspected a")
    else:
        stepper.advance(minutes=11)
        expected = (Phase.FAILED, "stuck for 10m: a has not been inspected")
    status = stepper.finish()
    assert (status.phase, status.message) == expected
    assert fleet.marked() == []
