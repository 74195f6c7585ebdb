import shutil
import subprocess

from orchestrator.sandbox import binaries


def program():
    binaries.locate(binaries.KUBERNETES)
    return shutil.which("kubectl") or binaries.cache_folder() / binaries.KUBERNETES.folder / "bin/kubectl"


def kubectl(plane, *arguments, stdin=None):
    command = [program(), f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder}/kubectl", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout
