"""The part of the stand-in that shares a MachineDeployment's replicas among its MachineSets."""

import hashlib
import json
from collections.abc import Sequence

from orchestrator.kube.objects.meta import annotations_of, created_at, is_deleting, labels_of, name_of, uid_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sandbox.providers.cluster_api.api import (
    MACHINE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NO_NEW_MACHINES,
    REVISION,
    TOPOLOGY_NAME_LABEL,
    owner_uid,
    status_of,
)
from orchestrator.sandbox.providers.cluster_api.status import cluster_of, counts, holds_still, report
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition

# On a MachineSet: the keys of the annotations that it has from its MachineDeployment.
_INHERITED = PREFIX + "inherited"
# A change to any other field of the template needs no new Machines.
_ROLLOUT_FIELDS = ("version", "bootstrap", "infrastructureRef", "failureDomain")


def reconcile(simulation: Simulation, deployment: Unstructured) -> None:
    if is_deleting(deployment) or holds_still(simulation, MACHINE_DEPLOYMENT, deployment):
        return
    api, spec = simulation.api, deployment["spec"]
    if (fixed := _replicas_in_topology(simulation, deployment)) not in (None, spec["replicas"]):
        api.merge(MACHINE_DEPLOYMENT, deployment, {"spec": {"replicas": fixed}})
        return
    sets = sorted(simulation.group(MACHINE_SET, owner_uid, uid_of(deployment)), key=_age)
    new = next((each for each in sets if _template_hash(each) == _template_hash(deployment)), None)
    if new is None and not spec.get("paused"):
        api.create(MACHINE_SET, _new_set(deployment, sets))
        return
    if not sets:
        return
    # `spec.paused` stops only rollouts. A change of size still goes through.
    new = new or sets[-1]
    old = [each for each in sets if each is not new]
    sizes = _sizes(deployment, new, old)
    for each in (new, *old):
        own = {NO_NEW_MACHINES: str(each is not new and _is_on_delete(deployment)).lower()}
        if each is new:
            own[REVISION] = str(max(_revision(new), max(map(_revision, old), default=0) + 1))
        annotations = _annotation_changes(deployment, each, own)
        wanted = {"replicas": sizes[name_of(each)], "deletion": spec.get("deletion")}
        if annotations or any(each["spec"].get(name) != value for name, value in wanted.items()):
            api.merge(MACHINE_SET, each, {"metadata": {"annotations": annotations}, "spec": wanted})
    _report(simulation, deployment, new, old)


def _sizes(deployment: Unstructured, new: Unstructured, old: Sequence[Unstructured]) -> dict[str, int]:
    """The replicas of each MachineSet, by name. `old` has the oldest first."""
    wanted = deployment["spec"]["replicas"]
    limits = {} if _is_on_delete(deployment) else deployment["spec"]["rollout"]["strategy"]["rollingUpdate"]
    present = sum(max(each["spec"]["replicas"], _count(each, "replicas")) for each in (new, *old))
    room = max(0, wanted + limits.get("maxSurge", 0) - present) if old or not limits else wanted
    sizes = {name_of(new): min(wanted, new["spec"]["replicas"] + room)}
    if _is_on_delete(deployment):
        # An old set forgets a Machine once it has gone.
        sizes |= {name_of(each): min(each["spec"]["replicas"], _count(each, "replicas")) for each in old}
        excess = sum(sizes.values()) - wanted
    else:
        sizes |= {name_of(each): each["spec"]["replicas"] for each in old}
        available = sum(min(sizes[name_of(each)], _count(each, "availableReplicas")) for each in (new, *old))
        excess = available - wanted + limits["maxUnavailable"]
    # The oldest sets pay for any excess, whichever set has a Machine that is marked or being deleted.
    for each in old:
        taken = max(0, min(excess, sizes[name_of(each)]))
        sizes[name_of(each)] -= taken
        excess -= taken
    return sizes


def _report(simulation: Simulation, deployment: Unstructured, new: Unstructured, old: Sequence[Unstructured]) -> None:
    """So its observedGeneration says that the MachineSets have been told, and not that they have acted."""
    wanted = deployment["spec"]["replicas"]
    current = simulation.group(MACHINE, owner_uid, uid_of(new))
    outdated = [machine for each in old for machine in simulation.group(MACHINE, owner_uid, uid_of(each))]
    status = counts(deployment, [*current, *outdated]) | {"upToDateReplicas": len(current)}
    size = status["replicas"]
    status["phase"] = "Running" if size == wanted else "ScalingUp" if size < wanted else "ScalingDown"
    rolling = new_condition("RollingOut", str(bool(outdated)), "RollingOut" if outdated else "NotRollingOut")
    report(simulation, MACHINE_DEPLOYMENT, deployment, status, rolling)


def _replicas_in_topology(simulation: Simulation, deployment: Unstructured) -> int | None:
    cluster, name = cluster_of(simulation, deployment), labels_of(deployment).get(TOPOLOGY_NAME_LABEL)
    workers = cluster["spec"].get("topology", {}).get("workers", {}) if cluster else {}
    return next((each.get("replicas") for each in workers.get("machineDeployments", []) if each["name"] == name), None)


def _annotation_changes(
    deployment: Unstructured, machine_set: Unstructured, own: dict[str, str]
) -> dict[str, str | None]:
    """A MachineSet inherits the annotations of its MachineDeployment, and keeps those that others gave it."""
    current, inherited = annotations_of(machine_set), annotations_of(deployment)
    dropped: dict[str, str | None] = dict.fromkeys(current.get(_INHERITED, "").split())
    wanted = dropped | inherited | own | {_INHERITED: " ".join(sorted(inherited)) or None}
    return {key: value for key, value in wanted.items() if current.get(key) != value}


def _new_set(deployment: Unstructured, others: Sequence[Unstructured]) -> JsonObject:
    spec = {name: deployment["spec"][name] for name in ("clusterName", "selector", "template")}
    name = f"{name_of(deployment)}-{uid_of(deployment)[:5]}{_template_hash(deployment)}"
    metadata = MACHINE_DEPLOYMENT.child_metadata(deployment, name) | {
        "labels": spec["template"]["metadata"]["labels"],
        "annotations": {REVISION: str(max(map(_revision, others), default=0) + 1)},
    }
    return MACHINE_SET.new(metadata, spec=spec | {"replicas": 0 if others else deployment["spec"]["replicas"]})


def _template_hash(group: Unstructured) -> str:
    fields = [group["spec"]["template"]["spec"].get(name) for name in _ROLLOUT_FIELDS]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:5]


def _is_on_delete(deployment: Unstructured) -> bool:
    return bool(deployment["spec"]["rollout"]["strategy"]["type"] == "OnDelete")


def _age(machine_set: Unstructured) -> tuple[float, str]:
    return created_at(machine_set).timestamp(), name_of(machine_set)


def _revision(machine_set: Unstructured) -> int:
    return int(annotations_of(machine_set).get(REVISION, 0))


def _count(machine_set: Unstructured, name: str) -> int:
    return int(status_of(machine_set).get(name, 0))
