"""The dashboard's pages for rollouts."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, Response

from orchestrator.api.disruption.rollout import RolloutRequest, Stage
from orchestrator.api.documents import one_document
from orchestrator.client import forecasts
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.engine import store
from orchestrator.web.dashboard.reading import Reading
from orchestrator.web.dashboard.rendering import fragment, view
from orchestrator.web.dashboard.timeline import Timeline
from orchestrator.web.dependencies import Body, Parameters, RequestContext
from orchestrator.web.paging import PageNumber

router = APIRouter(prefix="/ui")
_ROLLOUTS_ON_A_PAGE = 10
_NODES_ON_A_PAGE = 50


class _Rows(Parameters):
    stage: Stage | None = None
    page: PageNumber = 0


@router.get("/rollouts")
def rollouts(context: RequestContext, reader: Reading, page: PageNumber = 0) -> Response:
    context.require(Right.LIST)
    found, total = reader.rollouts(page, _ROLLOUTS_ON_A_PAGE)
    return view(context, "rollouts", "rollouts", rollouts=found, total=total, page=page, size=_ROLLOUTS_ON_A_PAGE)


@router.get("/rollouts/{name}")
def rollout(context: RequestContext, reader: Reading, name: str, query: Annotated[_Rows, Query()]) -> Response:
    context.require(Right.READ)
    found, service = reader.rollout(name), context.service
    commands = service.connection.commands.read_many([each.command for each in found.at(Stage.ACTIVE) if each.command])
    gates = [(None, gate) for gate in found.gates or []] + [
        (each.id, gate) for each in commands for gate in each.gates or []
    ]
    rows = found.at(query.stage) if query.stage else found.nodes
    return view(
        context,
        "rollout",
        "rollouts",
        rollout=found,
        gates=sorted(gates, key=lambda each: not each[1].awaits_approval)[:_NODES_ON_A_PAGE],
        stages=Counter(each.stage for each in found.nodes),
        rows=rows[query.page * _NODES_ON_A_PAGE :][:_NODES_ON_A_PAGE],
        total=len(rows),
        size=_NODES_ON_A_PAGE,
        query=query,
        timeline=Timeline(found.started_at, found.finished_at or store.now(service.redis)),
    )


@router.post("/plan")
def plan(context: RequestContext, body: Body) -> Response:
    """The button in it starts exactly what was planned, and only once however often it is pressed."""
    context.require(Right.SUBMIT)
    request = RolloutRequest.parse(one_document(body))
    context.require_for(request)
    request.name = request.name_or_new()
    planned = context.transport.plan_rollout(request)
    cluster = context.service.overview().cluster if context.may(Right.LIST) else None
    expected = planned.plan.forecast.outages if planned.plan and planned.plan.forecast else []
    outages = [f"{each.workload}, for {forecasts.length_of(each)}" for each in expected]
    return HTMLResponse(fragment("plan", request=request, planned=planned, outages=outages, cluster=cluster))
