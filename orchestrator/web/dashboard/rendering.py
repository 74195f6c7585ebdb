"""Turns templates into the dashboard's shell, its views, and its pages for errors."""

import hashlib
import json
from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.api.durations import format_duration
from orchestrator.client import accounts, forecasts
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.command import plan
from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage import freeze
from orchestrator.engine import store
from orchestrator.web.dashboard import layout
from orchestrator.web.dependencies import RequestContext

_TONES = {
    "busy": "Running Waiting Terminating Active Settling Drained Launching Draining Deleting Tainted Rebooting",
    "good": "Succeeded Done Ready Gone Restored Rebooted Passed",
    "warn": "Paused Stopping RollingBack Returning Cancelled Removed Kept Skipped",
    "bad": "Failed Refused Lost",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}
_SCRIPTS = ("page.js", "actions.js", "selection.js", "vendor/idiomorph-0.8.0.min.js")
_RIGHTS = {
    "list": (Right.LIST,),
    "submit": (Right.SUBMIT,),
    "cancel": (Right.CANCEL,),
    "approve": ("create", APPROVAL),
    "freeze": ("create", freeze.FREEZE),
    "unfreeze": ("delete", freeze.FREEZE),
}


def _href(place: str, query: dict[str, object] | None = None, **more: object) -> str:
    given = {name: value for name, value in {**(query or {}), **more}.items() if value}
    return f"#/{place}" + (f"?{urlencode(given)}" if given else "")


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {
    "layout": layout,
    "deadline": plan.deadline,
    "href": _href,
    "accounts": accounts,
    "forecasts": forecasts,
}
_templates.filters |= {
    "tone": lambda state: _TONE_OF.get(state, "idle"),
    "duration": format_duration,
    "json": json.dumps,
}


@cache
def _shell() -> tuple[str, str]:
    folder = files(__package__)
    style, script = (
        (folder / "style.css").read_text(),
        "".join((folder / "scripts" / name).read_text() for name in _SCRIPTS),
    )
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


def fragment(template: str, **fields: Any) -> str:
    return _templates.get_template(f"{template}.html").render(**fields)


def view(context: RequestContext, template: str, tab: str, **fields: Any) -> Response:
    service = context.service

    def may(right: str) -> bool:
        arguments: Any = _RIGHTS[right]
        return context.may(*arguments)

    frozen = freeze.freeze_in(service.connection.store.cache(freeze.FREEZES).stored())
    shared = {"service": service, "overview": service.overview(), "caller": context.caller.name, "may": may}
    page = fragment(template, **shared, frozen=frozen if frozen and may("list") else None, tab=tab, **fields)
    # The script counts ages from this clock, and not from the browser's.
    return HTMLResponse(page, headers={"Orchestrator-Time": store.now(service.redis).isoformat()})


def as_page(request: Request, problem: Response) -> Response:
    """A view that fails keeps its navigation. It tells nothing of the cluster, since rights may be lacking."""
    if request.method != "GET" or not request.scope["path"].startswith("/ui/"):
        return problem
    shared = {
        "service": request.app.state.service,
        "caller": request.state.caller.name,
        "overview": None,
        "frozen": None,
    }
    page = fragment("error", **shared, tab=None, status=problem.status_code, problem=json.loads(bytes(problem.body)))
    return HTMLResponse(page, problem.status_code)
