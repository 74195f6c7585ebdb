"""The MachineDrainRules that Cluster API's own drain would heed on a Machine."""

from orchestrator.controllers.disruption.pods.marks import DrainRule
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management
from orchestrator.kube.objects.meta import labels_of, name_of, namespace_of
from orchestrator.kube.objects.selectors import matches


def for_machine(management: Management, machine: CapiMachine) -> list[DrainRule]:
    """By name, since the first that matches a pod counts. A list or a selector that is left out matches all."""
    namespace = namespace_of(machine)
    rules = sorted(management.api.items(management.drain_rule, namespace), key=name_of)
    cluster = management.cluster_of(machine) if rules else None
    return [
        DrainRule(
            source=f"MachineDrainRule {name_of(rule)}: {rule['spec']['drain']['behavior']}",
            behavior=rule["spec"]["drain"]["behavior"],
            order=rule["spec"]["drain"].get("order", 0),
            selectors=[
                (each.get("selector", {}), each.get("namespaceSelector", {}))
                for each in rule["spec"].get("pods") or [{}]
            ],
        )
        for rule in rules
        if any(
            matches(each.get("selector", {}), labels_of(machine))
            and matches(each.get("clusterSelector", {}), labels_of(cluster) if cluster else {})
            for each in rule["spec"].get("machines") or [{}]
        )
    ]
