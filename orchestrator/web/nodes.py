"""The routes for nodes."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from orchestrator.api.disruption.filters import NodeFilter
from orchestrator.api.disruption.fleet import FleetPage
from orchestrator.api.disruption.service import NodeAnswer
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.fleet import listing
from orchestrator.web.dependencies import RequestContext, answer
from orchestrator.web.paging import PageParameters, cursor_of, place_of
from orchestrator.web.problems import documented

router = APIRouter(tags=["nodes"])


class FleetParameters(NodeFilter, PageParameters):
    pass


@router.get("/nodes", response_model=FleetPage)
def list_nodes(context: RequestContext, query: Annotated[FleetParameters, Query()]) -> Response:
    """List nodes, oldest first, with what holds each and what would block its replacement."""
    fleet, after = context.fleet(), place_of(query.after)
    left = [each for each in fleet.narrowed(fleet.nodes(), query) if after is None or listing.place_of(each) > after]
    last = listing.place_of(left[query.limit - 1]) if len(left) > query.limit else None
    return answer(FleetPage(items=left[: query.limit], next=cursor_of(last)))


@router.get("/nodes/{node:path}", response_model=NodeAnswer, responses=documented(404))
def get_node(context: RequestContext, node: str) -> Response:
    """Ask whether an open command holds a Node name, NodeClaim name or provider ID."""
    context.require(Right.READ)
    claim = context.client.disrupting(node)
    return answer(NodeAnswer(disrupting=claim is not None, **(claim.document() if claim else {})))
