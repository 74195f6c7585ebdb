"""The routes for commands."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import Response
from pydantic import Field

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.filters import CommandFilter
from orchestrator.api.disruption.service import CommandPage
from orchestrator.api.disruption.status import Phase, Status
from orchestrator.api.documents import one_document
from orchestrator.api.errors import UnknownCommand
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.web.dependencies import Body, Parameters, RequestContext, answer, takes
from orchestrator.web.paging import PageParameters, cursor_of, narrowed_to, place_of
from orchestrator.web.problems import documented

router = APIRouter(tags=["commands"])
_UNCONFIRMED = {"model": Status, "description": "Stored, and no worker has acted on it yet."}


class WaitParameters(Parameters):
    wait: float = Field(default=10, ge=0, le=30, description="Seconds to wait for a worker to act.")


class SubmitParameters(WaitParameters):
    dry_run: bool = Field(default=False, description="Change nothing, and answer with a `plan`.")


class ListParameters(CommandFilter, PageParameters):
    pass


@router.post(
    "/commands",
    status_code=201,
    response_model=Status,
    response_description="Admitted.",
    responses={
        200: {"model": Status, "description": "A dry run, or the command that already has this id and body."},
        202: _UNCONFIRMED,
        **documented(409, 413, 429),
    },
    openapi_extra=takes(Command),
)
def submit_command(context: RequestContext, body: Body, query: Annotated[SubmitParameters, Query()]) -> Response:
    """Submit a command, and wait briefly for it to be admitted or refused."""
    context.require(Right.SUBMIT)
    command, client = Command.parse(one_document(body)), context.client
    context.require_for(command)
    if query.dry_run:
        return answer(client.plan(command))
    is_new = not (command.id and context.service.connection.commands.read(command.id))
    status = client.submit(command)
    if query.wait and client.workers():
        with suppress(UnknownCommand):  # Redis has just been emptied, and the caller's next look will show that
            status = client.verdict(status.id, query.wait)
    code = {Phase.PENDING: 202, Phase.REFUSED: 409}.get(status.phase, 201 if is_new else 200)
    return answer(status, code, f"/v1/commands/{status.id}")


@router.get("/commands", response_model=CommandPage)
def list_commands(context: RequestContext, query: Annotated[ListParameters, Query()]) -> Response:
    """List commands, newest first."""
    context.require(Right.LIST)
    items, last = context.transport.page(narrowed_to(CommandFilter, query), query.limit, place_of(query.after))
    return answer(CommandPage(items=items, next=cursor_of(last)))


@router.get("/commands/{id}", response_model=Status, responses=documented(404, 409))
def get_command(context: RequestContext, id: str) -> Response:
    """Read a command's status."""
    context.require(Right.READ)
    return answer(context.client.get(id))


@router.post("/commands/{id}/cancel", response_model=Status, responses={202: _UNCONFIRMED, **documented(404, 409)})
def cancel_command(context: RequestContext, id: str, query: Annotated[WaitParameters, Query()]) -> Response:
    """Stop a command and return its nodes to service, unless their machines have been told to end or reboot."""
    context.require(Right.CANCEL)
    status = context.client.cancel(id, query.wait if context.client.workers() else 0)
    return answer(status, 202 if status.can_be_cancelled else 200)
