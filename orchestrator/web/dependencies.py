"""What a route works with: the server's connections, and the caller of this request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.responses import Response
from pydantic import ConfigDict
from redis import Redis
from starlette.requests import ClientDisconnect

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.rollout import RolloutSpec
from orchestrator.api.disruption.service import Overview
from orchestrator.api.disruption.status import Requester
from orchestrator.api.documents import MAX_BYTES
from orchestrator.api.errors import InvalidInput, TooLarge
from orchestrator.api.model import Model
from orchestrator.client.kube import KubeTransport
from orchestrator.client.public import Client
from orchestrator.client.redis import RedisConnection
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.fleet.listing import Fleet
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.engine import store
from orchestrator.kube.objects.kinds import NODE, Kind
from orchestrator.sdk import Controller
from orchestrator.web.access import Access, Caller
from orchestrator.web.readiness import pool_of


@dataclass(frozen=True)
class Service:
    connection: RedisConnection
    access: Access
    controllers: Sequence[Controller]
    flower_url: str | None

    @property
    def redis(self) -> Redis:
        return self.connection.redis

    def overview(self) -> Overview:
        binding: Any = self.redis.hgetall(store.BINDING)
        pools = [pool_of(self.redis, each) for each in self.controllers]
        return Overview(cluster=binding.get("address"), installation=binding.get("installation"), pools=pools)


class _RequestContext:
    def __init__(self, request: Request) -> None:
        self.service: Service = request.app.state.service
        self.caller: Caller = request.state.caller
        requester = Requester(self.caller.name, "http")
        self.transport = KubeTransport(requester, lambda: self.service.connection, self.service.access.cluster)
        self.client = Client(transport=self.transport)

    def require(self, verb: str, kind: Kind = DISRUPTION) -> None:
        self.service.access.require(self.caller, verb, kind)

    def may(self, verb: str, kind: Kind = DISRUPTION) -> bool:
        return self.service.access.allows(self.caller, verb, kind)

    def fleet(self) -> Fleet:
        self.require(Right.LIST)
        self.require("list", NODE)
        return self.service.connection.fleet

    def require_for(self, request: Command | RolloutSpec) -> None:
        if request.waives_checks:
            self.require(Right.OVERRIDE)


async def _request_context(request: Request) -> _RequestContext:
    for name in request.query_params:
        if request.query_params.getlist(name)[1:]:
            raise InvalidInput(f"the parameter {name!r:.60} appears twice")
    return _RequestContext(request)


async def _body(request: Request) -> bytes:
    body, too_large = bytearray(), TooLarge(f"the body may have at most {MAX_BYTES // 1024} KiB")
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BYTES:
                raise too_large
    except ClientDisconnect:
        raise InvalidInput("the body was cut short") from None
    return bytes(body)


RequestContext = Annotated[_RequestContext, Depends(_request_context)]
Body = Annotated[bytes, Depends(_body)]


class Parameters(Model):
    """A misspelt `dryRun` must not delete a machine."""

    model_config = ConfigDict(extra="forbid", validate_by_name=False, defer_build=False)


def answer(document: Model, status: int = 200, location: str | None = None) -> Response:
    headers = {"Location": location} if location else None
    return Response(document.model_dump_json(exclude_none=True), status, headers, "application/json")


def takes(model: type[Model], required: bool = True) -> dict[str, Any]:
    """For OpenAPI. Bodies are read as files are, so that YAML works and a repeated field is refused."""
    schema = {"schema": {"$ref": f"#/components/schemas/{model.__name__}"}}
    return {"requestBody": {"required": required, "content": {"application/json": schema}}}
