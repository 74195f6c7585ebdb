"""Machines with real kubelets, each in namespaces of its own, and a provider that starts and stops them."""

import os
import signal
import ssl
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

from orchestrator import processes
from orchestrator.sandbox.providers.webhook.server import Impossible, Server
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import images, programs

# Of the control plane. These addresses exist only in the scenarios' own network.
GATEWAY = "10.77.0.1"
_NAMESPACES = ("--net", "--uts", "--ipc", "--cgroup")


def own_control_group():
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    root = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    return root and Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


def remove_control_groups(lab):
    def are_gone():
        for folder, _, _ in os.walk(own_control_group() / lab.name, topdown=False):
            with suppress(OSError):  # until the kernel has ended its processes
                Path(folder).rmdir()
        return not (own_control_group() / lab.name).exists()

    eventually(are_gone)


def ip(*arguments):
    programs.run("chroot", programs.tree(*programs.MACHINE), "ip", *arguments)


class Machine:
    def __init__(self, lab, folder, name, number, has_kubelet=True):
        self.name, self.address, self._link = name, f"10.77.0.{number}", f"machine{number}"
        self.disk, pods = folder / name, f"10.78.{number}.0/24"
        folders = {programs.locate(each).parent for each in ("kubelet", "kube-proxy")}
        env = {"NAME": name, "ADDRESS": self.address, "GATEWAY": GATEWAY, "KUBECONFIG": str(folder / "pki/system")}
        env |= {"PATH": os.pathsep.join([*map(str, folders), "/usr/sbin:/usr/bin:/sbin:/bin"])}
        if has_kubelet:
            env["PODS"] = pods
            images.copy_to(lab, self.disk)
        shared = (*folders, folder / "pki", programs.HERE)
        boot = programs.entering(self.disk, shared, "sh", programs.HERE / "boot.sh", namespaces=_NAMESPACES)
        # An empty group below our own is all that its kubelet sees.
        group = own_control_group() / lab.name / folder.name / name
        group.mkdir(parents=True)
        join = ("sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group)
        self._process = processes.spawn([*join, *boot], env, folder / f"{name}.log")
        eventually(lambda: Path(f"/proc/{self._process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
        ip("link", "add", self._link, "type", "veth", "peer", "name", "eth0", "netns", str(self._process.pid))
        ip("link", "set", self._link, "master", "cluster", "up")
        ip("route", "replace", pods, "via", self.address)

    @property
    def is_on(self):
        return self._process.poll() is None

    def power_off(self):
        """The cable goes first, so that no connection is closed in an orderly way."""
        if self.is_on:
            ip("link", "delete", self._link)
            self._process.kill()
            self._process.wait()

    def kubelet_log(self):
        return (self.disk / "upper/var/log/kubelet.log").read_text(errors="replace")

    def stop_kubelet(self):
        """Its containers run on."""
        (first,) = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text().split()
        children = Path(f"/proc/{first}/task/{first}/children").read_text().split()
        (kubelet,) = (each for each in children if Path(f"/proc/{each}/comm").read_text() == "kubelet\n")
        os.kill(int(kubelet), signal.SIGKILL)


class Provider:
    """Serves the webhook provider's calls. A machine's id is its Node's name."""

    def __init__(self, lab, folder, certificate):
        self.machines, self.prefix = {}, "node"
        self._lab, self._folder, self._numbers = lab, folder, count(11)
        self._launched, self._lock = {}, threading.RLock()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        self.server = Server(self, GATEWAY, tls)

    def running(self):
        return sorted(name for name, machine in list(self.machines.items()) if machine.is_on)

    def start(self):
        with self._lock:
            number = next(self._numbers)
            name = f"{self.prefix}-{number}"
            self.machines[name] = Machine(self._lab, self._folder, name, number)
            return name

    def close(self):
        self.server.stop()
        for machine in self.machines.values():
            machine.power_off()

    def describe(self, node, provider_id):
        return self._answer(node if node in self.machines else None)

    def launch(self, key, replaces):
        with self._lock:
            if key not in self._launched:
                self._launched[key] = self.start()
            return self._answer(self._launched[key])

    def cancel(self, key):
        with self._lock:
            name, self._launched[key] = self._launched.get(key), None
            return self.terminate(name)

    def terminate(self, machine_id):
        with self._lock:
            if machine_id in self.machines:
                self.machines[machine_id].power_off()
            return self._answer(None)

    def reboot(self, machine_id, boot_id):
        raise Impossible("these machines share one kernel")

    def _answer(self, name):
        return {"machine": name and {"id": name, "node": name}}
