"""What a user installs, as opposed to the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.tools import ROOT


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def wheel(tmp_path):
    """Built from only what the Dockerfile copies."""
    source = tmp_path / "source"
    source.mkdir()
    for names in re.findall(r"^COPY ([^-].*) \S+$", (ROOT / "compose/Dockerfile").read_text(), re.MULTILINE):
        for name in names.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / Path(name).name)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation", source, cwd=tmp_path)
    shutil.rmtree(source)
    return next(tmp_path.glob("*.whl"))


def test_wheel_holds_every_file_of_both_packages(wheel):
    files = (path for package in ("orchestrator", "workers") for path in (ROOT / package).rglob("*.*"))
    wanted = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}

    assert {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == wanted


@pytest.mark.thorough
@pytest.mark.timeout(900)
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_runs_from_a_new_virtual_environment(origin, request, tmp_path):
    requirement = request.getfixturevalue("wheel") if origin == "wheel" else f"git+file://{ROOT}"
    run(sys.executable, "-m", "venv", "new", cwd=tmp_path)
    run(tmp_path / "new/bin/pip", "install", "--quiet", requirement, cwd=tmp_path)

    assert "One node replaced and one command rolled back" in run(
        tmp_path / "new/bin/orchestrator", "demo", cwd=tmp_path
    )
