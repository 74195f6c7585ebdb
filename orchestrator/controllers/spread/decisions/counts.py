"""A spread's status: its subsets' counts, for each version and for all together."""

from collections import Counter
from collections.abc import Mapping, Sequence

from orchestrator.controllers.spread import pods as facts
from orchestrator.controllers.spread.places import Pending
from orchestrator.controllers.spread.spreads import Spread
from orchestrator.kube.objects.meta import timestamp
from orchestrator.kube.objects.shapes import Object


def status_of(
    spread: Spread,
    pods: Sequence[Object],
    pending: Sequence[Pending],
    caps: Mapping[str, int | None],
    conditions: Mapping[str, Object],
) -> Object:
    """`pods` are the active ones."""
    held = Counter((facts.version_of(pod), facts.subset_of(pod, spread.name)) for pod in pods)
    versions = sorted({version for version, _ in held} | {entry.version for entry in pending if entry.subset in caps})

    def subsets(among: Sequence[str]) -> list[Object]:
        return [
            _subset(
                name,
                cap,
                sum(held[version, name] for version in among),
                [e for e in pending if e.subset == name and e.version in among],
            )
            | ({"conditions": [conditions[name]]} if name in conditions else {})
            for name, cap in caps.items()
        ]

    return {
        "observedGeneration": spread.obj["metadata"]["generation"],
        "subsetStatuses": subsets(versions),
        **({"versionedSubsetStatuses": {version: subsets([version]) for version in versions}} if versions else {}),
    }


def _subset(name: str, cap: int | None, replicas: int, pending: list[Pending]) -> Object:
    creating = {entry.name: timestamp(entry.at) for entry in pending if entry.is_create}
    deleting = {entry.name: timestamp(entry.at) for entry in pending if not entry.is_create}
    return {
        "name": name,
        "replicas": replicas,
        "missingReplicas": -1 if cap is None else max(0, cap - replicas + len(deleting) - len(creating)),
        **({"creatingPods": creating} if creating else {}),
        **({"deletingPods": deleting} if deleting else {}),
    }
