"""The part of the stand-in that keeps MachineDeployments and MachineSets at their size.

A change of template starts no rollout here: a MachineDeployment has one MachineSet for life.
"""

from collections.abc import Sequence
from itertools import count

from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    controller_of,
    created_at,
    is_controlled_by,
    is_deleting,
    is_true,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sandbox.providers.cluster_api import manifests
from orchestrator.sandbox.providers.cluster_api.api import (
    DELETE_MACHINE,
    INFRA_MACHINE,
    MACHINE,
    MACHINE_DEPLOYMENT,
    MACHINE_FINALIZER,
    MACHINE_SET,
    SET_LABEL,
    node_name_of,
)
from orchestrator.sandbox.providers.cluster_api.status import holds_still, report
from orchestrator.sandbox.simulation import PREFIX, Simulation, new_condition

# On a MachineSet: the keys of the annotations that it has from its MachineDeployment.
_INHERITED = PREFIX + "inherited"


class Scaler:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api
        self._serials = count(1)

    def reconcile_deployment(self, deployment: Unstructured) -> None:
        """`spec.paused` is not read, because it stops only rollouts. A change of size still goes through."""
        if is_deleting(deployment) or holds_still(self._simulation, MACHINE_DEPLOYMENT, deployment):
            return
        sets = self._simulation.grouped(MACHINE_SET, _owner_uid).get(uid_of(deployment))
        if not sets:
            if not deployment["spec"].get("paused"):
                self._api.create(MACHINE_SET, _first_set(deployment))
            return
        newest, wanted = max(sets, key=created_at), deployment["spec"]["replicas"]
        annotations = _annotation_changes(deployment, newest)
        if annotations or newest["spec"]["replicas"] != wanted:
            patch = {"metadata": {"annotations": annotations}, "spec": {"replicas": wanted}}
            self._api.merge(MACHINE_SET, newest, patch)
        machines = [machine for each in sets for machine in self._machines_of(each)]
        status = _counts(deployment, machines)
        status["phase"] = (
            "Running" if len(machines) == wanted else "ScalingUp" if len(machines) < wanted else "ScalingDown"
        )
        # So its observedGeneration says that the MachineSet has been told, and not that it has acted.
        steady = new_condition("RollingOut", "False", "NotRollingOut")
        report(self._simulation, MACHINE_DEPLOYMENT, deployment, status, steady)

    def reconcile_set(self, machine_set: Unstructured) -> None:
        if is_deleting(machine_set) or holds_still(self._simulation, MACHINE_SET, machine_set):
            return
        # A Machine that is being deleted counts until it is gone.
        machines, wanted = self._machines_of(machine_set), machine_set["spec"]["replicas"]
        if len(machines) < wanted or sum(not is_deleting(each) for each in machines) > wanted:
            machines = self._resize(machine_set)
        report(self._simulation, MACHINE_SET, machine_set, _counts(machine_set, machines))

    def _resize(self, machine_set: Unstructured) -> list[Unstructured]:
        # Read live, or a cache that lacks the last round's changes would have them made twice.
        namespace, wanted = namespace_of(machine_set), machine_set["spec"]["replicas"]
        machines = [each for each in self._api.items(MACHINE, namespace) if is_controlled_by(each, uid_of(machine_set))]
        current = self._api.get(MACHINE_SET, name_of(machine_set), namespace)
        if current is None or uid_of(current) != uid_of(machine_set):
            return machines
        for machine in _in_order_of_deletion(machines)[: max(0, len(machines) - wanted)]:
            if not is_deleting(machine):
                self._api.delete(MACHINE, machine)
        while len(machines) < wanted:
            machines.append(self._api.create(MACHINE, _new_machine(machine_set, next(self._serials))))
        return machines

    def _machines_of(self, machine_set: Unstructured) -> Sequence[Unstructured]:
        return self._simulation.grouped(MACHINE, _owner_uid).get(uid_of(machine_set), ())


def _in_order_of_deletion(machines: Sequence[Unstructured]) -> list[Unstructured]:
    """Among equals the real one goes by name, which ends at random. This starts in the middle of their ages.

    A caller that counts on losing the oldest machine, or the one that it has just added, loses a bystander.
    """
    ranked: list[Unstructured] = []
    for rank in sorted(set(map(_rank, machines))):
        equals = sorted((each for each in machines if _rank(each) == rank), key=name_of)
        ranked += equals[len(equals) // 2 :] + equals[: len(equals) // 2]
    return ranked


def _rank(machine: Unstructured) -> int:
    if is_deleting(machine):
        return 0
    if DELETE_MACHINE in annotations_of(machine):
        return 1
    # A Node that has stopped reporting is of unknown health, and so ranks with the healthy ones.
    return 3 if node_name_of(machine) and condition(machine, "NodeHealthy").get("status") != "False" else 2


def _annotation_changes(deployment: Unstructured, machine_set: Unstructured) -> dict[str, str | None]:
    """A MachineSet inherits the annotations of its MachineDeployment, and keeps those that others gave it."""
    current, inherited = annotations_of(machine_set), annotations_of(deployment)
    dropped: dict[str, str | None] = dict.fromkeys(current.get(_INHERITED, "").split())
    wanted = dropped | inherited | {_INHERITED: " ".join(sorted(inherited)) or None}
    return {key: value for key, value in wanted.items() if current.get(key) != value}


def _counts(group: Unstructured, machines: Sequence[Unstructured]) -> JsonObject:
    ready = sum(is_true(each, "Ready") for each in machines)
    labels = sorted(group["spec"]["selector"]["matchLabels"].items())
    return {
        "replicas": len(machines),
        "upToDateReplicas": len(machines),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "selector": ",".join(f"{key}={value}" for key, value in labels),
    }


def _first_set(deployment: Unstructured) -> JsonObject:
    spec = {name: deployment["spec"][name] for name in ("clusterName", "replicas", "selector", "template")}
    owned = MACHINE_DEPLOYMENT.child_metadata(deployment, f"{name_of(deployment)}-{uid_of(deployment)[:5]}")
    return MACHINE_SET.new(owned | {"labels": spec["template"]["metadata"]["labels"]}, spec=spec)


def _new_machine(machine_set: Unstructured, serial: int) -> JsonObject:
    name, template = f"{name_of(machine_set)}-{serial:05}", machine_set["spec"]["template"]
    metadata = MACHINE_SET.child_metadata(machine_set, name) | {
        "labels": template["metadata"]["labels"] | {SET_LABEL: name_of(machine_set)},
        "annotations": template["metadata"].get("annotations", {}),
        "finalizers": [MACHINE_FINALIZER],
    }
    infrastructure = manifests.machine_spec(INFRA_MACHINE, name)["infrastructureRef"]
    return MACHINE.new(metadata, spec=template["spec"] | {"infrastructureRef": infrastructure})


def _owner_uid(obj: Unstructured) -> str | None:
    owner = controller_of(obj)
    return owner["uid"] if owner else None
