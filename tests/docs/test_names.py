"""Every name that the manual shows to a user exists. `test_reference.py` checks the other direction."""

import inspect
import re
from itertools import takewhile

import pytest
import typer
from celery import Celery

import orchestrator
from orchestrator import Client, Command, Rollout, Status, providers
from orchestrator.api.disruption.conditions import Observed
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.disruption.policy import PolicySpec, PolicyStatus, Rule
from orchestrator.api.disruption.rollout import RolloutNode, RolloutPhase, RolloutSpec, Stage, StopCause
from orchestrator.api.disruption.status import Reason
from orchestrator.cli.main import app
from orchestrator.client.public import Rollouts
from orchestrator.settings import PREFIX, Settings
from tests.docs.test_links import PAGES
from tests.docs.test_reference import fields
from tests.support.http import Http
from tests.support.tools import ROOT

MANUAL = "\n".join(page.read_text() for page in PAGES)
CLI = typer.main.get_command(app)


def section(page, heading):
    """Up to the next heading of any level."""
    text = (ROOT / "docs/reference" / page).read_text()
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.DOTALL | re.MULTILINE)[1]


def quoted(text):
    found = re.findall(r"`([^`]+)`", text)
    assert found
    return found


def first_cells(text, title):
    """Of the table whose first column has this title."""
    _, _, *rows = text[text.index(f"| {title} |") :].splitlines()
    return [row.split("|")[1] for row in takewhile(bool, rows)]


def first_column(text, title):
    return quoted(" ".join(first_cells(text, title)))


def flags_of(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)} | {"--help"}


def unknown_in(arguments):
    """The verbs and flags of a command line that the program does not have."""
    command, words = CLI, arguments.split()
    while hasattr(command, "commands") and words and words[0][0].islower():
        if (command := command.commands.get(verb := words.pop(0))) is None:
            return [verb]
    flags = (word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word))
    return [flag for flag in flags if flag not in flags_of(command) | {"--install-completion"}]


def test_a_misspelt_verb_or_flag_would_be_found():
    assert unknown_in("rollout begin") == ["begin"]
    assert unknown_in("rollout start --nodepool a --serge -l b") == ["--serge"]


def test_every_command_line_has_verbs_and_flags_that_exist():
    blocks = "\n".join(re.findall(r"^```(?:sh|console)\n(.*?)^```$", MANUAL, re.DOTALL | re.MULTILINE))
    lines = re.findall(r"(?:^|\$ |\| )orchestrator ([^\n|#>]+)", blocks.replace("\\\n", " "), re.MULTILINE)
    lines += re.findall(r"`orchestrator ([^`|]+)`", MANUAL)

    assert len(lines) > 50
    assert {line: unknown for line in lines if (unknown := unknown_in(line))} == {}


def test_every_verb_in_the_command_lines_table_exists():
    for cell in first_cells(section("cli.md", "Command line"), "Command"):
        first, *others = quoted(cell)
        group = "rollout " if first.startswith("rollout ") else ""

        assert [each for each in (first, *(group + each for each in others)) if unknown_in(each)] == []


def test_every_flag_that_the_pages_about_nodes_mention_exists():
    def every_flag(command):
        return flags_of(command).union(*map(every_flag, getattr(command, "commands", {}).values()))

    pages = ("cli.md", "command.md", "rollout.md", "policy.md")
    text = " ".join((ROOT / "docs/reference" / page).read_text() for page in pages)

    assert set(re.findall(r"`(--[a-z-]+)", text)) - every_flag(CLI) == set()


@pytest.mark.parametrize(
    ("page", "heading", "title", "names"),
    [
        ("command.md", "Fields", "Field", fields(Command)),
        ("command.md", "Status", "Field", fields(Status, Observed)),
        ("command.md", "Reasons", "Reason", [*Reason]),
        ("rollout.md", "Spec", "Field", fields(RolloutSpec)),
        ("rollout.md", "Status", "Field", fields(Rollout)),
        ("rollout.md", "Status", "Phase", [*RolloutPhase]),
        ("rollout.md", "Status", "Reason", [*StopCause, *Reason]),
        ("rollout.md", "Nodes", "Stage", [*Stage]),
        ("rollout.md", "Nodes", "Field", fields(RolloutNode)),
        ("policy.md", "Spec", "Field", fields(PolicySpec)),
        ("policy.md", "Spec", "Field of `when`", fields(Rule)),
        ("policy.md", "Status", "Field", fields(PolicyStatus)),
        ("http.md", "Nodes", "Field", fields(FleetNode)),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_every_field_and_code_in_a_table_exists(page, heading, title, names):
    assert set(first_column(section(page, heading), title)) - set(names) == set()


def test_every_python_name_can_be_imported():
    intro, errors = section("python.md", "Python client"), section("python.md", "Errors and retries")
    names = quoted(intro.partition("the public names are")[2]) + quoted(errors.partition("When")[0])
    for_providers = re.findall(
        r"`(?:orchestrator\.providers\.)?([A-Z]\w+)`", section("providers.md", "As a Python package")
    )

    assert {name for name in names if hasattr(orchestrator, name)} == set(names) == set(orchestrator.__all__)
    assert {name for name in for_providers if hasattr(providers, name)} == set(providers.__all__)


@pytest.mark.parametrize(("heading", "owner"), [("Commands and nodes", Client), ("Rollouts", Rollouts)])
def test_every_python_method_takes_the_arguments_that_are_shown(heading, owner):
    for call in first_column(section("python.md", heading), "Method"):
        name, _, arguments = call.removesuffix(")").partition("(")
        shown = [each for each in arguments.split(", ") if each not in ("", "...")]
        keywords = [each.partition("=")[0] for each in shown if "=" in each]
        signature = inspect.signature(getattr(owner, name))

        signature.bind_partial("self", *(each for each in shown if each.isidentifier()))
        assert set(keywords) <= set(signature.parameters), call
        if any(each.startswith("**") for each in shown):
            assert any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values()), call


def test_every_setting_is_read():
    assert set(re.findall(rf"{PREFIX}([A-Z_]+)", MANUAL)) - {name.upper() for name in Settings.model_fields} == set()


def test_the_celery_task_exists_on_its_queue(stack, redis_server):
    ((task, queue),) = set(re.findall(r'send_task\("([\w.]+)".*queue="(\w+)"', MANUAL))
    stack.start(workers=1)

    with Celery(broker=redis_server.url, set_as_current=False) as sender:
        sent = sender.send_task(task, [{"candidates": ["nowhere"]}], queue=queue)

    assert stack.finished(sent.id).reason == "UnknownNode"


def test_every_http_route_is_served(stack):
    http, text = Http.serve(stack), section("http.md", "HTTP API")
    served = [
        (method.upper(), re.sub("{.*?}", "[^/]+", path))
        for path, operations in http.get("/openapi.json").json()["paths"].items()
        for method in operations
    ]
    shown = []
    for route in first_column(text, "Route under `/v1`"):
        # A bare `/cancel` stands for the route before it with another ending.
        method, path = route.split() if " " in route else (shown[-1][0], shown[-1][1].rpartition("/")[0] + route)
        shown.append((method, path))

    def is_served(method, path):
        return any(method == verb and re.fullmatch(pattern, "/v1" + path) for verb, pattern in served)

    assert [each for each in shown if not is_served(*each)] == []
    assert [path for path in re.findall(r"`(/[\w.]+)`", text.partition("|")[0]) if http.get(path).status == 404] == []
