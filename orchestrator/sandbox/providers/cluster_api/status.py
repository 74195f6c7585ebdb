"""What the stand-in's controllers share: pausing, and writing a status."""

from collections.abc import Sequence

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, full_name, is_true, namespace_of
from orchestrator.kube.objects.shapes import Condition, JsonObject, Unstructured
from orchestrator.sandbox.providers.cluster_api.api import CLUSTER, PAUSED, status_of
from orchestrator.sandbox.simulation import Simulation, new_condition, with_conditions


def cluster_of(simulation: Simulation, obj: Unstructured) -> Unstructured | None:
    return simulation.objects(CLUSTER).get(full_name(obj["spec"]["clusterName"], namespace_of(obj)))


def holds_still(simulation: Simulation, kind: Kind[Unstructured], obj: Unstructured) -> bool:
    """Whether the object is paused, which its status is then made to say. The annotation's value does not matter."""
    cluster = cluster_of(simulation, obj)
    if cluster and not cluster["spec"].get("paused") and PAUSED not in annotations_of(obj):
        return False
    _write(simulation, kind, obj, {"conditions": with_conditions(obj, new_condition("Paused", "True"))})
    return True


def report(
    simulation: Simulation, kind: Kind[Unstructured], obj: Unstructured, fields: JsonObject, *conditions: Condition
) -> None:
    """Ends a pass over an object that is not paused."""
    merged = with_conditions(obj, new_condition("Paused", "False", "NotPaused"), *conditions)
    _write(simulation, kind, obj, {**fields, "conditions": merged, "observedGeneration": obj["metadata"]["generation"]})


def counts(group: Unstructured, machines: Sequence[Unstructured]) -> JsonObject:
    """For a MachineDeployment or MachineSet. A Machine that is being deleted counts until it is gone."""
    ready = sum(is_true(each, "Ready") for each in machines)
    labels = sorted(group["spec"]["selector"]["matchLabels"].items())
    return {
        "replicas": len(machines),
        "readyReplicas": ready,
        "availableReplicas": ready,
        "selector": ",".join(f"{key}={value}" for key, value in labels),
    }


def _write(simulation: Simulation, kind: Kind[Unstructured], obj: Unstructured, fields: JsonObject) -> None:
    if any(status_of(obj).get(name) != value for name, value in fields.items()):
        simulation.api.merge(kind, obj, {"status": fields}, "status")
