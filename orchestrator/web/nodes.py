"""The routes for nodes."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from orchestrator.api.disruption.filters import NodeFilter
from orchestrator.api.disruption.fleet import FleetPage
from orchestrator.api.disruption.service import NodeAnswer
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.web.dependencies import RequestContext, answer
from orchestrator.web.paging import PageParameters, cursor_of, place_of
from orchestrator.web.problems import documented

router = APIRouter(tags=["nodes"])


class FleetParameters(NodeFilter, PageParameters):
    pass


@router.get("/nodes", response_model=FleetPage)
def list_nodes(context: RequestContext, query: Annotated[FleetParameters, Query()]) -> Response:
    """List nodes, oldest first, with what holds each and what would block its replacement."""
    items, last = context.fleet().page(query, query.limit, place_of(query.after))
    return answer(FleetPage(items=items, next=cursor_of(last)))


@router.get("/nodes/{node:path}", response_model=NodeAnswer, responses=documented(404))
def get_node(context: RequestContext, node: str) -> Response:
    """Ask whether an open command holds a Node name, NodeClaim name or provider ID."""
    context.require(Right.READ)
    claim = context.client.disrupting(node)
    return answer(NodeAnswer(disrupting=claim is not None, **(claim.document() if claim else {})))
