"""The dashboard's shell, its overview, and the objects of the other controllers."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response
from starlette.exceptions import HTTPException

from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.web.dashboard.reading import Reading
from orchestrator.web.dashboard.rendering import shell, view
from orchestrator.web.dependencies import RequestContext
from orchestrator.web.paging import PageNumber

router = APIRouter()


@router.get("/")
def home() -> Response:
    return shell(200)


@router.get("/ui/")
def overview(context: RequestContext, reader: Reading) -> Response:
    context.require(Right.READ)
    service = context.service
    fields: dict[str, Any] = {"commands": None}
    if any(each.name == "disruption" for each in service.controllers) and context.may(Right.LIST):
        unfinished, more = service.connection.commands.newest(8, only_open=True)
        ended = [each for each in service.connection.commands.newest(8)[0] if each.phase.is_final]
        fields = {"commands": [*unfinished, *ended[: max(0, 5 - len(unfinished))]], "more": more}
        fields["rollouts"] = reader.rollouts(0, 2)[0]
    fields["pages"] = [
        (shown, reader.page(each, shown, "", 0, 2))
        for each in service.controllers
        for shown in each.pages.values()
        if context.may("list", shown.kind)
    ]
    return view(context, "overview", "", **fields)


@router.get("/ui/{name}")
def objects(context: RequestContext, reader: Reading, name: str, match: str = "", page: PageNumber = 0) -> Response:
    for controller in context.service.controllers:
        for shown in (each for each in controller.pages.values() if each.name == name):
            context.require("list", shown.kind)
            found = reader.page(controller, shown, match.strip(), page, 12)
            return view(context, "objects", name, shown=shown, found=found, match=match, page=page)
    raise HTTPException(404)
