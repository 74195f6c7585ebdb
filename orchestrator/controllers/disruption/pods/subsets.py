"""A WorkloadSpread gives each new pod a subset, which need not be that of the pod that it succeeds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import Subset
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.kube.objects.meta import is_deleting, name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Pod
from orchestrator.kube.objects.spread_injection import injected, unplaced
from orchestrator.kube.objects.spreads import SPREAD, Mark, Spread, by_ordinal, mark_of

# Placement reads no other part of a spec that a subset can change.
_PLACING_FIELDS = ("affinity", "tolerations", "nodeSelector", "containers", "initContainers")


def as_successors(lookups: Lookups, leaving: Sequence[Pod]) -> list[Pod]:
    """Each pod, with what the subset of its successor asks of a node. A spread that cannot be read changes nothing."""
    members: dict[tuple[str, str], list[tuple[Pod, Mark]]] = {}
    for pod in sorted(leaving, key=name_of):
        if mark := mark_of(pod):
            members.setdefault((mark.spread, namespace_of(pod)), []).append((pod, mark))
    changed: dict[str, Pod] = {}
    for (name, namespace), marked in members.items():
        if (found := lookups.get(SPREAD, name, namespace)) and not is_deleting(found):
            with suppress(InvalidInput):
                changed |= {uid_of(each): each for each in _successors(Spread.parse(found), marked)}
    return [changed.get(uid_of(pod), pod) for pod in leaving]


def _successors(spread: Spread, marked: Sequence[tuple[Pod, Mark]]) -> Iterator[Pod]:
    subsets = {each.name: each for each in spread.spec.subsets}
    open_subsets = [each for each in subsets.values() if each.name not in spread.closed]
    room = _room(spread)
    for pod, mark in marked:
        if spread.spec.target_ref.kind == "StatefulSet":
            chosen = by_ordinal(open_subsets, name_of(pod))
        else:
            room[mark.subset] = room.get(mark.subset, 0) + 1
            chosen = next((each for each in open_subsets if each.max_replicas is None or room[each.name] > 0), None)
            if chosen:
                room[chosen.name] -= 1
        yield _moved(pod, mark, subsets.get(mark.subset), chosen)


def _room(spread: Spread) -> dict[str, int]:
    """Below zero for a subset that is over its cap."""
    counts = {each["name"]: each for each in spread.subset_statuses}

    def room(subset: Subset) -> int:
        if (counted := counts.get(subset.name)) is None:
            return 0
        cap = subset.max_replicas
        return cap - counted["replicas"] if isinstance(cap, int) else counted["missingReplicas"]

    return {each.name: room(each) for each in spread.spec.subsets}


def _moved(pod: Pod, mark: Mark, source: Subset | None, target: Subset | None) -> Pod:
    plain = {**pod, "spec": unplaced(pod["spec"], source) if source else dict(pod["spec"])}
    spec = cast(dict[str, object], (injected(plain, target, mark) if target else plain)["spec"])
    kept = {field: value for field, value in pod["spec"].items() if field not in _PLACING_FIELDS}
    return cast(Pod, {**pod, "spec": kept | {field: spec[field] for field in _PLACING_FIELDS if field in spec}})
