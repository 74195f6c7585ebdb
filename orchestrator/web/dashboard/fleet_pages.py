"""The dashboard's pages for nodes."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse, Response
from pydantic import Field

from orchestrator.api.disruption.filters import CommandFilter, NodeFilter
from orchestrator.api.disruption.rollout import pinned
from orchestrator.engine import store
from orchestrator.web.dashboard import fleet_map
from orchestrator.web.dashboard.rendering import view
from orchestrator.web.dependencies import Parameters, RequestContext
from orchestrator.web.paging import PageNumber, narrowed_to

router = APIRouter(prefix="/ui")
_PAGE_SIZE = 100
_COMMANDS_SHOWN = 20


class _FleetQuery(NodeFilter, Parameters):
    group: str = Field(default="", max_length=317)
    colour: fleet_map.Colouring = "state"
    page: PageNumber = 0


@router.get("/fleet")
def fleet(context: RequestContext, query: Annotated[_FleetQuery, Query()]) -> Response:
    source = context.fleet()
    matching = source.narrowed(every := source.nodes(), query)
    shade = fleet_map.shading(query.colour, every, store.now(context.service.redis))
    groups = fleet_map.groups(matching, query.group, shade) if query.group else {}
    return view(
        context,
        "fleet",
        "fleet",
        query=query,
        wanted=narrowed_to(NodeFilter, query),
        total=len(matching),
        size=_PAGE_SIZE,
        rows=matching[query.page * _PAGE_SIZE :][:_PAGE_SIZE],
        groups=groups,
        drawn=fleet_map.drawn,
        legend=sorted({(meaning, tone) for cells in groups.values() for _, meaning, tone in cells}),
        choices={
            field: sorted({getattr(each, field) for each in every} - {None}) for field in ("pool", "zone", "provider")
        },
        rack_labels=sorted(key for key in set().union(*(each.labels for each in every)) if "rack" in key.lower()),
    )


@router.get("/selection")
def selection(context: RequestContext, query: Annotated[NodeFilter, Query()]) -> Response:
    source = context.fleet()
    return JSONResponse([pinned(each.name, each.uid) for each in source.narrowed(source.nodes(), query)])


@router.get("/fleet/{name}")
def node(context: RequestContext, name: str) -> Response:
    """A node that has gone still has its history."""
    found = next((each for each in context.fleet().nodes() if each.name == name), None)
    history = context.service.connection.index.find(CommandFilter.parse({"node": name}), _COMMANDS_SHOWN)
    return view(context, "node", "fleet", name=name, node=found, history=history)
