"""What pods ask of a node, and which of them make it worth keeping."""

from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from math import ceil

from orchestrator.kube.objects import DAEMON_SET, Object, annotations_of, controller_of

Resources = dict[str, Decimal]


def is_finished(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_mirror(pod: Object) -> bool:
    return "kubernetes.io/config.mirror" in annotations_of(pod)


def belongs_to_node(pod: Object) -> bool:
    """DaemonSet and mirror pods come and go with their node."""
    return is_mirror(pod) or DAEMON_SET.is_kind_of(controller_of(pod) or {})


def is_workload(pod: Object) -> bool:
    return not is_finished(pod) and not belongs_to_node(pod)


def containers_of(spec: Object) -> list[Object]:
    """Init containers too."""
    return [*(spec.get("initContainers") or []), *(spec.get("containers") or [])]


def tolerates(pod: Object, key: str) -> bool:
    """Whether the pod may be scheduled past a NoSchedule taint with this key."""
    return any(
        each.get("key", key) == key and each.get("effect", "NoSchedule") == "NoSchedule"
        for each in pod["spec"].get("tolerations", [])
    )


def parse_resources(quantities: Object | None) -> Resources:
    from kubernetes.utils import parse_quantity

    return {name: parse_quantity(quantity) for name, quantity in (quantities or {}).items()}


def format_resources(resources: Resources) -> dict[str, str]:
    return {
        name: str(int(amount)) if amount == int(amount) else f"{ceil(amount * 1000)}m"
        for name, amount in sorted(resources.items())
    }


def total(parts: Iterable[Resources]) -> Resources:
    result: Resources = defaultdict(Decimal)
    for part in parts:
        for name, amount in part.items():
            result[name] += amount
    return dict(result)


def requests_of(pod: Object) -> Resources:
    """What the scheduler reserves: the pod's peak, from its first init container to its main ones."""
    spec = pod["spec"]
    sidecars: Resources = {}
    stages = []
    for container in spec.get("initContainers", []):
        stages.append(total([sidecars, _requests(container)]))
        if container.get("restartPolicy") == "Always":
            sidecars = stages[-1]
    stages.append(total([sidecars, *map(_requests, spec["containers"])]))
    peak = {name: max(stage.get(name, Decimal()) for stage in stages) for name in total(stages)}
    return total([peak | _requests(spec), parse_resources(spec.get("overhead")), {"pods": Decimal(1)}])


def _requests(holder: Object) -> Resources:
    return parse_resources(holder.get("resources", {}).get("requests"))
