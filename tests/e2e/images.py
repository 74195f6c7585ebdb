"""Builds the images that every node starts with."""

import os
import shutil

import yaml

from tests.e2e import programs
from tests.support.tools import ROOT

REPOSITORY = "localhost/orchestrator"
PYTHON = "docker.io/library/python:3.11-slim"
# The release that an upgrade starts from. It is also its image's tag.
EARLIER = "6eb06fa"
_TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
_VERSION = yaml.safe_load((ROOT / "chart/Chart.yaml").read_text())["appVersion"]


def copy_to(lab, disk):
    """Layers never change, so only containerd's databases need be real copies."""
    store = disk / "lib/containerd"
    store.parent.mkdir(parents=True)
    programs.run("cp", "--archive", "--link", lab / "loaded/lib/containerd", store)
    for database in store.glob("*/*.db"):
        content = database.read_bytes()
        database.unlink()
        database.write_bytes(content)


class Builder:
    def __init__(self, lab):
        self._lab = lab
        (lab / "images").mkdir(exist_ok=True)

    def stand_ins(self):
        # pip must trust what this machine trusts, such as a company's proxy.
        trust = self._lab / "trust"
        (trust / "etc/ssl/certs").mkdir(parents=True)
        shutil.copy(_TRUSTED, trust / "etc/ssl/certs")
        (trust / "etc/pip.conf").write_text(f"[global]\ncert = {_TRUSTED}\n")
        self.from_folders(PYTHON, [programs.tree(*programs.BASE), trust], "--env=PATH=/usr/local/bin:/usr/bin:/bin")
        redis = "docker.io/library/" + yaml.safe_load((ROOT / "chart/values.yaml").read_text())["redis"]["image"]
        self.buildah("tag", PYTHON, redis)
        self.save(PYTHON, redis)

        pause = self._lab / "pause"
        pause.mkdir()
        shutil.copy(programs.tree(*programs.MACHINE) / "bin/busybox", pause / "sleep")
        self.from_folders("localhost/pause:1", [pause], "--cmd=/sleep 2000000000")
        self.save("localhost/pause:1")

    def ours(self, source=ROOT, tag=_VERSION):
        files = (f"--file={source}/compose/Dockerfile", f"--ignorefile={source}/compose/Dockerfile.dockerignore")
        self.buildah("build", "--isolation=chroot", "--pull-never", *files, f"--tag={REPOSITORY}:{tag}", source)
        self.save(f"{REPOSITORY}:{tag}")

    def earlier(self):
        source = self._lab / EARLIER
        source.mkdir()
        programs.run("git", "-C", ROOT, "archive", f"--output={source}.tar", EARLIER)
        programs.run("tar", "-xf", f"{source}.tar", "-C", source)
        self.ours(source, EARLIER)

    def load(self):
        """Once, into a store of containerd's that each node then gets a copy of."""
        shutil.rmtree(self._lab / "loaded", ignore_errors=True)
        script = """
            containerd &
            until ctr version; do sleep 0.2; done
            for archive in "$0"/*.tar; do ctr --namespace k8s.io images import "$archive" || exit; done
            kill $! && wait
        """
        archives = self._lab / "images"
        programs.run(
            *programs.entering(self._lab / "loaded", [archives], "sh", "-c", script, archives, namespaces=["--net"])
        )

    def from_folders(self, name, folders, *settings):
        container = self.buildah("from", "scratch")
        for folder in folders:
            self.buildah("copy", container, folder, "/")
        self.buildah("config", *settings, container)
        self.buildah("commit", "--rm", container, name)

    def save(self, *names):
        for name in names:
            archive = self._lab / "images" / f"{name.rpartition('/')[2].replace(':', '-')}.tar"
            archive.unlink(missing_ok=True)
            self.buildah("push", name, f"docker-archive:{archive}:{name}")

    def buildah(self, *arguments):
        shared = (self._lab, ROOT, programs.tree(*programs.BASE), programs.tree(*programs.MACHINE))
        network = ("/etc/resolv.conf", "/etc/hosts")
        command = programs.entering(self._lab / "builder", [*shared, *network], "buildah", *arguments)
        return programs.run(*command, env=os.environ | {"TMPDIR": "/var/lib"}).strip()
