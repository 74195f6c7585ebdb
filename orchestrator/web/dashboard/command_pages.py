"""The dashboard's pages for commands."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.status import Phase
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.web.dashboard.rendering import view
from orchestrator.web.dependencies import Parameters, RequestContext
from orchestrator.web.paging import cursor_of, narrowed_to, place_of

router = APIRouter(prefix="/ui")
_PAGE_SIZE = 50


class _Search(CommandFilter, Parameters):
    after: str = ""
    before: str = ""


@router.get("/commands")
def commands(context: RequestContext, query: Annotated[_Search, Query()]) -> Response:
    context.require(Right.LIST)
    wanted = narrowed_to(CommandFilter, query)
    found = context.service.connection.index.find(wanted, _PAGE_SIZE, place_of(query.after), place_of(query.before))
    # The first page has no cursor, so that what is submitted later appears on it.
    cursors = {"newer": cursor_of(found.newer) if found.skipped > _PAGE_SIZE else None, "older": cursor_of(found.older)}
    return view(context, "commands", "commands", found=found, wanted=wanted, phases=list(Phase), **cursors)


@router.get("/commands/{id}")
def command(context: RequestContext, id: str) -> Response:
    context.require(Right.READ)
    return view(context, "command", "commands", command=context.client.get(id))
