"""Nodes whose machines no provider can end. Deleting such a Node leaves its machine running, so it is asked for."""

from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers import registry
from orchestrator.kube.objects.meta import cached_annotations, name_of

MACHINE_API = "machine-api"
MACHINE_API_ANNOTATION = "machine.openshift.io/machine"
NODE_ONLY = "--provider none to delete only its Node and leave its machine running"


def is_of_machine_api(node: CachedNode) -> bool:
    return MACHINE_API_ANNOTATION in cached_annotations(node)


def likely_source(node: CachedNode) -> str:
    """Where the Node alone says that its machine is from: a provider, or OpenShift's Machine API."""
    return MACHINE_API if is_of_machine_api(node) else registry.likely_name(node)


def is_unmanaged(node: CachedNode) -> bool:
    """As far as the Node alone tells."""
    return likely_source(node) in (MACHINE_API, registry.NONE.name)


def refusal(node: CachedNode) -> str:
    name = name_of(node)
    if is_of_machine_api(node):
        return (
            f"{name} belongs to OpenShift's Machine API, for which there is no provider; run `orchestrator drain "
            f"{name}`, then `oc delete` the Machine in its annotation {MACHINE_API_ANNOTATION}, which its MachineSet "
            "replaces"
        )
    return f"{name} has no provider that can end its machine; use --provider autoscaler or webhook, or {NODE_ONLY}"
