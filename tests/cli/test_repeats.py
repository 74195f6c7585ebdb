"""An option that takes one value is refused if it is given twice."""

import pytest
import typer

from orchestrator import InvalidInput
from orchestrator.cli.flags.command_fields import fields_from
from orchestrator.cli.main import app
from tests.support.stack import cli

ROOT = typer.main.get_command(app)


def parse(*args):
    ROOT.make_context("orchestrator", list(args))


def single_valued(command, path=()):
    for each in command.params:
        if each.param_type_name == "option" and not each.multiple and not each.is_flag:
            yield path, each.opts
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_valued(inner, (*path, name))


def test_every_single_valued_option_of_every_command_is_refused_when_repeated():
    found = list(single_valued(ROOT))

    assert (("rollout", "start"), ["--nodepool"]) in found and (("status",), ["--context"]) in found
    for path, names in found:
        with pytest.raises(InvalidInput, match=f"{names[0]}.* may be given only once"):
            parse(*path, names[0], "a", names[-1], "b")


@pytest.mark.parametrize("line", ["--server=a status --server=b", "drain a --surge --no-surge"])
def test_contradiction_is_refused_wherever_it_is_written(line):
    with pytest.raises(InvalidInput, match="only once"):
        parse(*line.split())


def test_lists_switches_and_values_that_look_like_options_may_repeat():
    line = ["drain", "a", "--gate=x", "--gate=y", "-y", "--yes", "--method", "--method"]

    assert ROOT.make_context("orchestrator", list(line)).args == line[1:]


def test_expectation_about_one_key_is_given_once():
    with pytest.raises(InvalidInput, match="zone may be given only once"):
        fields_from({"expect": ["zone=a", "zone=b"]})


def test_repeat_is_malformed_input():
    result = cli("rollout", "start", "--nodepool=a", "--nodepool=b")

    assert (result.returncode, result.stderr) == (2, "error: --nodepool may be given only once\n")
