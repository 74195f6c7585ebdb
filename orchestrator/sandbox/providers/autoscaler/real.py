"""Runs the real Cluster Autoscaler with its `clusterapi` provider, which needs nothing but the API server."""

import os
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import CONFIG_MAP
from orchestrator.sandbox.control_plane import ControlPlane
from orchestrator.sandbox.providers.autoscaler import machine_sets

PROCESS = "cluster-autoscaler"
_FLAGS = (
    "--cloud-provider=clusterapi",
    "--address=127.0.0.1:8085",
    "--leader-elect=false",
    "--kube-client-qps=100",
    "--kube-client-burst=200",
    "--scan-interval=500ms",
    "--scale-down-delay-after-add=0s",
    "--scale-down-delay-after-failure=1s",
    "--unremovable-node-recheck-timeout=1s",
    "--node-delete-delay-after-taint=500ms",
    # Like the stand-in, it then leaves a node alone whose pods ask for anything.
    "--scale-down-utilization-threshold=0.001",
    "--ignore-daemonsets-utilization=true",
    "--v=2",
)


@contextmanager
def running(plane: ControlPlane, program: Path, status_taints: Collection[str]) -> Iterator[None]:
    """Enters once the program has finished its first scan."""
    _check(program)
    crds.install(plane.api, machine_sets.definitions())
    flags = [*_FLAGS, f"--kubeconfig={plane.kubeconfig}", *(f"--status-taint={each}" for each in status_taints)]
    # A confined program gets no arguments, and this one takes its settings in no other way.
    script = plane.folder / f"{PROCESS}.sh"
    script.write_text(f"#!/bin/sh\nexec {shlex.join([str(program.absolute()), *flags])}\n")
    script.chmod(0o700)
    status = CONFIG_MAP.path("cluster-autoscaler-status", "kube-system")
    with suppress(NotFound):
        plane.api.request("DELETE", status)

    def has_scanned() -> bool:
        return "autoscalerStatus: Running" in plane.api.request("GET", status).get("data", {}).get("status", "")

    try:
        plane.run_confined(PROCESS, script, {"CAPI_GROUP": machine_sets.API_GROUP})
        plane.wait_until(has_scanned, f"{program} to act as Cluster Autoscaler")
        yield
    finally:
        if plane.is_running(PROCESS):
            plane.stop_confined(PROCESS)


def _check(program: Path) -> None:
    if not program.is_file() or not os.access(program, os.X_OK):
        raise InvalidInput(f"there is no program at {program}; give the path of Cluster Autoscaler")
    if sys.platform != "linux":
        raise Unavailable("only on Linux can Cluster Autoscaler get a network of its own")
