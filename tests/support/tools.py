"""Other projects' programs that the tests run, from PATH or else from conda-forge."""

import shutil
import subprocess
from pathlib import Path

from orchestrator.sandbox import binaries

ROOT = Path(__file__).parents[2]
_PACKAGES = {
    "actionlint": "actionlint 1.7.*",
    "docker-compose": "docker-compose 5.*",
    "helm": "kubernetes-helm 4.*",
    "prometheus": "prometheus 2.*",
    "shellcheck": "shellcheck 0.11.*",
}


def locate(name):
    return (
        shutil.which(name)
        or binaries.locate(binaries.Bundle(name, (name,), (_PACKAGES[name],), f"put {name} on PATH"))[name]
    )


def run(name, *arguments, env=None, check=True):
    result = subprocess.run([locate(name), *arguments], env=env, capture_output=True, text=True, timeout=200)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result
