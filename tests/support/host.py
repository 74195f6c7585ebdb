"""Runs containers' commands as local processes on loopback, since no container engine is at hand."""

import os
import threading
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator import processes
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import POD, SECRET
from orchestrator.kube.objects.meta import is_deleting, labels_of, name_of, uid_of
from orchestrator.sandbox import binaries
from orchestrator.sandbox.simulation import PREFIX
from tests.support import forks
from tests.support.accounts import Account
from tests.support.servers.relays import Service
from tests.support.stack import BIN


@dataclass
class Container:
    process: processes.Process
    env: dict
    # From the port that the container declares to the one that it listens on here.
    ports: dict
    log: Path


class Host:
    def __init__(self, folder):
        self._folder = folder
        self._redis_port, self._webhook_port = processes.free_ports(2)
        self._path = os.pathsep.join(
            [str(BIN), str(binaries.locate(binaries.REDIS)["redis-server"].parent), os.defpath]
        )
        self.started, self.redis_service, self._addresses = [], None, {}

    def run(self, name, command, env):
        """Only addresses are changed."""
        ports = dict(zip((8080, 8081, 5555), processes.free_ports(3), strict=True))
        ports |= {6379: self._redis_port, 9443: self._webhook_port}
        env = env | {"PATH": self._path, "HOME": "/nonexistent", "TMPDIR": str(self._folder)}
        env |= {"REDIS_BIND": "127.0.0.1", "REDIS_PORT": ports[6379], "ORCHESTRATOR_BIND": "127.0.0.1"}
        env |= {"ORCHESTRATOR_HTTP_PORT": ports[8080], "ORCHESTRATOR_FLOWER_PORT": ports[5555]}
        env |= {"ORCHESTRATOR_WEBHOOK_PORT": ports[9443], "ORCHESTRATOR_WEBHOOK_SERVICE": ""}
        if "REDIS_SERVICE" in env:
            self.redis_service = self.redis_service or Service(self._redis_port)
            # A container that is restarted has its pod's name, and so its address.
            address = self._addresses.setdefault(name, f"127.0.0.{len(self._addresses) + 2}")
            self.redis_service.endpoints.append(address)
            env |= {"REDIS_SERVICE": "127.0.0.1", "REDIS_BIND": address, "REDIS_SELF": address}
            # As a kubelet does.
            command = [each.replace("$$", "$") for each in command]
        if env.get("ORCHESTRATOR_PROBE_PORT"):
            env["ORCHESTRATOR_PROBE_PORT"] = ports[int(env["ORCHESTRATOR_PROBE_PORT"])]
        if url := env.get("ORCHESTRATOR_REDIS_URL"):
            assert url.startswith("redis://") and url.endswith("redis:6379/0")
            env["ORCHESTRATOR_REDIS_URL"] = f"redis://127.0.0.1:{ports[6379]}/0"
        env = {variable: str(value) for variable, value in env.items()}
        place = self._folder / f"{len(self.started)}-{name}"
        place.mkdir()
        if command[0] == "orchestrator":
            process = forks.Fork(forks.CLI, command[1:], env, place / "log", cwd=place)
        else:
            process = processes.spawn(["sh", "-c", 'cd "$0" && exec "$@"', place, *command], env, place / "log")
        self.started.append(Container(process, env, ports, place / "log"))
        return self.started[-1]

    def logs(self):
        return "".join(f"--- {each.log.parent.name}\n{each.log.read_text()}" for each in self.started)

    def close(self):
        processes.stop((each.process for each in self.started), grace=0)
        if self.redis_service:
            self.redis_service.__exit__()
        print(self.logs())


class PodRunner(threading.Thread):
    """Gives each running pod in a namespace a real process, with its ServiceAccount's token, until the pod goes."""

    def __init__(self, plane, namespace, host, folder):
        super().__init__(daemon=True)
        self._plane, self._namespace, self._host, self._folder = plane, namespace, host, folder
        self._running, self._stopping = {}, threading.Event()
        self.start()

    def of(self, component):
        """Its pods, each with its container."""
        return [
            each
            for each in list(self._running.values())
            if labels_of(each[0])["app.kubernetes.io/component"] == component
        ]

    def run(self):
        while not self._stopping.wait(0.2):
            pods = self._plane.api.items(POD, self._namespace, labelSelector="app.kubernetes.io/component")
            live = {uid_of(pod): pod for pod in pods if pod["status"]["phase"] == "Running" and not is_deleting(pod)}
            processes.stop([self._running.pop(uid)[1].process for uid in self._running.keys() - live.keys()])
            for uid, pod in live.items():
                with suppress(NotFound):
                    self._tend(uid, pod)

    def stop(self):
        self._stopping.set()
        self.join()

    def _tend(self, uid, pod):
        code = self._running[uid][1].process.poll() if uid in self._running else None
        if code is not None and pod["spec"]["restartPolicy"] == "Never":
            patch = {"metadata": {"annotations": {PREFIX + "exit-code": str(code)}}}
            self._plane.api.request("PATCH", POD.path_of(pod), patch, content_type="application/merge-patch+json")
        elif code is not None or uid not in self._running:
            (container,) = pod["spec"]["containers"]
            env = {each["name"]: each.get("value") or self._secret(each) for each in container["env"]}
            if pod["spec"].get("automountServiceAccountToken", True):
                account = Account(self._plane, name=pod["spec"]["serviceAccountName"], namespace=self._namespace)
                env["KUBECONFIG"] = account.kubeconfig(self._folder)
            self._running[uid] = (
                pod,
                self._host.run(name_of(pod), [*container["command"], *container.get("args", [])], env),
            )

    def _secret(self, variable):
        source = variable["valueFrom"]["secretKeyRef"]
        return b64decode(
            self._plane.api.request("GET", SECRET.path(source["name"], self._namespace))["data"][source["key"]]
        ).decode()
