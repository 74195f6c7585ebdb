"""Which Services send traffic to a pod."""

from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.kube.objects.kinds import SERVICE
from orchestrator.kube.objects.meta import labels_of, namespace_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.workload_shapes import Service


def is_served_by(service: Service, pod: Pod) -> bool:
    selector = service["spec"].get("selector")
    if not selector or namespace_of(service) != namespace_of(pod):
        return False
    return selector.items() <= labels_of(pod).items()


def is_reached_only_through_its_node(lookups: Lookups, pod: Pod) -> bool:
    """Whether it has traffic from a load balancer that no other node would pass on, or will have once it is Ready."""
    return is_active(pod) and any(
        service["spec"].get("externalTrafficPolicy") == "Local" and is_served_by(service, pod)
        for service in lookups.items(SERVICE, namespace_of(pod))
    )
