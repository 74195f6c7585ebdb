"""A spread's status: its subsets' counts, for each version and for all together."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from orchestrator.controllers.spread.places import Pending
from orchestrator.controllers.spread.pods import CachedPod, subset_of, version_of
from orchestrator.kube.objects.meta import timestamp
from orchestrator.kube.objects.shapes import Condition, JsonObject
from orchestrator.kube.objects.spreads import Spread, SubsetStatus

# By version and subset. The subset is None for pods that have none.
PodCounts = Counter[tuple[str, str | None]]


def count_pods(pods: Iterable[CachedPod], spread: str) -> PodCounts:
    return Counter((version_of(pod), subset_of(pod, spread)) for pod in pods)


def status_of(
    spread: Spread,
    pods: Sequence[CachedPod],
    pending: Sequence[Pending],
    caps: Mapping[str, int | None],
    conditions: Mapping[str, Condition],
) -> JsonObject:
    """`pods` are the active ones."""
    counts = count_pods(pods, spread.name)
    versions = sorted({version for version, _ in counts} | {entry.version for entry in pending if entry.subset in caps})

    def subsets(among: Sequence[str]) -> list[SubsetStatus]:
        return [
            _subset(
                name,
                cap,
                sum(counts[version, name] for version in among),
                [e for e in pending if e.subset == name and e.version in among],
                conditions.get(name),
            )
            for name, cap in caps.items()
        ]

    return {
        "observedGeneration": spread.obj["metadata"]["generation"],
        "subsetStatuses": subsets(versions),
        **({"versionedSubsetStatuses": {version: subsets([version]) for version in versions}} if versions else {}),
    }


def _subset(
    name: str, cap: int | None, replicas: int, pending: list[Pending], schedulable: Condition | None
) -> SubsetStatus:
    creating = {entry.name: timestamp(entry.at) for entry in pending if entry.is_create}
    deleting = {entry.name: timestamp(entry.at) for entry in pending if not entry.is_create}
    missing = -1 if cap is None else max(0, cap - replicas + len(deleting) - len(creating))
    status: SubsetStatus = {"name": name, "replicas": replicas, "missingReplicas": missing}
    if creating:
        status["creatingPods"] = creating
    if deleting:
        status["deletingPods"] = deleting
    if schedulable:
        status["conditions"] = [schedulable]
    return status
