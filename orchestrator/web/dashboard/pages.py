"""The dashboard's routes: one shell, and the views that its script fetches."""

import hashlib
from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.exceptions import HTTPException

from orchestrator.api.errors import Unavailable
from orchestrator.controllers.disruption import lifecycle
from orchestrator.controllers.disruption.checks.rights import Right
from orchestrator.engine import store
from orchestrator.runtime.contract import Controller
from orchestrator.web.commands import cursor_of, place_of
from orchestrator.web.dashboard import layout
from orchestrator.web.dashboard.reading import Reader
from orchestrator.web.dependencies import RequestContext

_TONES = {
    "busy": "Running Waiting Terminating Active Settling Drained Launching Draining Deleting Tainted Rebooting",
    "good": "Succeeded Done Ready Gone Restored Rebooted Passed",
    "warn": "Paused Stopping RollingBack Cancelled Removed Kept Skipped",
    "bad": "Failed Refused Lost",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}

router = APIRouter()
_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"layout": layout, "deadline": lifecycle.deadline}
_templates.filters["tone"] = lambda state: _TONE_OF.get(state, "idle")


@cache
def _shell() -> tuple[str, str]:
    style, script = ((files(__package__) / name).read_text() for name in ("style.css", "script.js"))
    page = _templates.get_template("shell.html").render(style=Markup(style), script=Markup(script))
    styles, scripts = (
        f"'sha256-{b64encode(hashlib.sha256(each.encode()).digest()).decode()}'" for each in (style, script)
    )
    allowed = f"style-src {styles}; script-src {scripts}; connect-src 'self'; img-src data:"
    return page, f"default-src 'none'; {allowed}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def shell(status: int) -> Response:
    """It holds no data, so it also serves as the body of a 401: its script then asks for a token."""
    page, policy = _shell()
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return HTMLResponse(page, status, {"Content-Security-Policy": policy, **challenge})


@router.get("/")
def home() -> Response:
    return shell(200)


@router.get("/ui/")
def overview(request: Request, context: RequestContext) -> Response:
    context.require(Right.READ)
    reader, service = _reader(request), context.service
    fields: dict[str, Any] = {"commands": None}
    if (disruption := _controller(context, "disruption")) and service.access.allows(context.caller, Right.LIST):
        unfinished, more = service.commands.newest(8, only_open=True)
        ended = [each for each in service.commands.newest(8)[0] if each.phase.is_final]
        fields = {"commands": [*unfinished, *ended[: max(0, 5 - len(unfinished))]], "more": more}
        fields |= _rollouts(reader, disruption, 5)
    fields["pages"] = [
        (each, reader.page(each, each.outline, "", "", 2))
        for each in service.controllers
        if each.outline and service.access.allows(context.caller, "list", each.outline.kind)
    ]
    return _view(context, "overview", "", **fields)


@router.get("/ui/commands")
def commands(context: RequestContext, after: str = "", open: bool = False) -> Response:
    context.require(Right.LIST)
    items, last = context.service.commands.newest(50, open, place_of(after))
    return _view(context, "commands", "commands", commands=items, next=cursor_of(last), only_open=open)


@router.get("/ui/commands/{id}")
def command(context: RequestContext, id: str) -> Response:
    context.require(Right.READ)
    return _view(context, "command", "commands", command=context.client.get(id))


@router.get("/ui/rollouts")
def rollouts(request: Request, context: RequestContext) -> Response:
    context.require(Right.LIST)
    if not (disruption := _controller(context, "disruption")):
        raise HTTPException(404)
    return _view(context, "rollouts", "rollouts", **_rollouts(_reader(request), disruption, 20))


@router.get("/ui/{name}")
def objects(request: Request, context: RequestContext, name: str, match: str = "", after: str = "") -> Response:
    if not ((controller := _controller(context, name)) and controller.outline):
        raise HTTPException(404)
    context.service.access.require(context.caller, "list", controller.outline.kind)
    page = _reader(request).page(controller, controller.outline, match, after, 12)
    return _view(context, "objects", name, controller=controller, page=page, match=match)


def _controller(context: RequestContext, name: str) -> Controller | None:
    return next((each for each in context.service.controllers if each.name == name), None)


def _reader(request: Request) -> Reader:
    reader: Reader = request.app.state.reader
    return reader


def _rollouts(reader: Reader, disruption: Controller, limit: int) -> dict[str, Any]:
    try:
        return {"rollouts": reader.rollouts(disruption, limit), "trouble": ""}
    except Unavailable as error:
        return {"rollouts": [], "trouble": str(error)}


def _view(context: RequestContext, template: str, tab: str, **fields: Any) -> Response:
    service, caller = context.service, context.caller
    page = _templates.get_template(f"{template}.html").render(
        service=service,
        overview=service.overview(),
        caller=caller.name,
        may_cancel=service.access.allows(caller, Right.CANCEL),
        may_resume=service.access.allows(caller, Right.SUBMIT),
        tab=tab,
        **fields,
    )
    # The script counts ages from this clock, and not from the browser's.
    return HTMLResponse(page, headers={"Orchestrator-Time": store.now(service.redis).isoformat()})
