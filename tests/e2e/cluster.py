"""A control plane with Kubernetes' own defaults, and the network that joins it to the machines."""

import json
import socket
import subprocess
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

from orchestrator import pki, processes
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import is_deleting, is_true
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import programs
from tests.e2e.machines import GATEWAY, Machine, Provider, ip

_SERVICES, _API_SERVICE = "10.79.0.0/24", "10.79.0.1"


class Cluster:
    def __init__(self, lab, folder, cleanup):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "only `make e2e` gives this a network of its own"
        self.lab, self.folder, self._cleanup = lab, folder, cleanup
        (folder / "pki").mkdir()
        self._authority = pki.issue("CN=e2e")
        self.authority_pem = self._authority.certificate_pem
        self.kubeconfig = self.kubeconfig_of("admin", "system:masters")
        self.api = KubeApi(Credentials.discover(kubeconfig=self.kubeconfig_of("system", "system:masters")))
        self._start_network()
        self._start_control_plane()
        router = Machine(lab, folder, "router", 2, has_kubelet=False)
        cleanup.callback(router.power_off)
        ip("route", "add", _SERVICES, "via", router.address)
        self.provider = Provider(lab, folder, self._certificate("provider", GATEWAY))
        cleanup.callback(self.provider.close)

    def add_nodes(self, count):
        names = [self.provider.start() for _ in range(count)]
        for name in names:
            eventually(lambda name=name: self.is_ready(name), timeout=300)
        return names

    def is_ready(self, name):
        node = self.api.get(NODE, name)
        return node and is_true(node, "Ready") and not node["spec"].get("taints")

    def pods(self, namespace, selector=""):
        """Those that are Ready, and staying."""
        found = self.api.items(POD, namespace, labelSelector=selector)
        return [pod for pod in found if is_true(pod, "Ready") and not is_deleting(pod)]

    def kubectl(self, *arguments, stdin=None):
        options = (f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/kubectl")
        return programs.run(programs.locate("kubectl"), *options, *arguments, input=stdin, timeout=600)

    def apply(self, *manifests):
        self.kubectl("apply", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))

    def kubeconfig_of(self, user, group="people"):
        """With a certificate and no token, as kubeadm makes them."""
        identity = pki.issue(f"CN={user},O={group}", self._authority)
        login = {"client-certificate-data": _encoded(identity.certificate_pem)}
        login |= {"client-key-data": _encoded(identity.key_pem)}
        cluster = {"server": f"https://{GATEWAY}:6443", "certificate-authority-data": _encoded(self.authority_pem)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "e2e",
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": user, "user": login}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": user}}],
        }
        return self._write(user, json.dumps(kubeconfig))

    def describe(self):
        """For the report of a scenario that has failed."""
        with suppress(AssertionError, subprocess.TimeoutExpired):
            for kinds in ("nodes,pods", "events", "disruptions,noderollouts"):
                print(self.kubectl("get", kinds, "--all-namespaces", "--output=wide")[-12000:])
            for pod in self.pods("orchestrator"):
                print(self.kubectl("logs", "--prefix", "--tail=40", "-norchestrator", pod["metadata"]["name"]))

    def _start_network(self):
        ip("link", "set", "lo", "up")
        # With an address of its own, the bridge keeps it as machines come and go.
        ip("link", "add", "cluster", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self._cleanup.callback(ip, "link", "delete", "cluster")
        ip("address", "add", f"{GATEWAY}/24", "dev", "cluster")
        settings = {"ip_forward": "1", "conf/all/send_redirects": "0", "conf/cluster/send_redirects": "0"}
        for name, value in settings.items():
            Path("/proc/sys/net/ipv4", name).write_text(value)

    def _start_control_plane(self):
        authority = self._write("ca.crt", self.authority_pem)
        accounts = self._write("accounts.key", pki.issue("CN=accounts").key_pem)
        server = self._certificate("server", GATEWAY, _API_SERVICE)
        self._run("etcd", f"--data-dir={self.folder}/etcd", "--unsafe-no-fsync")
        self._run(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={GATEWAY}",
            f"--advertise-address={GATEWAY}",
            f"--tls-cert-file={server}",
            f"--tls-private-key-file={server}",
            f"--client-ca-file={authority}",
            "--authorization-mode=RBAC",
            # The machines share this one's kernel.
            "--allow-privileged=false",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={accounts}",
            f"--service-account-signing-key-file={accounts}",
            f"--service-cluster-ip-range={_SERVICES}",
        )
        eventually(self._answers, timeout=120)
        system = self.folder / "pki/system"
        shared = (f"--kubeconfig={system}", "--leader-elect=false", "--secure-port=0")
        self._run("kube-scheduler", *shared)
        self._run(
            "kube-controller-manager",
            *shared,
            f"--root-ca-file={authority}",
            f"--service-account-private-key-file={accounts}",
            f"--flex-volume-plugin-dir={self.folder}/volume-plugins",
        )
        zone = f"cluster.local {{\n bind {GATEWAY}\n kubernetes {{\n  kubeconfig {system} e2e\n }}\n}}\n"
        self._run("coredns", f"-conf={self._write('Corefile', zone)}")

    def _answers(self):
        with suppress(KubeError):
            return self.api.open("GET", "/readyz").read() == b"ok"

    def _run(self, name, *flags):
        process = processes.spawn([programs.locate(name), *flags], {}, self.folder / f"{name}.log")
        self._cleanup.callback(processes.stop, [process], grace=0)

    def _certificate(self, name, *hosts):
        identity = pki.issue(f"CN={name}", self._authority, hosts)
        return self._write(f"{name}.pem", identity.certificate_pem + identity.key_pem)

    def _write(self, name, text):
        return processes.write_private(self.folder / "pki" / name, text)


def _encoded(text):
    return b64encode(text.encode()).decode()
