"""The routes for rollouts."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response
from pydantic import Field

from orchestrator.api.disruption.rollout import Change, Rollout, RolloutEdit, RolloutPhase, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.service import RolloutPage
from orchestrator.api.documents import one_document
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.storage.store import Place
from orchestrator.web.dependencies import Body, Parameters, RequestContext, answer, takes
from orchestrator.web.paging import PageParameters, cursor_of, place_of
from orchestrator.web.problems import documented

router = APIRouter(tags=["rollouts"])


class StartParameters(Parameters):
    dry_run: bool = Field(default=False, description="Start nothing, and answer with the nodes and their plan.")
    plan: bool = Field(default=True, description="If false, a dry run only chooses the nodes.")


class RolloutParameters(PageParameters):
    phase: RolloutPhase | None = None


def _place(rollout: Rollout) -> Place:
    return round(rollout.started_at.timestamp(), 3), rollout.name


@router.post(
    "/rollouts",
    status_code=201,
    response_model=Rollout,
    response_description="Recorded in the cluster.",
    responses={
        200: {"model": RolloutPlan | Rollout, "description": "A dry run, or the rollout that has this name and body."},
        **documented(409, 413, 429),
    },
    openapi_extra=takes(RolloutRequest),
)
def start_rollout(context: RequestContext, body: Body, query: Annotated[StartParameters, Query()]) -> Response:
    """Begin a rollout over the nodes that match now."""
    context.require(Right.SUBMIT)
    request = RolloutRequest.parse(one_document(body))
    context.require_for(request)
    if query.dry_run and query.plan:
        return answer(context.transport.plan_rollout(request))
    if query.dry_run:
        return answer(RolloutPlan(nodes=context.transport.rollout_nodes(request)))
    earlier = context.transport.existing(request)
    rollout = earlier or context.client.rollouts.start(request)
    return answer(rollout, 200 if earlier else 201, f"/v1/rollouts/{rollout.name}")


@router.get("/rollouts", response_model=RolloutPage)
def list_rollouts(context: RequestContext, query: Annotated[RolloutParameters, Query()]) -> Response:
    """List rollouts, newest first."""
    context.require(Right.LIST)
    after = place_of(query.after)
    matching = (each for each in context.client.rollouts.list() if query.phase in (None, each.phase))
    left = [each for each in matching if after is None or _place(each) < after]
    last = _place(left[query.limit - 1]) if len(left) > query.limit else None
    return answer(RolloutPage(items=left[: query.limit], next=cursor_of(last)))


@router.get("/rollouts/{name}", response_model=Rollout, responses=documented(404))
def get_rollout(context: RequestContext, name: str) -> Response:
    """Read a rollout and the stage of each of its nodes."""
    context.require(Right.READ)
    return answer(context.client.rollouts.get(name))


@router.patch(
    "/rollouts/{name}", response_model=Rollout, responses=documented(404, 409, 413), openapi_extra=takes(RolloutEdit)
)
def edit_rollout(context: RequestContext, name: str, body: Body, _: Annotated[Parameters, Query()]) -> Response:
    """Change the pace of a rollout that has not ended."""
    context.require(Right.SUBMIT)
    edit = RolloutEdit.parse(one_document(body))
    if not (rollout := context.client.rollouts.get(name)).phase.is_final:
        context.require_for(rollout.spec)
    return answer(context.transport.edit_rollout(name, edit))


@router.get("/rollouts/{name}/retrial", response_model=RolloutRequest, responses=documented(404, 409))
def get_retrial(context: RequestContext, name: str) -> Response:
    """Read the body that would start a rollout like this one, of its failed nodes alone."""
    context.require(Right.READ)
    return answer(context.transport.retrial(name))


@router.post("/rollouts/{name}/{change}", response_model=Rollout, responses=documented(404, 409))
def change_rollout(context: RequestContext, name: str, change: Change, _: Annotated[Parameters, Query()]) -> Response:
    """Pause, resume or cancel a rollout. This is recorded at once, and its phase follows."""
    context.require(Right.SUBMIT if change == "resume" else Right.CANCEL)
    return answer(context.transport.change_rollout(name, change))
