"""Health and metrics."""

from collections.abc import Sequence

from fastapi import FastAPI
from fastapi.responses import PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from redis import Redis, RedisError

from orchestrator.kube.controller import Controller
from orchestrator.web.exporter import Exporter
from orchestrator.web.readiness import problems


def create_app(redis: Redis, controllers: Sequence[Controller]) -> FastAPI:
    app = FastAPI(title="Orchestrator", openapi_url=None)
    registry = CollectorRegistry()
    registry.register(Exporter(redis, controllers))

    @app.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    def readyz() -> Response:
        found = problems(redis, controllers)
        return PlainTextResponse("\n".join(found or ["ok"]) + "\n", 503 if found else 200)

    @app.get("/metrics")
    def metrics() -> Response:
        try:
            return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
        except RedisError:
            return PlainTextResponse("Redis cannot be reached\n", 503)

    return app
