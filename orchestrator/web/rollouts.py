"""The routes for rollouts."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response
from pydantic import Field

from orchestrator.api.disruption.rollout import Change, Rollout, RolloutPlan, RolloutRequest
from orchestrator.api.disruption.service import RolloutPage
from orchestrator.api.documents import one_document
from orchestrator.controllers.disruption.checks.rights import Right
from orchestrator.controllers.disruption.storage.store import Place
from orchestrator.web.commands import Paging, cursor_of, place_of
from orchestrator.web.dependencies import Body, Parameters, Visit, answer, takes
from orchestrator.web.problems import documented

router = APIRouter(tags=["rollouts"])


class Starting(Parameters):
    dry_run: bool = Field(default=False, description="Start nothing, and answer with the nodes and their plan.")
    plan: bool = Field(default=True, description="If false, a dry run only chooses the nodes.")


def _place(rollout: Rollout) -> Place:
    return round(rollout.started_at.timestamp(), 3), rollout.name


@router.post(
    "/rollouts",
    status_code=201,
    response_model=Rollout,
    response_description="Recorded in the cluster.",
    responses={200: {"model": RolloutPlan, "description": "A dry run."}, **documented(409, 413, 429)},
    openapi_extra=takes(RolloutRequest),
)
def start_rollout(visit: Visit, body: Body, given: Annotated[Starting, Query()]) -> Response:
    """Begin a rollout over the nodes that match now."""
    visit.require(Right.SUBMIT)
    request = RolloutRequest.parse(one_document(body))
    visit.require_for(request)
    rollouts = visit.rollouts()
    if given.dry_run:
        return answer(rollouts.plan(request) if given.plan else RolloutPlan(nodes=rollouts.choose(request)))
    rollout = rollouts.create(request)
    return answer(rollout, 201, f"/v1/rollouts/{rollout.name}")


@router.get("/rollouts", response_model=RolloutPage)
def list_rollouts(visit: Visit, given: Annotated[Paging, Query()]) -> Response:
    """List rollouts, newest first."""
    visit.require(Right.LIST)
    after = place_of(given.after)
    left = [each for each in visit.rollouts().all() if after is None or _place(each) < after]
    last = _place(left[given.limit - 1]) if len(left) > given.limit else None
    return answer(RolloutPage(items=left[: given.limit], next=cursor_of(last)))


@router.get("/rollouts/{name}", response_model=Rollout, responses=documented(404))
def get_rollout(visit: Visit, name: str) -> Response:
    """Read a rollout and the stage of each of its nodes."""
    visit.require(Right.READ)
    return answer(visit.rollouts().get(name))


@router.post("/rollouts/{name}/{change}", response_model=Rollout, responses=documented(404, 409))
def change_rollout(visit: Visit, name: str, change: Change, _: Annotated[Parameters, Query()]) -> Response:
    """Pause, resume or cancel a rollout. This is recorded at once, and its phase follows."""
    visit.require(Right.SUBMIT if change == "resume" else Right.CANCEL)
    return answer(visit.rollouts().change(name, change))
