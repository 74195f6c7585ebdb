"""Mistakes in a controller's declaration, and in naming one, are reported with their cause."""

import re
import sys

import pytest
from pydantic import BaseModel, Field, SecretStr

from orchestrator import controllers, sdk
from orchestrator.api.errors import InvalidInput
from orchestrator.controllers.jobflow.kinds import VOLCANO_JOB
from orchestrator.kube.objects.kinds import JOB
from orchestrator.sdk import Cached, Controller, Metric, Model, Resource, Watch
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


class Lopsided(BaseModel):
    pod_ip: str | None = Field(None, serialization_alias="podIP")


class Holding(Model):
    last: Lopsided | None = None


class Secretive(Model):
    token: SecretStr | None = None


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Controller("My Backups"), "lower-case"),
        (lambda: Controller("celery"), "cannot name a controller"),
        (lambda: Resource("v1", "Widget", spec=Spec, status=Status), "such as example.com/v1"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Required), "Required.phase needs a default"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Clashing), "observedGeneration"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Holding), "Lopsided.pod_ip would not survive"),
        (lambda: Resource("example.com/v1", "Widget", spec=Spec, status=Secretive), "token would not survive"),
        (lambda: controller_of(note_size, owns=[JOB]).watch(Watch(Cached(JOB), selector="a=b")), "would hide"),
        (lambda: Controller("a").export(Metric("backups_total", "counter", "")), "without _total"),
        (lambda: Controller("a").export(Metric("backups", "gauge", "")), "a counter or histogram"),
        (lambda: controller_of(note_size).reconciler(WIDGET)(note_size), "two reconcilers"),
        (lambda: controller_of(note_size, owns=[JOB, VOLCANO_JOB]), "watches jobs already"),
    ],
)
def test_mistaken_declaration_is_refused(declare, cause):
    with pytest.raises(ValueError, match=cause):
        declare()


def test_lint_takes_a_field_only_as_the_cluster_spells_it():
    resource = Resource("example.com/v1", "Widget", spec=Status, status=Status)
    validate = controller_of(note_size, resource).validators[resource.kind]

    assert validate({"spec": {"seenSize": 1}}) is None
    with pytest.raises(InvalidInput, match="did you mean 'seenSize'"):
        validate({"spec": {"seen_size": 1}})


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


def test_controller_in_the_working_directory_is_found_by_module_and_name_before_an_installed_copy(module, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/mine.py").write_text("first = 'the installed copy'")
    sys.path.insert(0, str(tmp_path / "site"))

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
