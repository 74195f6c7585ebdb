"""The stand-in's preflight checks, which a MachineSet must pass before it makes or remediates a Machine."""

import re

from orchestrator.kube.objects.meta import annotations_of, full_name, full_name_of, namespace_of
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sandbox.providers.cluster_api.api import CONTROL_PLANE, SKIP_PREFLIGHT, status_of
from orchestrator.sandbox.providers.cluster_api.status import cluster_of
from orchestrator.sandbox.simulation import Simulation

_KUBELET_SKEW = 3


def failures(simulation: Simulation, machine_set: Unstructured) -> list[str]:
    cluster = cluster_of(simulation, machine_set)
    name = cluster["spec"]["controlPlaneRef"]["name"] if cluster else ""
    plane = simulation.objects(CONTROL_PLANE).get(full_name(name, namespace_of(machine_set)))
    skipped = {each.strip() for each in annotations_of(machine_set).get(SKIP_PREFLIGHT, "").split(",")}
    if plane is None or "version" not in plane["spec"] or "All" in skipped:
        return []
    wanted, running = _numbers(plane["spec"]["version"]), status_of(plane).get("version")
    failed = {}
    if not running or wanted > _numbers(running):
        state = "upgrading" if running else "provisioning"
        failed["ControlPlaneIsStable"] = f"{CONTROL_PLANE.name} {full_name_of(plane)} is {state}"
    version = machine_set["spec"]["template"]["spec"].get("version")
    if version and not 0 <= wanted[1] - _numbers(version)[1] <= _KUBELET_SKEW:
        failed["KubernetesVersionSkew"] = f"a kubelet of {version} cannot join this control plane"
    return [f'{why} ("{check}" preflight check failed)' for check, why in failed.items() if check not in skipped]


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)[:3]]
