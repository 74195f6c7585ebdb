"""Deletion costs, which make a ReplicaSet that scales down take pods from the last subset first."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from datetime import datetime

from orchestrator.controllers.spread.pods import CachedPod, restarts, subset_of, version_of
from orchestrator.kube.objects.meta import condition, created_at, is_true, name_of, uid_of

_PHASES = {"Pending": 0, "Unknown": 1, "Running": 2}


def costs(
    pods: Iterable[CachedPod], spread: str, caps: Mapping[str, int | None], old: Container[str]
) -> dict[str, int]:
    """By UID, for active pods. `caps` is in the subsets' order, and `old` has the versions before the newest."""
    groups = defaultdict(list)
    for pod in pods:
        groups[version_of(pod), subset_of(pod, spread)].append(pod)
    count = len(caps)
    result: dict[str, int] = {}
    for (version, subset), members in groups.items():
        if subset is None or subset not in caps:
            result |= dict.fromkeys(map(uid_of, members), -100 * (count + 1))
            continue
        position, cap = list(caps).index(subset), caps[subset]
        position = count - 1 - position if version in old else position
        excess = 0 if cap is None else len(members) - cap
        for rank, pod in enumerate(sorted(members, key=_deletion_order)):
            result[uid_of(pod)] = -100 * (position + 1) if rank < excess else 100 * (count - position)
    return result


def _deletion_order(pod: CachedPod) -> tuple[bool, int, bool, float, int, float, str]:
    """The pod whose loss matters least sorts first."""
    ready_since = condition(pod, "Ready").get("lastTransitionTime") if is_true(pod, "Ready") else None
    return (
        bool(pod["spec"].get("nodeName")),
        _PHASES.get(pod["status"].get("phase", ""), 0),
        is_true(pod, "Ready"),
        -datetime.fromisoformat(ready_since).timestamp() if ready_since else -float("inf"),
        -restarts(pod),
        -created_at(pod).timestamp(),
        name_of(pod),
    )
