"""What other tools' annotations, labels and rules say about a pod's eviction. Pure decisions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from orchestrator.api.durations import parse_go_duration
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT, SAFE_TO_EVICT
from orchestrator.kube.objects.meta import annotations_of, labels_of, namespace_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import LabelSelector, Pod

DRAIN_LABEL = "cluster.x-k8s.io/drain"
SKIP, WAIT = "Skip", "WaitCompleted"
_BY_LABEL = {"skip": SKIP, "wait-completed": WAIT}
NEVER = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class DrainRule:
    """As Cluster API's MachineDrainRules have it: a pod is left alone, left to finish, or evicted in some order."""

    source: str
    behavior: str
    order: int = 0
    # It is for the pods that match any of these pairs of a pod selector and a namespace selector.
    selectors: Sequence[tuple[LabelSelector, LabelSelector]] = ()


def rule_for(
    pod: Pod, rules: Sequence[DrainRule], namespace_labels: Callable[[str], Mapping[str, str]]
) -> DrainRule | None:
    """The first that selects it."""
    for rule in rules:
        for selector, namespaces in rule.selectors:
            if not matches(selector, labels_of(pod)):
                continue
            if not namespaces or matches(namespaces, namespace_labels(namespace_of(pod))):
                return rule
    return None


def ruling(pod: Pod, rule: DrainRule | None) -> DrainRule:
    """The pod's own label goes before a rule."""
    value = labels_of(pod).get(DRAIN_LABEL, "")
    if value in _BY_LABEL:
        return DrainRule(f"{DRAIN_LABEL}: {value}", _BY_LABEL[value])
    return rule or DrainRule("", "Drain")


def guard_ends_at(pod: Pod) -> datetime | None:
    """The guard is `true`, or a duration that runs from the pod's start. Karpenter ignores any other value."""
    value = annotations_of(pod).get(DO_NOT_DISRUPT)
    if value is None or not is_active(pod):
        return None
    if value == "true":
        return NEVER
    try:
        lasts = parse_go_duration(value)
    except ValueError:
        return None
    if lasts <= timedelta(0):
        return None
    return datetime.fromisoformat(started) + lasts if (started := pod["status"].get("startTime")) else NEVER


def karpenter_guard_of(pod: Pod, now: datetime) -> str | None:
    return f"{DO_NOT_DISRUPT}: {annotations_of(pod)[DO_NOT_DISRUPT]}" if now < (guard_ends_at(pod) or now) else None


def guard_of(pod: Pod, rule: DrainRule | None, now: datetime) -> str | None:
    """The mark that forbids its eviction now."""
    annotations = annotations_of(pod)
    if guard := karpenter_guard_of(pod, now):
        return guard
    if annotations.get(SAFE_TO_EVICT) in ("false", "on-completion"):
        return f"{SAFE_TO_EVICT}: {annotations[SAFE_TO_EVICT]}"
    found = ruling(pod, rule)
    return found.source if found.behavior == WAIT else None
