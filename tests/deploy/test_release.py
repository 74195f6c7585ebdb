"""The release workflow. Its steps that need neither GitHub nor a container engine run on a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support import tools

WORKFLOW = tools.ROOT / ".github/workflows/release.yaml"
VERSION = tomllib.loads((tools.ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(tools.ROOT / "chart", tmp_path / "chart")
    shutil.copy(tools.ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def run_step(step_id, checkout, registry="registry.example/team"):
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    (script,) = (step["run"] for job in jobs for step in job["steps"] if step.get("id") == step_id)
    path = f"{Path(sys.executable).parent}:{Path(tools.locate('helm')).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "GITHUB_REF_NAME": f"v{VERSION}", "REGISTRY": registry}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, cwd=checkout, env=env, capture_output=True, text=True)


@pytest.mark.thorough
def test_workflow_passes_actionlint_and_shellcheck():
    result = tools.run("actionlint", f"-shellcheck={tools.locate('shellcheck')}", WORKFLOW, check=False)

    assert (result.returncode, result.stdout) == (0, "")


def test_tag_of_the_current_version_is_accepted(checkout):
    result = run_step("versions", checkout)

    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("file", "field"),
    [("pyproject.toml", "version"), ("chart/Chart.yaml", "version"), ("chart/Chart.yaml", "appVersion")],
)
def test_tag_is_refused_if_any_version_differs(checkout, file, field):
    path = checkout / file
    path.write_text(re.sub(rf"(?m)^({field}\W+){re.escape(VERSION)}", r"\g<1>99.0.0", path.read_text()))

    result = run_step("versions", checkout)

    assert result.returncode == 1
    assert f"{field} in {file} is 99.0.0" in result.stdout


@pytest.mark.parametrize(
    ("registry", "status"),
    [
        ("registry.example/team", 0),
        ("localhost:5000", 0),
        ("", 1),
        ("team", 1),
        ("registry.example/Team", 1),
        ("https://registry.example", 1),
    ],
)
def test_registry_must_be_a_host_with_an_optional_path(checkout, registry, status):
    assert run_step("registry", checkout, registry).returncode == status


def test_packaged_chart_differs_only_in_defaulting_to_the_published_image(checkout):
    expected = yaml.safe_load((checkout / "chart/values.yaml").read_text())
    expected["image"]["repository"] = "registry.example/team/orchestrator"

    result = run_step("chart", checkout)

    assert result.returncode == 0, result.stdout + result.stderr
    packaged = tools.run("helm", "show", "values", checkout / f"dist/orchestrator-{VERSION}.tgz").stdout
    assert yaml.safe_load(packaged) == expected
