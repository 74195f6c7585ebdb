"""Assembles the HTTP side: the API, the dashboard, health and metrics."""

from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from redis import RedisError

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.freeze import FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.disruption.rollout import RolloutEdit, RolloutRequest
from orchestrator.api.disruption.service import Overview
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.engine import refusals
from orchestrator.web import commands, controls, events, nodes, rollouts
from orchestrator.web.dashboard import command_pages, fleet_pages, pages, rendering, rollout_pages
from orchestrator.web.dashboard.reading import Reader
from orchestrator.web.dependencies import RequestContext, Service, answer
from orchestrator.web.exporter import Exporter
from orchestrator.web.middleware import AuthMiddleware
from orchestrator.web.problems import documented, handle_errors
from orchestrator.web.rate_limit import RateLimit
from orchestrator.web.readiness import problems


def create_app(service: Service, rate_limit: int, is_stopping: Callable[[], bool]) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(
        docs_url=None, redoc_url=None, redirect_slashes=False, generate_unique_id_function=lambda route: route.name
    )
    app.state.service, app.state.streams, app.state.is_stopping = service, 0, is_stopping
    app.state.reader = Reader(service)
    api = APIRouter(prefix="/v1", responses=documented(401, 403, 422, 429, 503))
    api.add_api_route("/overview", get_overview, response_model=Overview, tags=["service"])
    # Otherwise a command would be accepted, and wait for a worker that nobody means to start.
    if any(each.name == "disruption" for each in service.controllers):
        for part in (commands, nodes, rollouts, controls, events):
            api.include_router(part.router)
        for view in (command_pages, fleet_pages, rollout_pages):
            app.include_router(view.router, include_in_schema=False)
    app.include_router(api)
    app.include_router(pages.router, include_in_schema=False)
    app.include_router(_open_routes(service), include_in_schema=False)
    app.add_middleware(
        AuthMiddleware, access=service.access, limit=RateLimit(rate_limit), sign_in_page=lambda: rendering.shell(401)
    )
    handle_errors(app, rendering.as_page)
    app.openapi = cache(lambda: _openapi(app))  # type: ignore[method-assign]
    return app


def get_overview(context: RequestContext) -> Response:
    """Read which cluster is served, and how each controller's workers stand."""
    context.require(Right.READ)
    return answer(context.service.overview())


def _open_routes(service: Service) -> APIRouter:
    router, registry = APIRouter(), CollectorRegistry()
    registry.register(Exporter(service.redis, service.controllers))

    @router.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @router.api_route("/readyz", methods=["GET", "HEAD"])
    def readyz() -> Response:
        found = problems(service.redis, service.controllers)
        return PlainTextResponse("\n".join(found or ["ok"]) + "\n", 503 if found else 200)

    @router.get("/metrics")
    def metrics() -> Response:
        try:
            return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        except RedisError as error:
            return PlainTextResponse(refusals.summarize(error) + "\n", 503)

    return router


def _openapi(app: FastAPI) -> dict[str, Any]:
    summary = "Retire and replace Kubernetes nodes safely."
    document = get_openapi(title="Orchestrator", version=version("orchestrator"), summary=summary, routes=app.routes)
    schemas = document["components"]["schemas"]
    for model in (Command, RolloutRequest, RolloutEdit, ApprovalSpec, FreezeSpec):
        schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
        schemas |= {**schema.pop("$defs", {}), model.__name__: schema}
    schemas["Command"]["required"] = ["candidates"]
    schemas["Command"]["examples"] = [{"id": "patch-1042", "candidates": ["node-a"], "launch": True}]
    schemas["RolloutRequest"]["examples"] = [{"nodePool": "default", "maxParallel": 2}]
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return {**document, "security": [{"token": []}]}
