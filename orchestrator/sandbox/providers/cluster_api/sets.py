"""The part of the stand-in that keeps a MachineSet at its size, and remediates its Machines."""

from collections.abc import Sequence
from itertools import count

from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    created_at,
    is_controlled_by,
    is_deleting,
    name_of,
    namespace_of,
    uid_of,
)
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sandbox.providers.cluster_api import manifests, preflight
from orchestrator.sandbox.providers.cluster_api.api import (
    DELETE_MACHINE,
    INFRA_MACHINE,
    MACHINE,
    MACHINE_FINALIZER,
    MACHINE_SET,
    NO_NEW_MACHINES,
    REVISION,
    SET_LABEL,
    node_name_of,
    owner_uid,
)
from orchestrator.sandbox.providers.cluster_api.status import counts, holds_still, report
from orchestrator.sandbox.simulation import Simulation, new_condition

_DELETING, _MARKED, _UNHEALTHY, _HEALTHY = range(4)


class Sets:
    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._api = simulation.api
        self._serials = count(1)

    def reconcile(self, machine_set: Unstructured) -> None:
        if is_deleting(machine_set) or holds_still(self._simulation, MACHINE_SET, machine_set):
            return
        machines = self._simulation.group(MACHINE, owner_uid, uid_of(machine_set))
        wanted, failed_checks = machine_set["spec"]["replicas"], preflight.failures(self._simulation, machine_set)
        may_add = not failed_checks and annotations_of(machine_set).get(NO_NEW_MACHINES) != "true"
        if not failed_checks and self._is_current(machine_set):
            for machine in filter(_awaits_remediation, machines):
                self._api.delete(MACHINE, machine)
        # A Machine that is being deleted counts until it is gone.
        if (may_add and len(machines) < wanted) or sum(not is_deleting(each) for each in machines) > wanted:
            machines = self._resize(machine_set, may_add)
        scaling = new_condition("ScalingUp", "False", "NotScalingUp")
        if len(machines) < wanted:
            message = f"Scaling up from {len(machines)} to {wanted} replicas"
            if failed_checks:
                message += " is blocked because:" + "".join(f"\n* {each}" for each in failed_checks)
            scaling = new_condition("ScalingUp", "True", message=message)
        report(self._simulation, MACHINE_SET, machine_set, counts(machine_set, machines), scaling)

    def _is_current(self, machine_set: Unstructured) -> bool:
        owner = owner_uid(machine_set)
        fellows = self._simulation.group(MACHINE_SET, owner_uid, owner) if owner else ()
        revision = int(annotations_of(machine_set).get(REVISION, 0))
        return all(int(annotations_of(each).get(REVISION, 0)) <= revision for each in fellows)

    def _resize(self, machine_set: Unstructured, may_add: bool) -> list[Unstructured]:
        # Read live, or a cache that lacks the last round's changes would have them made twice.
        namespace, wanted = namespace_of(machine_set), machine_set["spec"]["replicas"]
        machines = [each for each in self._api.items(MACHINE, namespace) if is_controlled_by(each, uid_of(machine_set))]
        current = self._api.get(MACHINE_SET, name_of(machine_set), namespace)
        if current is None or uid_of(current) != uid_of(machine_set):
            return machines
        order = machine_set["spec"].get("deletion", {}).get("order")
        for machine in _in_order_of_deletion(machines, order)[: max(0, len(machines) - wanted)]:
            if not is_deleting(machine):
                self._api.delete(MACHINE, machine)
        while may_add and len(machines) < wanted:
            machines.append(self._api.create(MACHINE, _new_machine(machine_set, next(self._serials))))
        return machines


def _awaits_remediation(machine: Unstructured) -> bool:
    """`skip-remediation` is not read here, so it does not save a Machine that has failed its check already."""
    verdicts = (condition(machine, name).get("status") for name in ("HealthCheckSucceeded", "OwnerRemediated"))
    return not is_deleting(machine) and all(each == "False" for each in verdicts)


def _in_order_of_deletion(machines: Sequence[Unstructured], order: str | None) -> list[Unstructured]:
    """Among equals the real one goes by name, which ends at random. This starts in the middle of their ages.

    A caller that counts on losing the oldest machine, or the one that it has just added, loses a bystander.
    """
    ranked: list[Unstructured] = []
    for rank in sorted(set(map(_rank, machines))):
        equals = sorted((each for each in machines if _rank(each) == rank), key=name_of)
        if rank == _HEALTHY and order in ("Oldest", "Newest"):
            ranked += sorted(equals, key=created_at, reverse=order == "Newest")
        else:
            ranked += equals[len(equals) // 2 :] + equals[: len(equals) // 2]
    return ranked


def _rank(machine: Unstructured) -> int:
    if is_deleting(machine):
        return _DELETING
    if DELETE_MACHINE in annotations_of(machine):
        return _MARKED
    # A Node that has stopped reporting is of unknown health, and so ranks with the healthy ones.
    has_failed = any(
        condition(machine, each).get("status") == "False" for each in ("NodeHealthy", "HealthCheckSucceeded")
    )
    return _HEALTHY if node_name_of(machine) and not has_failed else _UNHEALTHY


def _new_machine(machine_set: Unstructured, serial: int) -> JsonObject:
    name, template = f"{name_of(machine_set)}-{serial:05}", machine_set["spec"]["template"]
    metadata = MACHINE_SET.child_metadata(machine_set, name) | {
        "labels": template["metadata"]["labels"] | {SET_LABEL: name_of(machine_set)},
        "annotations": template["metadata"].get("annotations", {}),
        "finalizers": [MACHINE_FINALIZER],
    }
    infrastructure = manifests.machine_spec(INFRA_MACHINE, name)["infrastructureRef"]
    return MACHINE.new(metadata, spec=template["spec"] | {"infrastructureRef": infrastructure})
