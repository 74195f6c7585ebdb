"""How Karpenter sees a pod. Kept apart from the controllers' own judgement, which the stand-in is there to test."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from orchestrator.api.durations import parse_go_duration
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, PDB, POD, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import annotations_of, condition, is_deleting, labels_of, namespace_of
from orchestrator.kube.objects.pods import is_finished, is_mirror
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Pod, PodTemplate, Taint, Toleration
from orchestrator.sandbox.karpenter.api import DO_NOT_DISRUPT
from orchestrator.sandbox.simulation import Simulation


def pods_on(simulation: Simulation, node_name: str | None) -> Sequence[Pod]:
    return simulation.group(POD, _node_name, node_name) if node_name else ()


def pending_pods(simulation: Simulation) -> list[Pod]:
    """Those that the scheduler has found no node for, and that a new node might help."""
    return [
        pod
        for pod in simulation.group(POD, _node_name, None)
        if condition(pod, "PodScheduled").get("reason") == "Unschedulable"
        and not pod["status"].get("nominatedNodeName")
        and needs_a_place(pod)
    ]


def is_daemon(pod: Pod) -> bool:
    return _is_owned_by(pod, DAEMON_SET)


def is_part_of_node(pod: Pod) -> bool:
    return _is_owned_by(pod, NODE) or is_mirror(pod)


def needs_a_place(pod: Pod) -> bool:
    """Whether it, or its successor, would have to run somewhere else if its node went."""
    # Only a StatefulSet waits for the end of a pod before it makes the next.
    is_wanted = _is_owned_by(pod, STATEFUL_SET) if is_deleting(pod) else not is_finished(pod)
    return is_wanted and not is_daemon(pod) and not is_part_of_node(pod)


def is_guarded(pod: Pod) -> bool:
    """The annotation is `true`, or a duration that counts from the pod's start."""
    value = annotations_of(pod).get(DO_NOT_DISRUPT)
    if value is None or is_finished(pod) or is_deleting(pod):
        return False
    try:
        duration = parse_go_duration(value)
    except ValueError:
        return value == "true"
    started = pod["status"].get("startTime")
    return not started or datetime.now(UTC) < datetime.fromisoformat(started) + duration


def is_held_indefinitely(simulation: Simulation, pod: Pod) -> bool:
    """By a guard, or by PodDisruptionBudgets that allow no eviction however healthy the other pods are."""
    nearby = simulation.group(PDB, namespace_of, namespace_of(pod))
    budgets = [each["spec"] for each in nearby if matches(each["spec"].get("selector"), labels_of(pod))]
    is_closed = any(each.get("maxUnavailable") in (0, "0%") or each.get("minAvailable") == "100%" for each in budgets)
    return is_guarded(pod) or (not is_deleting(pod) and (is_closed or len(budgets) > 1))


def tolerates_all(pod: PodTemplate, taints: Iterable[Taint]) -> bool:
    """Karpenter treats a PreferNoSchedule taint like any other."""
    return all(any(_covers(each, taint) for each in pod["spec"].get("tolerations", [])) for taint in taints)


def _covers(toleration: Toleration, taint: Taint) -> bool:
    return all(toleration.get(field) in (None, "", taint.get(field)) for field in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def _is_owned_by(pod: Pod, kind: Kind) -> bool:
    return any(map(kind.is_kind_of, pod["metadata"].get("ownerReferences", [])))


def _node_name(pod: Pod) -> str | None:
    return pod["spec"].get("nodeName") or None
