"""Validating manifests, and pointing at the faulty field."""

import json
import re
from pathlib import Path

import pytest
import yaml

from orchestrator import InvalidInput, controllers
from orchestrator.api.workflow import CHAOS_KINDS
from orchestrator.cli.linting import findings
from orchestrator.controllers.workflow.validation import validate
from tests.support.manifests.flows import flow
from tests.support.manifests.flows import template as job_template
from tests.support.manifests.frameworks import framework, role
from tests.support.manifests.workflows import chaos, chaos_field, parallel, pause, serial, task, template, workflow
from tests.support.stack import cli
from tests.support.upstream import upstream_files

ROOT = Path(__file__).parents[2]
OURS = "orchestrator.dev"


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({**workflow(pause("p")), "spec": {"entry": "p", "templates": []}}, "templates: List should have at least 1"),
        (workflow(pause("p"), pause("p")), r"templates\[1\].name: 'p' appears twice"),
        (workflow(pause("Not_A_Name")), r"templates\[0\].name"),
        (
            {**workflow(pause("p")), "spec": {"entry": "x", "templates": [pause("p")]}},
            "entry: there is no template 'x'",
        ),
        (workflow(serial("x")), r"templates\[0\].children\[0\]: there is no template 'x'"),
        (workflow(template("p", "Sleep")), "templateType: 'Sleep' is none of"),
        (workflow(template("p", "Suspend")), "deadline: a Suspend needs it"),
        (workflow(template("p", "Suspend", "1d")), r"templates\[0\].deadline: '1d' is not a duration"),
        (workflow(template("p", "Suspend", 20)), r"templates\[0\].deadline: '20' is not a duration"),
        (workflow(template("p", "PodChaos")), "podChaos: a PodChaos needs it"),
        (workflow(template("p", "PodChaos", podChaos={"action": "pod-kill"})), "podChaos.mode: a PodChaos needs it"),
        (workflow(chaos("p", duration="1s")), "podChaos.duration"),
        (workflow({**chaos("p"), "dealine": "1s"}), "dealine: unknown field"),
        (workflow({**chaos("p"), "children": ["p"]}), "children: a PodChaos cannot have it"),
        (workflow({**pause("p"), "task": task("t")["task"]}), "task: a Suspend cannot have it"),
        (workflow({**serial(), "conditionalBranches": [{"target": "entry"}]}), "conditionalBranches: a Serial cannot"),
        (workflow({**serial(), "schedule": {"type": "x"}}), "schedule: a Serial cannot have it"),
        (workflow({**chaos("p"), **chaos_field("IOChaos")}), "ioChaos: a PodChaos cannot have it"),
        (workflow(task("t", x="")), r"conditionalBranches\[0\].target: there is no template 'x'"),
        (workflow(task("t", t="1 +")), r"conditionalBranches\[0\].expression: it ends too early"),
        (workflow(template("t", "Task", task={})), r"templates\[0\].task.container: Field required"),
        (workflow(template("s", "StatusCheck")), "statusCheck: a StatusCheck needs it"),
        (workflow(template("s", "Schedule")), "schedule: a Schedule needs it"),
        (workflow(template("s", "Schedule", schedule={"schedule": "@every 1s", "type": "Workflow"})), "schedule.type"),
        (workflow(serial("b", "p"), parallel("p", "entry", name="b"), pause("p")), "without end: entry -> b -> entry"),
        (workflow(pause("p"), name="w" * 64), "metadata.name"),
    ],
)
def test_each_rule_of_a_workflow_refuses_something(manifest, cause):
    with pytest.raises(InvalidInput, match=cause):
        validate(manifest)


@pytest.fixture
def lint(tmp_path):
    def lint(content):
        (tmp_path / "m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(findings(str(tmp_path / "m.yaml")))

    return lint


def test_loops_that_wait_are_accepted(lint):
    loops = [workflow(task("t", t="exitCode != 0")), workflow(serial("p", "entry"), pause("p"))]

    assert [each.severity for each in lint(yaml.safe_dump_all(loops))] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("manifest", "severity", "on_that_line"),
    [
        (workflow(serial("p"), {**pause("p"), "deadline": "soon"}), "error", "deadline: soon"),
        (workflow(serial("p"), chaos("p", duration="1s")), "error", "duration: 1s"),
        (workflow(serial("p", "ghost"), pause("p")), "error", "- ghost"),
        (workflow(task("t", t="exitcode == 0")), "warning", "expression: exitcode == 0"),
        (workflow(task("t", t="exitCode + 1")), "warning", "expression: exitCode + 1"),
        (workflow(pause("p"), name="My_Drill"), "error", "name: My_Drill"),
        (framework(role(), role("B")), "error", "name: B"),
        (framework(name="a-b"), "error", "name: a-b"),
        (framework({**role(), "taskNumbr": 2}), "error", "taskNumbr: 2"),
        (framework(role(restartPolicy="Always")), "warning", "spec:"),
        (flow({"a": [], "b": ["ghost"]}), "error", "targets:"),
        (flow({"a": []}, annotations={"orchestrator.dev/retries": 2}), "error", "annotations:"),
        (job_template("t", plugins={"ssh": []}), "warning", "plugins:"),
        (
            {
                "apiVersion": "orchestrator.dev/v1alpha1",
                "kind": "Disruption",
                "metadata": {"name": "d"},
                "spec": {"candidates": ["a"], "timeout": 5},
            },
            "error",
            "timeout: 5",
        ),
        ({"apiVersion": "orchestrator.dev/v1alpha1", "kind": "NodeBugdet"}, "error", "kind: NodeBugdet"),
        ({"apiVersion": "chaos-mesh.org/v1alpha1", "kind": "PodChaos"}, "skipped", "chaos-mesh.org/v1alpha1"),
        ({"candidates": ["a"], "lanch": True}, "error", "lanch: true"),
        ({**workflow(pause("p")), "apiVersion": "chaos-mesh.org/v1"}, "error", "apiVersion: chaos-mesh.org/v1"),
        ({**workflow(pause("p")), "apiVersion": "argoproj.io/v1alpha1"}, "skipped", "apiVersion: argoproj.io/v1alpha1"),
    ],
)
def test_finding_points_at_the_line_of_its_field(lint, manifest, severity, on_that_line):
    text = "# mine\n" + yaml.safe_dump_all([workflow(pause("p")), manifest], sort_keys=False)

    fine, finding = lint(text)

    assert (fine.severity, finding.severity) == ("ok", severity)
    assert (
        text.splitlines()[finding.line - 1].strip().removeprefix("- name").endswith(on_that_line.removeprefix("name"))
    )


def test_every_kind_that_we_define_is_checked():
    every = controllers.load_all()
    defined = {crd["spec"]["names"]["kind"] for each in every for crd in each.crds() if crd["spec"]["group"] == OURS}

    assert defined == {kind.name for each in every for kind in each.validators if kind.group == OURS}


def test_file_means_the_same_however_it_was_saved(lint):
    manifest = workflow(pause("p"))
    text = yaml.safe_dump(manifest)
    anchored = text.replace("- deadline: 1h", "- <<: &shared {deadline: 1h}") + "x: *shared\n"
    listed = yaml.safe_dump({"kind": "List", "apiVersion": "v1", "items": [manifest]})

    for content in (
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "\r\n"),
        json.dumps(manifest, indent="\t"),
        anchored,
        listed,
    ):
        assert [(each.severity, each.text) for each in lint(content)] == [("ok", "Workflow wf")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no document"),
        ("a: 1\nb: {c: 1, c: 2}", "'c' appears twice"),
        ("a: !!bool maybe", "not YAML"),
        ("a: &a [*a]", "aliases stand for more"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases stand for more",
        ),
        ("[" * 5000, "nested too deeply"),
        ("#" * 3_000_000, "at most 2048 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_file_past_a_limit_or_unreadable_is_one_error(lint, content, cause):
    (finding,) = lint(content)

    assert finding.severity == "error" and cause in finding.text


def test_our_examples_are_clean_and_a_fault_sets_the_exit_code():
    clean = cli("lint", *sorted((ROOT / "examples").glob("*.yaml")))
    faulty = cli("lint", "-", "absent.yaml", stdin="candidates: a")

    assert clean.returncode == 0 and all(": ok: " in line for line in clean.stdout.splitlines())
    assert faulty.returncode == 2 and re.fullmatch(r"-:1: error: .*\nabsent.yaml:1: error: .*\n", faulty.stdout)


@pytest.mark.parametrize("pattern", ["*/examples/*.yaml", "frameworkcontroller/example/framework/**/*.yaml"])
def test_upstreams_examples_have_no_error(pattern):
    found = [each for file in upstream_files(pattern) for each in findings(str(file))]

    assert [each for each in found if each.severity == "error"] == [] and any(each.severity == "ok" for each in found)


def test_docs_list_the_chaos_mesh_controllers_to_keep():
    listed = re.search(
        r"enabledControllers: \[(.*?)\]", (ROOT / "docs/controllers/workflow.md").read_text(), re.DOTALL
    )[1]

    assert re.findall(r"[\w-]+", listed) == upstream_controllers_to_keep() and len(upstream_controllers_to_keep()) == 78


def upstream_controllers_to_keep() -> list[str]:
    """Chaos Mesh's `ENABLED_CONTROLLERS`, with everything but `workflow`."""
    steps = ("records", "initFinalizers", "desiredphase", "condition", "cleanFinalizers")
    return [
        *(f"{kind.lower()}-{step}" for kind in CHAOS_KINDS for step in steps),
        *("podhttpchaos", "podiochaos", "podnetworkchaos"),
        *(f"schedule-{part}" for part in ("cron", "active", "gc", "pause")),
        "statuscheck",
    ]
