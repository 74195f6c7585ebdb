"""What every request passes before it is routed, so that no route can be left open by mistake."""

from collections.abc import Callable

import structlog
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.disruption.service import PROXIED_AUTHORIZATION
from orchestrator.api.errors import Forbidden, OrchestratorError, Unauthenticated, Unavailable
from orchestrator.web.access import Access
from orchestrator.web.problems import answer_to, problem
from orchestrator.web.rate_limit import RateLimit

OPEN_PATHS = ("/healthz", "/readyz", "/metrics")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = structlog.get_logger()


class AuthMiddleware:
    def __init__(self, app: ASGIApp, access: Access, limit: RateLimit, sign_in_page: Callable[[], Response]) -> None:
        self._app, self._access, self._limit, self._sign_in_page = app, access, limit, sign_in_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        headers, state = Headers(scope=scope), scope.setdefault("state", {})
        is_write = scope["method"] not in ("GET", "HEAD")

        async def reply(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
                if is_write and (caller := state.get("caller")):
                    request = f"{scope['method']} {scope['path']:.200}"
                    log.info("request", request=request, user=caller.name, status=message["status"])
            await send(message)

        handler = self._app
        try:
            if is_write or scope["path"] not in OPEN_PATHS:
                state["authorization"] = headers.get(PROXIED_AUTHORIZATION) or headers.get("authorization", "")
                state["caller"] = await run_in_threadpool(self._access.identify, state["authorization"])
                if seconds := self._limit.take(name := state["caller"].name):
                    # Every release of the client waits on through this reason.
                    message = f"{name} may send {self._limit.per_second} requests a second"
                    handler = problem(429, Unavailable.__name__, message, {"Retry-After": str(seconds)})
            if is_write and _is_cross_site(headers):
                raise Forbidden("a page of another site may not change anything here")
        except OrchestratorError as error:
            is_browser = scope["path"] == "/" and "text/html" in headers.get("accept", "")
            handler = self._sign_in_page() if is_browser and isinstance(error, Unauthenticated) else answer_to(error)
        await handler(scope, receive, reply)


def _is_cross_site(headers: Headers) -> bool:
    """We set no cookie, but a proxy in front of us may turn one into a token."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
