"""A WorkloadSpread's spec: a workload, and the subsets that its pods go to, in order."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from orchestrator.api.model import Manifest, Opaque
from orchestrator.api.scheduling import LabelSelector, NodeTerm, PreferredTerm, Toleration


def _is_cap(value: object) -> object:
    if not (
        (type(value) is int and 0 <= value < 2**31) or (isinstance(value, str) and re.fullmatch("[0-9]{1,3}%", value))
    ):
        raise ValueError(f"write {value!r:.40} as a number from 0, without quotes, or as a percentage like 30%")
    return value


Cap = Annotated[int | str, PlainValidator(_is_cap), WithJsonSchema({"x-kubernetes-int-or-string": True})]


class TargetRef(Manifest):
    api_version: str = Field(min_length=1)
    kind: str = Field(min_length=1)
    name: str = Field(min_length=1)

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.api_version.rpartition("/")[0], self.kind

    @property
    def identity(self) -> tuple[str, str, str]:
        """Group, kind and name. The version plays no part."""
        return *self.group_kind, self.name


class TargetFilter(Manifest):
    selector: LabelSelector = LabelSelector()
    replicas_path_list: list[str] = Field([], description="Dotted paths into the workload, whose sum is its replicas.")


class Subset(Manifest):
    name: str = Field(min_length=1)
    max_replicas: Cap | None = Field(None, description="A number, or a percentage of the replicas. No cap if unset.")
    required_node_selector_term: NodeTerm = NodeTerm()
    preferred_node_selector_terms: list[PreferredTerm] = []
    tolerations: list[Toleration] = []
    patch: Opaque = Field({}, description="A strategic merge patch for the pod.")

    @property
    def percentage(self) -> int | None:
        return int(self.max_replicas[:-1]) if isinstance(self.max_replicas, str) else None

    def cap(self, total: int) -> int | None:
        if isinstance(self.max_replicas, str):
            return -(-int(self.max_replicas[:-1]) * total // 100)
        return self.max_replicas


class Adaptive(Manifest):
    reschedule_critical_seconds: int = Field(0, ge=0, lt=2**31)
    disable_simulation_schedule: bool = Field(False, description="Accepted and ignored, as by OpenKruise.")


class Strategy(Manifest):
    type: Literal["", "Fixed", "Adaptive"] = ""
    adaptive: Adaptive | None = None


class SpreadSpec(Manifest):
    target_ref: TargetRef
    target_filter: TargetFilter = TargetFilter()
    subsets: list[Subset] = Field(min_length=1, max_length=100)
    schedule_strategy: Strategy = Strategy()

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [subset.name for subset in self.subsets]
        for index, name in enumerate(names):
            if name in names[:index]:
                raise ValueError(f"subsets[{index}].name: {name!r:.70} appears twice")
        return self

    @property
    def patience(self) -> int:
        """Seconds that a pod may stay unschedulable before it is rescheduled. With 0 it never is."""
        strategy = self.schedule_strategy
        return strategy.adaptive.reschedule_critical_seconds if strategy.type == "Adaptive" and strategy.adaptive else 0

    @property
    def has_percentages(self) -> bool:
        return any(subset.percentage is not None for subset in self.subsets)
