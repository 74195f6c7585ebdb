"""The part of the stand-in that runs a MachineHealthCheck. It only gives verdicts, and a MachineSet acts on them."""

from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, labels_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sandbox.providers.cluster_api.api import (
    HEALTH_CHECK,
    MACHINE,
    PAUSED,
    SKIP_REMEDIATION,
    node_name_of,
    status_of,
)
from orchestrator.sandbox.providers.cluster_api.status import holds_still
from orchestrator.sandbox.simulation import Simulation, new_condition, with_conditions


def reconcile(simulation: Simulation, check: Unstructured) -> None:
    if holds_still(simulation, HEALTH_CHECK, check):
        return
    for machine in simulation.objects(MACHINE).values():
        if is_deleting(machine) or not matches(check["spec"]["selector"], labels_of(machine)):
            continue
        # Asked even of a Machine that is skipped, since the time that it has been unhealthy goes on counting.
        failure = _failure(simulation, check, machine)
        if {PAUSED, SKIP_REMEDIATION} & annotations_of(machine).keys():
            continue
        if failure:
            failed = new_condition("HealthCheckSucceeded", "False", failure, "Health check failed")
            conditions = with_conditions(
                machine, failed, new_condition("OwnerRemediated", "False", "WaitingForRemediation")
            )
        elif node_name_of(machine):
            conditions = with_conditions(machine, new_condition("HealthCheckSucceeded", "True", "Succeeded"))
            conditions = [each for each in conditions if each["type"] != "OwnerRemediated"]
        else:
            continue
        if conditions != status_of(machine).get("conditions"):
            simulation.api.merge(MACHINE, machine, {"status": {"conditions": conditions}}, "status")


def _failure(simulation: Simulation, check: Unstructured, machine: Unstructured) -> str | None:
    checks = check["spec"]["checks"]
    if (name := node_name_of(machine)) is None:
        patience = checks.get("nodeStartupTimeoutSeconds", 600)
        return "NodeStartupTimeout" if patience and simulation.has_lasted(machine, "nodeless", patience) else None
    # Read live, since the Machine's watch may be ahead of the Node's.
    node = simulation.objects(NODE).get(name) or simulation.api.get(NODE, name)
    if node is None:
        return "NodeDeleted"
    for each in checks.get("unhealthyNodeConditions", []):
        is_met = condition(node, each["type"]).get("status") == each["status"]
        if is_met and simulation.has_lasted(node, f"{each['type']}={each['status']}", each["timeoutSeconds"]):
            return "UnhealthyNode"
    return None
