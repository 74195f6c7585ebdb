import shutil
import subprocess

from orchestrator.sandbox import binaries


def kubectl(plane, *arguments, stdin=None):
    program = shutil.which("kubectl") or binaries.cache_folder() / binaries.KUBERNETES.folder / "bin/kubectl"
    command = [program, f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder}/kubectl", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    return result.stdout
