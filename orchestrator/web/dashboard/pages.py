"""The dashboard's shell, its overview, and the objects of the drop-in controllers."""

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
        (each, reader.page(each, each.outline, "", 0, 2))
        for each in service.controllers
        if each.outline and context.may("list", each.outline.kind)
    ]
    return view(context, "overview", "", **fields)


@router.get("/ui/{name}")
def objects(context: RequestContext, reader: Reading, name: str, match: str = "", page: PageNumber = 0) -> Response:
    controller = next((each for each in context.service.controllers if each.name == name), None)
    if not (controller and controller.outline):
        raise HTTPException(404)
    context.require("list", controller.outline.kind)
    found = reader.page(controller, controller.outline, match.strip(), page, 12)
    return view(context, "objects", name, controller=controller, found=found, match=match, page=page)
