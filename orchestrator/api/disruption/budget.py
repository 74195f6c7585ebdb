"""A NodeBudget: how many nodes that are in no NodePool may be disrupted at once."""

import re
from typing import Annotated, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from orchestrator.api.disruption.schedule import Schedule, refused_at_apply
from orchestrator.api.model import Spec
from orchestrator.api.scheduling import LabelSelector


def _is_share(value: object) -> int | str:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | str)
        or not re.fullmatch(r"\d{1,9}|(100|\d\d?)%", str(value))
    ):
        raise ValueError("give a number of nodes, or a percentage such as 10%")
    return value


Share = Annotated[int | str, PlainValidator(_is_share), WithJsonSchema({"x-kubernetes-int-or-string": True})]
_DURATION_RULES = refused_at_apply(("duration(self) > duration('0s')", "it is not a duration, such as 8h or 90m"))
_GoDuration = Annotated[str, Field(max_length=100, json_schema_extra=_DURATION_RULES)]


class NodeBudgetSpec(Spec):
    selector: LabelSelector = Field(default_factory=LabelSelector, description="Unset, every node in no NodePool.")
    nodes: Share = Field(description="How many of them at once: a number or a percentage.")
    schedule: Schedule | None = Field(default=None, description="A cron schedule in UTC, for when it begins to apply.")
    duration: _GoDuration | None = Field(default=None, description="How long it then applies, such as 8h.")
    reasons: list[str] | None = Field(default=None, description="It applies only to commands with these methods.")

    @model_validator(mode="after")
    def _window_is_whole(self) -> Self:
        if (self.schedule is None) != (self.duration is None):
            raise ValueError("schedule and duration go together")
        return self
