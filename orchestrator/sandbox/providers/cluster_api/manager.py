"""The real Cluster API: its core manager, with the sandbox as both management and workload cluster."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.kube.objects.kinds import SECRET
from orchestrator.kube.objects.meta import is_true
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers.cluster_api import manifests
from orchestrator.sandbox.providers.cluster_api.api import CLUSTER, CLUSTER_NAME, NAMESPACE

PROCESS = "cluster-api"


def checked(program: Path, crds: Path | None) -> Path:
    """Its absolute path. Raises unless it can be run here."""
    if not program.is_file():
        raise InvalidInput(f"there is no program at {program}; give the path of Cluster API's core manager")
    if not os.access(program, os.X_OK):
        raise InvalidInput(f"{program} is not executable")
    if crds is None:
        raise InvalidInput("Cluster API needs its own CRDs; give the folder config/crd/bases of its source")
    if sys.platform != "linux":
        raise Unavailable("Cluster API listens on every interface, and only on Linux can it get a network of its own")
    return program.absolute()


def read_crds(folder: Path) -> list[JsonObject]:
    # They are over a megabyte, which takes the pure Python parser many seconds.
    documents = [yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in sorted(folder.glob("*.yaml"))]
    crds = [each for each in documents if isinstance(each, dict) and each.get("kind") == "CustomResourceDefinition"]
    if not crds:
        raise InvalidInput(f"{folder} has no CRD; give the folder config/crd/bases of Cluster API's source")
    return crds


@contextmanager
def running(plane: ControlPlane, program: Path) -> Iterator[None]:
    """Yields once it has connected to the cluster whose Nodes it manages."""
    _publish_kubeconfig(plane)
    arguments = [
        # Nothing calls its webhooks, but it does not start without a certificate for them.
        f"--webhook-cert-dir={plane.folder}",
        "--webhook-cert-name=server.crt",
        "--webhook-key-name=server.key",
        "--diagnostics-address=0",
        "--health-addr=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        "--clustercache-client-qps=200",
        "--clustercache-client-burst=400",
    ]

    def is_connected() -> bool:
        cluster = plane.api.get(CLUSTER, CLUSTER_NAME, NAMESPACE)
        return cluster is not None and is_true(cluster, "RemoteConnectionProbe")

    try:
        # Its webhook port is open on every interface, and no flag gives it an address.
        plane.run_confined(PROCESS, program, {"KUBECONFIG": str(plane.kubeconfig)}, arguments)
        plane.wait_until(is_connected, f"{program} to act as Cluster API's core manager")
        yield
    finally:
        if plane.is_running(PROCESS):
            plane.stop_confined(PROCESS)


def _publish_kubeconfig(plane: ControlPlane) -> None:
    """As a control plane provider would. It is how the manager reaches a workload cluster."""
    name = f"{CLUSTER_NAME}-kubeconfig"
    if plane.api.get(SECRET, name, NAMESPACE) is None:
        data = {"value": plane.kubeconfig.read_text()}
        plane.api.create(SECRET, SECRET.new(manifests.metadata(name), type="cluster.x-k8s.io/secret", stringData=data))
