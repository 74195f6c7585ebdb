"""The WorkloadSpread kind, one of them parsed, and the mark that it gives a pod."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, NotRequired, cast

import orjson
from typing_extensions import TypedDict

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import SpreadSpec, Subset
from orchestrator.kube.objects import selectors
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import cached_annotations, cached_labels, is_deleting, name_of, namespace_of
from orchestrator.kube.objects.shapes import Condition, Labelled, LabelSelector, Unstructured

SPREAD: Kind[Unstructured] = Kind("apps.kruise.io/v1alpha1", "WorkloadSpread", "workloadspreads", optional=True)
MARK = "apps.kruise.io/matched-workloadspread"
SCHEDULABLE = "Schedulable"


class SubsetStatus(TypedDict):
    name: str
    replicas: int
    # It is -1 for a subset without a cap.
    missingReplicas: int
    # When each was admitted, by name.
    creatingPods: NotRequired[dict[str, str]]
    deletingPods: NotRequired[dict[str, str]]
    conditions: NotRequired[list[Condition]]


@dataclass(frozen=True)
class Spread:
    obj: Unstructured
    spec: SpreadSpec

    @classmethod
    def parse(cls, obj: Unstructured) -> "Spread":
        """Raises InvalidInput."""
        try:
            return cls(obj, _parsed(orjson.dumps(obj.get("spec") or {})))
        except orjson.JSONEncodeError:
            raise InvalidInput("spec: nested too deeply") from None

    @property
    def name(self) -> str:
        return name_of(self.obj)

    @property
    def namespace(self) -> str:
        return namespace_of(self.obj)

    @property
    def subset_statuses(self) -> list[SubsetStatus]:
        return (self.obj.get("status") or {}).get("subsetStatuses") or []

    @cached_property
    def conditions(self) -> dict[str, Condition]:
        """Each subset's stored Schedulable condition, if it has one."""
        return {
            subset["name"]: condition
            for subset in self.subset_statuses
            for condition in subset.get("conditions") or []
            if condition.get("type") == SCHEDULABLE
        }

    @property
    def closed(self) -> set[str]:
        """The subsets that take no new pods for now."""
        if not self.spec.patience:
            return set()
        refusing = {name for name, condition in self.conditions.items() if condition.get("status") == "False"}
        return refusing - {self.spec.subsets[-1].name}

    def selects(self, pod: Labelled) -> bool:
        return selectors.matches(self._selector, cached_labels(pod))

    @cached_property
    def _selector(self) -> LabelSelector:
        return cast(LabelSelector, self.spec.target_filter.selector.document())


class Mark(NamedTuple):
    """The annotation that says which subset of which spread a pod belongs to."""

    spread: str
    subset: str
    # Only for a pod that had no name when its place was reserved.
    reservation_id: str = ""

    def text(self) -> str:
        fields = {"name": self.spread, "subset": self.subset}
        if self.reservation_id:
            fields["uid"] = self.reservation_id
        return orjson.dumps(fields).decode()


def mark_of(pod: Labelled) -> Mark | None:
    try:
        fields = {key.lower(): value for key, value in orjson.loads(cached_annotations(pod).get(MARK, "")).items()}
    except (ValueError, AttributeError):
        return None
    mark = Mark(fields.get("name", ""), fields.get("subset") or "", fields.get("uid") or "")
    return mark if mark.spread and all(isinstance(part, str) for part in mark) else None


def by_ordinal(subsets: Sequence[Subset], pod_name: str) -> Subset | None:
    ordinal, places = pod_name.rpartition("-")[2], 0
    for subset in subsets if ordinal.isdecimal() else ():
        cap = subset.cap(0)
        if cap is None or (places := places + cap) > int(ordinal):
            return subset
    return None


def in_force(objects: Iterable[Unstructured]) -> list[Spread]:
    """Two can have the same target if one came while the webhook was down. The older is then in force."""
    by_target: dict[tuple[str, str, str], Spread] = {}
    for obj in sorted(objects, key=lambda each: (each["metadata"]["creationTimestamp"], name_of(each))):
        if not is_deleting(obj):
            with suppress(InvalidInput):
                spread = Spread.parse(obj)
                by_target.setdefault(spread.spec.target_ref.identity, spread)
    return list(by_target.values())


@lru_cache(maxsize=512)
def _parsed(text: bytes) -> SpreadSpec:
    return SpreadSpec.parse(orjson.loads(text))
