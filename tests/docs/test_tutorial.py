"""Follows docs/tutorial.md as its reader would.

Each `sh` block is run. The `text` block after it lists the lines that it must print, in order. `...` matches
anything. It must exit with 0, unless the prose before it says "exits with code N".
"""

import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from orchestrator import processes
from orchestrator.sandbox import binaries
from orchestrator.sdk.testing.waiting import eventually
from tests.support.tools import ROOT

INSTALL = "make setup"
# Each of these keeps its terminal, so the reader goes on in a new one.
SERVERS = ("orchestrator sandbox", "orchestrator up")


@dataclass
class Step:
    lines: list[str]
    exit_code: int
    promised: list[str] = field(default_factory=list)


def read_steps(markdown):
    steps = []
    for prose, language, body in re.findall(r"(.*?)^```(\w*)\n(.*?)^```$", markdown, re.DOTALL | re.MULTILINE):
        assert language in ("sh", "text"), f"a block marked {language!r} would go unchecked"
        if language == "sh":
            code = re.search(r"exits\s+with\s+code\s+(\d)", prose)
            steps.append(Step(body.splitlines(), int(code[1]) if code else 0))
        else:
            steps[-1].promised += body.splitlines()
    return steps


def first_missing(promised, output):
    unread = (" ".join(line.split()) for line in output.splitlines())
    for line in promised:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.match(pattern, printed) for printed in unread):
            return line
    return None


class Reader:
    """Has a home folder and free ports of their own, and a clone in which the install step is done."""

    def __init__(self, folder):
        self.home, self._clone = folder / "reader", folder / "clone"
        self.home.mkdir()
        self._clone.mkdir()
        (self._clone / ".venv").symlink_to(sys.prefix)
        http_port, flower_port = processes.free_ports(2)
        self._env = {name: value for name, value in os.environ.items() if name != "ORCHESTRATOR_HOME"} | {
            "HOME": str(self.home),
            "XDG_CACHE_HOME": str(binaries.cache_folder().parent),
            "ORCHESTRATOR_HTTP_PORT": str(http_port),
            "ORCHESTRATOR_FLOWER_PORT": str(flower_port),
        }
        self._terminal_setup = []
        self.servers = []

    def run(self, step):
        result = subprocess.run(self._shell(step.lines), env=self._env, input="", capture_output=True, text=True)
        self._terminal_setup += [line for line in step.lines if line.startswith(("source ", "export "))]
        output = result.stdout + result.stderr
        assert (result.returncode, first_missing(step.promised, output)) == (step.exit_code, None), output

    def start(self, step):
        log = self._clone / f"terminal-{len(self.servers) + 1}.log"
        server = processes.spawn(self._shell([*step.lines[:-1], f"exec {step.lines[-1]}"]), self._env, log)
        self.servers.append(server)
        self._terminal_setup = []

        def is_ready():
            assert server.poll() is None, log.read_text()
            return first_missing(step.promised, log.read_text()) is None

        eventually(is_ready, timeout=180)

    def _shell(self, lines):
        script = "\n".join(['cd "$1"', *self._terminal_setup, *lines])
        return ["bash", "-e", "-c", script, "tutorial", self._clone]


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    yield reader
    for server in reversed(reader.servers):
        processes.stop([server], grace=30)


@pytest.mark.long
@pytest.mark.timeout(600)
def test_every_command_of_the_tutorial_does_what_the_text_promises(reader):
    install, *steps = read_steps((ROOT / "docs/tutorial.md").read_text())
    assert install.lines == [INSTALL]

    for step in steps:
        assert step.promised, f"the tutorial shows no output for {step.lines}"
        if step.lines[-1] in SERVERS:
            reader.start(step)
        else:
            reader.run(step)

    assert len(reader.servers) == len(SERVERS)
    for server in reversed(reader.servers):
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    assert not list(reader.home.rglob("kubeconfig"))


def test_promised_lines_must_all_be_printed_in_order():
    output = "10:00  Waiting   for a node\nnoise\n10:01  Succeeded  retired a"

    assert first_missing(["... Waiting for a node", "... Succeeded"], output) is None
    assert first_missing(["... Succeeded", "... Waiting"], output) == "... Waiting"
    assert first_missing(["... Failed"], output) == "... Failed"
