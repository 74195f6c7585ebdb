"""What the routes that list share."""

import re
from typing import Annotated, TypeVar

from pydantic import Field

from orchestrator.api.disruption.filters import Filter
from orchestrator.api.disruption.service import MAX_PAGE
from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import Model
from orchestrator.controllers.disruption.storage.store import Place
from orchestrator.web.dependencies import Parameters

Kept = TypeVar("Kept", bound=Filter)
# Of a page of the dashboard, from 0.
PageNumber = Annotated[int, Field(ge=0, le=1_000_000)]


class PageParameters(Parameters):
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)
    after: str = Field(default="", description="The `next` of the page before.")


def narrowed_to(kind: type[Kept], query: Model) -> Kept:
    """The filter alone, without the parameters for paging."""
    return kind.parse(query.model_dump(mode="json", include=set(kind.model_fields)))


def cursor_of(place: Place | None) -> str | None:
    return place and f"{place[0]}_{place[1]}"


def place_of(cursor: str) -> Place | None:
    if not cursor:
        return None
    if not (parts := re.fullmatch(r"(-?[0-9]{1,12}\.[0-9]{1,9})_(.+)", cursor, re.DOTALL)):
        raise InvalidInput("after: pass the `next` of the page before, as it is")
    return float(parts[1]), parts[2]
