"""The tutorial's package, installed outside the checkout and used as the tutorial says."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from orchestrator.kube.install import rbac
from orchestrator.kube.objects.kinds import JOB, Kind
from orchestrator.kube.objects.meta import is_true
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import Account
from tests.support.http import Http
from tests.support.tools import ROOT

EXAMPLE = ROOT / "examples/backup"
TUTORIAL = (ROOT / "docs/how-to/write-a-controller.md").read_text()
BACKUP = Kind("example.com/v1", "Backup", "backups")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", TUTORIAL, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder for PYTHONPATH."""
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(EXAMPLE, folder / "source")
    options = ["--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, folder / "source"], check=True)
    return folder / "site"


def test_tutorial_shows_the_whole_example_which_is_short():
    code, tests, project = ((EXAMPLE / name).read_text() for name in ("backup.py", "test_backup.py", "pyproject.toml"))

    assert (blocks("python"), blocks("toml")) == ([code, tests], [project])
    assert len((code + project).splitlines()) < 60


@pytest.mark.long
def test_examples_own_tests_pass(installed, tmp_path):
    shutil.copy(EXAMPLE / "test_backup.py", tmp_path)
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}

    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "temporary"],
        cwd=tmp_path,
        env=env | {"PYTHONPATH": str(installed)},
        capture_output=True,
        text=True,
    )

    assert re.search(r"^2 passed in", ran.stdout, re.MULTILINE), ran.stdout + ran.stderr


def test_real_processes_serve_it_with_the_rights_that_are_printed(installed, plane, fleet, space, stack, tmp_path):
    stack.env |= {"PYTHONPATH": str(installed), "ORCHESTRATOR_CONTROLLERS": "backup"}

    def run(*arguments):
        process = stack.spawn(*arguments, program="orchestrator")
        assert process.wait(120) == 0
        return stack.log(process)

    account = Account(plane)
    assert "backups.example.com" in run("install")
    for manifest in yaml.safe_load_all(run("rbac", "/".join(account.user.split(":")[2:]))):
        plane.api.create(rbac.kind_named(manifest["kind"]), manifest)
    (tmp_path / "backup.yaml").write_text(blocks("yaml")[0])
    assert "Backup nightly" in run("lint", str(tmp_path / "backup.yaml"))
    for role in ("watcher", "worker"):
        stack.spawn(role, program="orchestrator", env={"KUBECONFIG": account.kubeconfig(tmp_path)})
    http = Http.serve(stack, program="orchestrator")
    fleet.plain("n")

    space.also_wipe(BACKUP)
    space.create(BACKUP, yaml.safe_load(blocks("yaml")[0]))

    eventually(lambda: is_true(space.get(BACKUP, "nightly"), "Ready") and not space.items(JOB))
    eventually(lambda: "result: Succeeded" in http.get("/ui/backup-backups").data.decode())
    link = re.search(r'href="(#/[^"]*)" *>Backups<', http.get("/ui/").data.decode())[1]
    followed = re.search(r"/(\^#.*\$)/", (ROOT / "orchestrator/web/dashboard/scripts/page.js").read_text())[1]
    assert re.match(followed, link)[1] == "backup-backups"
    assert 'controller="backup",outcome="wait",step="backup"' in http.get("/metrics").data.decode()
