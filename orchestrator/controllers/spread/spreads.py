"""The WorkloadSpread kind, and one of them parsed."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import orjson

from orchestrator.api.errors import InvalidInput
from orchestrator.api.spread import SpreadSpec
from orchestrator.kube.objects import selectors
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import is_deleting, labels_of, name_of, namespace_of
from orchestrator.kube.objects.shapes import Object

SPREAD = Kind("apps.kruise.io/v1alpha1", "WorkloadSpread", "workloadspreads", optional=True)
SCHEDULABLE = "Schedulable"


@dataclass(frozen=True)
class Spread:
    obj: Object
    spec: SpreadSpec

    @classmethod
    def parse(cls, obj: Object) -> "Spread":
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

    @cached_property
    def conditions(self) -> dict[str, Object]:
        """Each subset's stored Schedulable condition, if it has one."""
        return {
            subset["name"]: condition
            for subset in self.obj.get("status", {}).get("subsetStatuses") or []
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

    def selects(self, pod: Object) -> bool:
        return selectors.matches(self._selector, labels_of(pod))

    @cached_property
    def _selector(self) -> Object:
        return self.spec.target_filter.selector.document()


def in_force(objects: Iterable[Object]) -> list[Spread]:
    """Of two with one target, which only a webhook that was down lets in, the older."""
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
