"""Mistakes in a controller's declaration, and in naming one, are reported with their cause."""

import re
import sys

import pytest

from orchestrator import controllers, sdk
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.jobflow.kinds import VOLCANO_JOB
from orchestrator.kube.objects.kinds import JOB
from orchestrator.sdk import Controller, Model, Resource
from tests.sdk.samples import WIDGET, Spec, Status, controller_of, note_size
from tests.support.tools import ROOT


def test_the_reference_lists_exactly_the_names_of_the_sdk_and_they_are_few():
    table = (ROOT / "docs/reference/sdk.md").read_text().partition("## Names")[2].partition("\n## ")[0]
    listed = {name for cell in re.findall(r"^\|(.*?)\|", table, re.MULTILINE) for name in re.findall(r"`(\w+)", cell)}

    assert listed == {name for name in sdk.__all__ if getattr(sdk, name)}
    assert len(listed) <= 25


def test_our_controllers_use_no_other_part_of_the_sdk():
    sources = "".join(path.read_text() for path in (ROOT / "orchestrator/controllers").rglob("*.py"))

    assert set(re.findall(r"(?:from|import) (orchestrator\.sdk\S*)", sources)) == {"orchestrator.sdk"}


class Required(Model):
    phase: str


class Clashing(Model):
    observed_generation: int = 0


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Controller("My Backups"), "lower-case"),
        (lambda: Controller("celery"), "cannot name a controller"),
        (lambda: Resource("v1", "Widget", spec=Spec, status=Status), "such as example.com/v1"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Required), "Required.phase needs a default"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Clashing), "observedGeneration"),
        (lambda: controller_of(note_size).reconciler(WIDGET)(note_size), "two reconcilers"),
        (lambda: controller_of(note_size, owns=[JOB, VOLCANO_JOB]), "watches jobs already"),
    ],
)
def test_mistaken_declaration_is_refused(declare, cause):
    with pytest.raises(ValueError, match=cause):
        declare()


@pytest.fixture
def module(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from orchestrator.sdk import Controller\n"
        "from tests.sdk.samples import controller_of, note_size\n"
        "first, second = controller_of(note_size), controller_of(note_size)\n"
        "empty, usurper = Controller('empty'), Controller('disruption')\n"
    )
    (tmp_path / "broken.py").write_text("1 / 0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("mine", None)


def test_controller_in_the_working_directory_is_found_by_module_and_name(module):
    assert [each.name for each in controllers.load("spread, mine:first,mine:first")] == ["spread", "sample"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("mine", "unknown controller 'mine'.*or give module:name"),
        ("absent:first", "No module named 'absent'"),
        ("mine:third", "no attribute 'third'"),
        ("broken:first", "ZeroDivisionError"),
        ("mine:note_size", "is a function, and no Controller"),
        ("mine:empty", "has no reconciler"),
        ("mine:usurper", "like one of ours"),
        ("mine:first,mine:second", "two controllers are called sample"),
    ],
)
def test_controller_that_cannot_be_served_is_refused(module, names, cause):
    with pytest.raises(InvalidInput, match=cause):
        controllers.load(names)
