"""The real etcd, API server, controller manager and scheduler, on loopback."""

import json
import os
import re
import secrets
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from orchestrator import pki, processes
from orchestrator.api.errors import Unavailable
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.kube.objects.shapes import HasConditions, Named, Resource
from orchestrator.sandbox import binaries
from orchestrator.sandbox.peers.relay import Relay

CONTEXT = "orchestrator-sandbox"
_SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
_START_SECONDS = 120
_GO_TUNING = ("GOGC", "GOMAXPROCS")


class _ResourceWithConditions(Resource, HasConditions):
    pass


Conditioned = TypeVar("Conditioned", bound=_ResourceWithConditions)
Result = TypeVar("Result")


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self._programs = binaries.locate(binaries.KUBERNETES)
        self._running: dict[str, processes.Process] = {}
        self._relays: dict[str, Relay] = {}
        self._port, etcd_port, self._peer_port = processes.free_ports(3)
        self.etcd_url = f"http://127.0.0.1:{etcd_port}"
        self._write_credentials()
        self.api = KubeApi(Credentials.discover(kubeconfig=self.kubeconfig))

    def start_api_server(self) -> None:
        etcd, peer = self.etcd_url, f"http://127.0.0.1:{self._peer_port}"
        self._run(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={self.folder / 'server.crt'}",
            f"--tls-private-key-file={self.folder / 'server.key'}",
            f"--client-ca-file={self.folder / 'ca.crt'}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            f"--kubelet-client-certificate={self.folder / 'server.crt'}",
            f"--kubelet-client-key={self.folder / 'server.key'}",
            f"--kubelet-certificate-authority={self.folder / 'ca.crt'}",
            "--kubelet-preferred-address-types=InternalIP",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--service-cluster-ip-range=192.0.2.0/24",
            *self._mutating_policies(),
        )
        self.wait_until(lambda: self.api.open("GET", "/readyz").read() == b"ok", "the API server")

    def start_controllers(self) -> None:
        self._run("kube-scheduler", *self._client_flags())
        self._run(
            "kube-controller-manager",
            *self._client_flags(),
            # It annotates each Node with advice for real kubelets.
            "--controllers=*,-ttl-controller",
            f"--root-ca-file={self.folder / 'ca.crt'}",
            f"--service-account-private-key-file={self.folder / 'accounts.key'}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
            # Simulated machines send no heartbeats; one is unhealthy only when its status says so.
            "--node-monitor-grace-period=8760h",
            "--node-startup-grace-period=8760h",
            "--node-monitor-period=1s",
            "--pvclaimbinder-sync-period=1s",
        )
        self.wait_until(lambda: self.api.get(_SERVICE_ACCOUNT, "default", "default"), "the controller manager")

    @contextmanager
    def without_scheduler(self) -> Iterator[None]:
        """For a caller that binds pods itself."""
        processes.stop([self._running.pop("kube-scheduler")], grace=0)
        try:
            yield
        finally:
            self._run("kube-scheduler", *self._client_flags())

    def run_confined(
        self, name: str, program: Path, env: Mapping[str, str], arguments: Sequence[str] = (), port: int | None = None
    ) -> None:
        """In a network of its own. It can reach only the API server, and only its `port` can be reached."""
        relay = self._relays[name] = Relay(self.folder, self._port, port)
        self._spawn(name, [*relay.command(program), *arguments], env)
        self.wait_until(relay.try_start, f"the network of {name}")

    def stop_confined(self, name: str) -> None:
        processes.stop([self._running.pop(name)], grace=0)
        self._relays.pop(name).close()

    def process(self, name: str) -> processes.Process:
        return self._running[name]

    def processes_by_name(self) -> dict[str, processes.Process]:
        return dict(self._running)

    def is_running(self, name: str) -> bool:
        return name in self._running

    def stop(self) -> None:
        # Nothing here outlives the sandbox, so a graceful end would only take longer.
        processes.stop(self._running.values(), grace=0)
        for relay in self._relays.values():
            relay.close()

    def check_alive(self) -> None:
        for name, process in self._running.items():
            if process.poll() is not None:
                cause = _cause_of_exit((self.folder / f"{name}.log").read_text(errors="replace"))
                raise Unavailable(f"the sandbox's {name} exited with code {process.returncode}: {cause}")

    def wait_until(self, ready: Callable[[], Result | None], what: str) -> Result:
        """Returns the first result of `ready` that is true."""
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            self.check_alive()
            with suppress(KubeError):
                if result := ready():
                    return result
            time.sleep(0.1)
        raise Unavailable(f"the sandbox gave up waiting for {what} after {_START_SECONDS} s")

    def wait_for_condition(self, kind: Kind[Conditioned], obj: Named, condition: str, what: str = "") -> Conditioned:
        """Returns the object as it is once the condition is true."""

        def if_true() -> Conditioned | None:
            current = self.api.get(kind, name_of(obj), obj["metadata"].get("namespace"))
            return current if current and is_true(current, condition) else None

        return self.wait_until(if_true, what or f"{kind.name} {name_of(obj)}")

    def _client_flags(self) -> list[str]:
        return [
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            # At the defaults, these limits would set the pace of whatever moves many pods at once.
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]

    def _mutating_policies(self) -> list[str]:
        """They name whoever creates a Disruption. Other versions have them on already, or not at all."""
        version = subprocess.run([self._programs["kube-apiserver"], "--version"], capture_output=True, text=True).stdout
        flags = [
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1",
        ]
        return flags if re.search(r"v1\.3[45]\.", version) else []

    def _run(self, name: str, *flags: str) -> None:
        self._spawn(name, [str(self._programs[name]), *flags], {})

    def _spawn(self, name: str, command: list[str], env: Mapping[str, str]) -> None:
        # Anything more would let in the user's KUBECONFIG, proxies and ETCD_* variables.
        tuning = {each: os.environ[each] for each in _GO_TUNING if each in os.environ}
        self._running[name] = processes.spawn(command, {**tuning, **env}, self.folder / f"{name}.log")

    def _write_credentials(self) -> None:
        authority = pki.issue("CN=sandbox-ca")
        server = pki.issue("CN=kube-apiserver", authority)
        # A client certificate would be verified at every request, which takes a seventh of the API server's time.
        token = secrets.token_urlsafe(32)
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority-data": _encode(authority.certificate_pem),
        }
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        }
        for name, text in {
            "ca.crt": authority.certificate_pem,
            "server.crt": server.certificate_pem,
            "server.key": server.key_pem,
            "accounts.key": pki.issue("CN=service-accounts").key_pem,
            "tokens.csv": f"{token},sandbox-admin,sandbox-admin,system:masters\n",
            "kubeconfig": json.dumps(kubeconfig, indent=2),
        }.items():
            processes.write_private(self.folder / name, text)


def _cause_of_exit(log: str) -> str:
    """The last line, unless that is only the end of a Go program's stack trace."""
    lines = log.strip().splitlines() or ["it printed nothing"]
    return next((line for line in lines if line.startswith("panic: ")), lines[-1])


def _encode(text: str) -> str:
    return b64encode(text.encode()).decode()
