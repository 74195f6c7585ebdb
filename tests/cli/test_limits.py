"""Input past a stated limit is refused, by a process that may use only so much memory and processor time."""

import json
import resource
import subprocess
from pathlib import Path

import pytest

from orchestrator import Refused
from orchestrator.api.disruption.command import MAX_OPEN_COMMANDS
from orchestrator.controllers.disruption import intake
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.engine import store
from tests.support.stack import BIN

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
SUBMIT, LINT, DRAIN = ("submit", "-f"), ("lint",), ("drain",)


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize(
    ("command", "text", "cause"),
    [
        (SUBMIT, None, "at most 256 KiB"),
        (LINT, None, "at most 2048 KiB"),
        (DRAIN, None, "at most 256 KiB"),
        (SUBMIT, LAUGHS, "aliases are not allowed"),
        (LINT, LAUGHS, "aliases stand for more than 100000"),
        (LINT, MERGES, "aliases stand for more than 100000"),
        (SUBMIT, "{a: " * 60_000, "nested too deeply"),
        (LINT, "[" * 2_000_000, "nested too deeply"),
        (LINT, "- a\n" * 500_000, "more than 10000 entries"),
        (LINT, "candidates: [" + "a," * 1_000_000 + "]", "more than 10000 entries"),
        (SUBMIT, json.dumps({"candidates": [f"n{n}" for n in range(20_000)]}), "more than 5500 values"),
        (DRAIN, "\n".join(f"n{n}" for n in range(20_000)), "at most 100"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_oversized_input_is_refused_within_the_caps(command, text, cause, tmp_path):
    (tmp_path / "input").write_text(text or "")
    with (tmp_path / "input" if text else Path("/dev/zero")).open() as source:
        result = subprocess.run(
            [BIN / "orchestrator", *command, "-"], stdin=source, capture_output=True, text=True, preexec_fn=capped
        )

    assert (result.returncode, cause in result.stdout + result.stderr) == (2, True), result.stderr


def test_nodes_on_standard_input_may_be_as_kubectl_and_windows_print_them(stack):
    result = stack.cli("drain", "c", "-", "--id=piped", stdin="\ufeffnode/a\r\n\r\n  \nnode/b  a\n\n")

    assert result.returncode == 0, result.stderr
    assert stack.client.get("piped").candidates == ["c", "a", "b"]
    assert "name at least one node" in stack.cli("drain", "-", stdin="\n\n").stderr


def test_command_past_the_limit_on_open_ones_is_refused_by_every_way_in(fleet, stepper):
    fleet.nodes("a")
    stepper.client.submit(id="earlier", candidates=["b"])
    stepper.redis.zadd(store.key("disruption", "unfinished"), {f"c{n}": 1 for n in range(MAX_OPEN_COMMANDS - 1)})

    with pytest.raises(Refused, match="20000 commands are open"):
        stepper.client.submit(candidates=["a"])
    with pytest.raises(Refused, match="20000 commands are open"):
        intake.submit(stepper.store, "task", {"candidates": ["a"]}, "sender")
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "direct"}, spec={"candidates": ["a"]}))

    assert stepper.settle("direct").reason == "Overloaded"
    assert stepper.client.submit(id="earlier", candidates=["b"]).phase == "Pending"
