"""The conditions by which `kubectl wait` and GitOps tools tell that work has ended, as they do for a Job."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from orchestrator.api.model import Model


class Condition(Model):
    type: str
    status: Literal["True", "False"]
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: int | None = None


class Observed(Model):
    conditions: list[Condition] | None = Field(default=None, description="`Complete` and `Failed`.")
    observed_generation: int | None = Field(default=None, description="The generation that was last acted on.")


def conditions_of(
    phase: str, reason: str, message: str, began: datetime, ended: datetime | None, generation: int | None
) -> list[Condition]:
    """Work that was cancelled or refused has failed: it will never complete."""
    ending = ended and ("Complete" if phase == "Succeeded" else "Failed")
    return [
        Condition(
            type=name,
            status="True" if name == ending else "False",
            reason=reason if name == ending else phase if ended else "InProgress",
            message=message if name == ending else "",
            last_transition_time=(ended if ended and name == ending else began).astimezone(UTC).replace(microsecond=0),
            observed_generation=generation,
        )
        for name in ("Complete", "Failed")
    ]
