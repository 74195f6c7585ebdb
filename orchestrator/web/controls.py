"""The routes for approving, freezing, and seeing everything in flight."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response

from orchestrator.api.disruption.freeze import FreezeReport, FreezeSpec
from orchestrator.api.disruption.gate import ApprovalSpec, Decision
from orchestrator.api.disruption.work import InFlight
from orchestrator.api.documents import one_document
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage.freeze import FREEZE
from orchestrator.web.dependencies import Body, Parameters, RequestContext, answer, takes
from orchestrator.web.problems import documented

router = APIRouter(tags=["controls"])
_NoParameters = Annotated[Parameters, Query()]


@router.get("/status", response_model=InFlight)
def get_status(context: RequestContext) -> Response:
    """List what is in flight: what each waits for, since when, and what would unblock it."""
    context.require(Right.LIST)
    return answer(context.transport.in_flight())


@router.post(
    "/approvals",
    status_code=201,
    response_model=Decision,
    responses=documented(404, 409, 413),
    openapi_extra=takes(ApprovalSpec),
)
def decide_approval(context: RequestContext, body: Body, _: _NoParameters) -> Response:
    """Approve or reject a gate that a command or a rollout is waiting at."""
    context.require("create", APPROVAL)
    return answer(context.transport.decide(ApprovalSpec.parse(one_document(body))), 201)


@router.get("/freeze", response_model=FreezeReport)
def get_freeze(context: RequestContext) -> Response:
    """Read whether the installation is frozen, and what still goes on."""
    context.require(Right.LIST)
    return answer(context.transport.freeze_report())


@router.put(
    "/freeze", response_model=FreezeReport, responses=documented(409, 413), openapi_extra=takes(FreezeSpec, False)
)
def freeze(context: RequestContext, body: Body, _: _NoParameters) -> Response:
    """Admit, commit and evict nothing more."""
    context.require("create", FREEZE)
    return answer(context.transport.freeze(FreezeSpec.parse(one_document(body) if body.strip() else {})))


@router.delete("/freeze", response_model=FreezeReport)
def unfreeze(context: RequestContext, _: _NoParameters) -> Response:
    """End the freeze. The answer has the one that has ended, if there was one."""
    context.require("delete", FREEZE)
    return answer(context.transport.unfreeze())
