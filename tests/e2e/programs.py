"""What the machines are made of: two Debian trees, and Kubernetes from conda-forge. The user's cache keeps them."""

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from orchestrator.sandbox import binaries

HERE = Path(__file__).parent
# Stands in for the images `python` and `redis`, so that no registry is needed.
BASE = ("base", "python3,python3-venv,python-is-python3,ca-certificates,redis-server")
MACHINE = ("machine", "containerd,runc,containernetworking-plugins,iproute2,iptables,conntrack,buildah,busybox-static")
_KUBERNETES = binaries.Bundle(
    "e2e-kubernetes-1.34",
    ("kubelet", "kube-proxy", "kubectl", "coredns", *binaries.KUBERNETES.programs),
    ("kubernetes 1.34.*", "etcd >=3.4.16", "coredns"),
    "put those programs on PATH",
)


@cache
def locate(name):
    return binaries.locate(_KUBERNETES)[name]


def tree(name, packages):
    folder = binaries.cache_folder() / f"e2e-debian-12-{name}"
    if not folder.exists():
        print(f"First run: making a Debian tree in {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            _debootstrap(Path(scratch), packages).rename(folder)
    return folder


def _debootstrap(scratch, packages):
    """It is unpacked and not installed, which would change this machine."""
    run("sh", "-c", "apt-get download debootstrap || { apt-get update && apt-get download debootstrap; }", cwd=scratch)
    run("dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch)
    made, env = scratch / "tree", os.environ | {"DEBOOTSTRAP_DIR": str(scratch / "usr/share/debootstrap")}
    options = ("--variant=minbase", f"--include={packages}", "bookworm", made)
    run("unshare", "--mount", scratch / "usr/sbin/debootstrap", *options, env=env)
    for each in ("var/cache/apt/archives", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man"):
        shutil.rmtree(made / each, ignore_errors=True)
    for device in (made / "dev").iterdir():
        if device.is_char_device():
            device.unlink()
    return made


def entering(disk, shared, *command, namespaces=()):
    """A command line that runs the command in the machine's tree, as the first process of new namespaces."""
    unshare = ["unshare", "--mount", "--pid", *namespaces, "--fork", "--kill-child"]
    return [*unshare, "sh", HERE / "enter.sh", tree(*MACHINE), disk, *shared, "--", *command]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}"
    return result.stdout
