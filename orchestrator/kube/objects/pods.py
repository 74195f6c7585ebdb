"""What pods ask of a node, and which of them make it worth keeping."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from math import ceil
from typing import Any

from orchestrator.api.foreign_text import clean
from orchestrator.kube.objects.kinds import DAEMON_SET
from orchestrator.kube.objects.meta import (
    annotations_of,
    condition,
    controller_of,
    is_deleting,
    is_true,
    name_of,
    namespace_of,
    pick,
)
from orchestrator.kube.objects.nodes import is_cordoned, taints_of
from orchestrator.kube.objects.shapes import (
    Container,
    HasNodeSpec,
    HasPhase,
    JsonObject,
    Pod,
    PodSpec,
    PodTemplate,
    Quantities,
    Taint,
    Toleration,
)

Resources = dict[str, Decimal]
CORDON_TAINT = "node.kubernetes.io/unschedulable"
# Their pods are copies of a template. Other controllers may choose a node anew for each pod.
TEMPLATED = ("ReplicaSet", "ReplicationController", "StatefulSet", "Job")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def is_finished(pod: HasPhase) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def has_stopped(pod: Pod) -> bool:
    """Nothing of it runs, though a finalizer may keep its object for ever."""
    return is_finished(pod) or pod["metadata"].get("deletionGracePeriodSeconds") == 0


def is_mirror(pod: Pod) -> bool:
    return "kubernetes.io/config.mirror" in annotations_of(pod)


def belongs_to_node(pod: Pod) -> bool:
    """DaemonSet and mirror pods come and go with their node."""
    return is_mirror(pod) or DAEMON_SET.is_kind_of(controller_of(pod))


def is_workload(pod: Pod) -> bool:
    return not is_finished(pod) and not belongs_to_node(pod)


def is_agent(pod: Pod) -> bool:
    """An operator has tied it to its node, as Longhorn does, so it is a daemon in all but its owner's kind."""
    owner, spec = controller_of(pod), pod["spec"]
    if owner is None or owner["kind"] in TEMPLATED or belongs_to_node(pod):
        return False
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    named = {"key": "metadata.name", "operator": "In", "values": [spec.get("nodeName")]}
    is_named = required and all(named in term.get("matchFields", []) for term in required["nodeSelectorTerms"])
    return bool(is_named) or was_born_bound(pod)


def is_tenant(pod: Pod) -> bool:
    """Whether its node is not empty while it runs there."""
    return is_workload(pod) and not is_agent(pod)


def is_ready(pod: Pod) -> bool:
    return is_active(pod) and is_true(pod, "Ready")


def containers_of(spec: Mapping[str, Any]) -> list[JsonObject]:
    """Of a template that has not been checked, init containers too."""
    return [*(spec.get("initContainers") or []), *(spec.get("containers") or [])]


def is_active(pod: HasPhase) -> bool:
    return not is_finished(pod) and not is_deleting(pod)


def is_critical(pod: Pod) -> bool:
    return pod["spec"].get("priorityClassName") in ("system-cluster-critical", "system-node-critical")


def refusal_of(pod: Pod) -> str | None:
    """The scheduler's words, if it has found no node for the pod and is not making room for it either."""
    scheduled = condition(pod, "PodScheduled")
    if pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName"):
        return None
    return scheduled.get("message", "") if scheduled.get("reason") == "Unschedulable" else None


def scheduler_says(words: str) -> str:
    """What follows is about preemption, which a placeholder never tries, and so says nothing."""
    reasons = words.partition(" preemption:")[0].removesuffix(" no new claims to deallocate,").rstrip(".,")
    return clean(reasons, limit=600)


def owner_key(pod: Pod) -> str:
    """The same for all pods of one controller."""
    owner = controller_of(pod)
    return f"{namespace_of(pod)}/{owner and owner['kind']}/{owner and owner['name']}"


def was_born_bound(pod: Pod) -> bool:
    """Whether its creator chose its node. The scheduler's binding leaves no trace in the managed fields."""
    writers = pod.get("metadata", {}).get("managedFields") or []
    return any("f:nodeName" in each.get("fieldsV1", {}).get("f:spec", {}) for each in writers)


def running_containers(pod: Pod) -> list[Container]:
    """Its sidecars and its main ones."""
    spec = pod["spec"]
    return [
        *(each for each in spec.get("initContainers", []) if each.get("restartPolicy") == "Always"),
        *spec["containers"],
    ]


def host_ports_of(pod: Pod) -> list[JsonObject]:
    """Each as a container's port."""
    return [
        {"containerPort": port["hostPort"], **pick(port, "hostPort", "hostIP", "protocol")}
        for container in running_containers(pod)
        for port in container.get("ports", [])
        if port.get("hostPort")
    ]


def claim_names_of(pod: Pod) -> list[str]:
    """Of the PersistentVolumeClaims that outlive the pod."""
    mounted = (volume.get("persistentVolumeClaim") for volume in pod["spec"].get("volumes", []))
    return [each["claimName"] for each in mounted if each]


def ephemeral_claims_of(pod: Pod) -> list[str]:
    """The names of those that are deleted with it."""
    return [f"{name_of(pod)}-{each['name']}" for each in pod["spec"].get("volumes", []) if "ephemeral" in each]


def tolerates(pod: PodTemplate, key: str, value: str = "", effect: str = "NoSchedule") -> bool:
    """Whether a pod, or a template of one, may be scheduled past this taint."""
    return any(
        each.get("key", key) == key and each.get("effect", effect) == effect and _accepts(each, value)
        for each in pod["spec"].get("tolerations", [])
    )


def _accepts(toleration: Toleration, value: str) -> bool:
    """`Lt` and `Gt` say how the taint's value compares with the toleration's. Both must be plain integers."""
    operator, own = toleration.get("operator"), toleration.get("value", "")
    if operator not in ("Lt", "Gt"):
        return operator == "Exists" or own == value
    if not all(_INTEGER.fullmatch(each) and -(2**63) <= int(each) < 2**63 for each in (own, value)):
        return False
    return int(value) < int(own) if operator == "Lt" else int(value) > int(own)


def tolerates_node(pod: PodTemplate, node: HasNodeSpec) -> bool:
    cordon = [Taint(key=CORDON_TAINT, effect="NoSchedule")] if is_cordoned(node) else []
    return all(
        each["effect"] == "PreferNoSchedule" or tolerates(pod, each["key"], each.get("value", ""), each["effect"])
        for each in (*taints_of(node), *cordon)
    )


def fits(requests: Resources, room: Resources) -> bool:
    return all(amount <= room.get(name, 0) for name, amount in requests.items())


def parse_resources(quantities: Quantities | None) -> Resources:
    return {name: _parse_quantity(quantity) for name, quantity in (quantities or {}).items()}


@lru_cache(1000)
def _parse_quantity(quantity: str | float) -> Decimal:
    from kubernetes.utils import parse_quantity

    parsed: Decimal = parse_quantity(quantity)
    return parsed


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


def requests_of(pod: PodTemplate) -> Resources:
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


def _requests(holder: Container | PodSpec) -> Resources:
    return parse_resources(holder.get("resources", {}).get("requests"))
