"""`make e2e`: builds the images, and runs the scenarios in namespaces that have no way out and end with them."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from orchestrator import processes
from tests.e2e import machines, programs
from tests.e2e.images import Builder
from tests.support import tools


def obstacle():
    if sys.platform != "linux" or os.geteuid():
        return "real kubelets need Linux and root"
    if missing := [each for each in ("apt-get", "git", "unshare", "wget") if not shutil.which(each)]:
        return f"the machines are built on Debian or Ubuntu, with {' and '.join(missing)}"
    return None if machines.own_control_group() else "real kubelets need control groups of version 2"


def build(lab):
    with ThreadPoolExecutor() as pool:
        fetches = [pool.submit(programs.tree, *each) for each in (programs.BASE, programs.MACHINE)]
        fetches += [pool.submit(programs.locate, "kubelet"), pool.submit(tools.locate, "helm")]
        for each in fetches:
            each.result()
    print("Building the images")
    builder = Builder(lab)
    builder.stand_ins()
    builder.ours()
    builder.earlier()
    builder.load()


def run_scenarios(lab, arguments):
    unshare = ("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
    pytest = (sys.executable, "-m", "pytest", "-v", "-m", "e2e", f"--basetemp={lab}/tests", "tests/e2e", *arguments)
    scenarios = processes.spawn([*unshare, *pytest], os.environ | {"E2E_LAB": str(lab)})
    try:
        return scenarios.wait()
    finally:
        scenarios.kill()
        scenarios.wait()
        machines.remove_control_groups(lab)


if __name__ == "__main__":
    if reason := obstacle():
        print(f"Skipped: {reason}")
        sys.exit()
    processes.interrupt_on_stop()
    with tempfile.TemporaryDirectory(prefix="orchestrator-e2e-") as folder:
        build(Path(folder))
        sys.exit(run_scenarios(Path(folder), sys.argv[1:]))
