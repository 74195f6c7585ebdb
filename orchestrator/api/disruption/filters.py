"""What listings can be narrowed by. The command line, the HTTP API and the dashboard all take these."""

from typing import Literal

from pydantic import ConfigDict, Field, model_validator

from orchestrator.api.disruption.command import NodeReference
from orchestrator.api.disruption.status import Phase
from orchestrator.api.durations import Duration
from orchestrator.api.model import Model
from orchestrator.api.scheduling import SelectorText


class Filter(Model):
    model_config = ConfigDict(extra="forbid")

    q: str = Field(default="", max_length=200, description="Words that must all occur, in any case.")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: object) -> object:
        """A form sends its empty boxes too."""
        if not isinstance(fields, dict):
            return fields
        stripped = {name: value.strip() if isinstance(value, str) else value for name, value in fields.items()}
        return {name: value for name, value in stripped.items() if value not in ("", None)}

    def query(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)


class CommandFilter(Filter):
    open: bool = Field(default=False, description="Only unfinished commands.")
    phase: Phase | None = None
    rollout: str | None = Field(default=None, description="Only the commands of this rollout.")
    node: NodeReference | None = Field(default=None, description="A candidate or a replacement.")


NodeCategory = Literal["drifted", "unhealthy", "blocked", "held"]


class NodeFilter(Filter):
    pool: str | None = None
    zone: str | None = None
    provider: str | None = None
    selector: SelectorText | None = Field(default=None, description="A label selector.")
    older_than: Duration | None = None
    only: NodeCategory | None = None
