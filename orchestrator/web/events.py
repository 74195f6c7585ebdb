"""The live stream of changes, as server-sent events."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response, StreamingResponse
from pydantic import Field
from redis import RedisError

from orchestrator.api.errors import OrchestratorError, Unavailable
from orchestrator.controllers.disruption.access.rights import Right
from orchestrator.controllers.disruption.storage import feed
from orchestrator.web.dependencies import Parameters, RequestContext

MAX_STREAMS = 200
_MEDIA_TYPE = "text/event-stream"
_POLL_SECONDS = 0.2
# Less than the idle timeout of most proxies.
_KEEP_ALIVE_SECONDS = 15

router = APIRouter(tags=["events"])


class StreamParameters(Parameters):
    after: str = Field(default="", description="The last id seen, for a client that cannot send `Last-Event-ID`.")
    seconds: float = Field(default=3600, ge=0, le=86400, description="End the stream after this long.")


def _event(position: str, kind: str, data: str = "{}") -> str:
    return f"id: {position}\nevent: {kind}\ndata: {data}\n\n"


_KINDS = {"event": {"enum": ["ready", "command", "rollout", "reset"]}, "data": {"type": "string"}}
_EVENT = {"type": "object", "required": ["id", "event", "data"], "properties": _KINDS}


@router.get("/events", response_class=Response, responses={200: {"content": {_MEDIA_TYPE: {"schema": _EVENT}}}})
def follow_events(
    request: Request,
    context: RequestContext,
    query: Annotated[StreamParameters, Query()],
    last_event_id: Annotated[str, Header()] = "",
) -> Response:
    """Follow commands and rollouts. A `reset` event says that some were missed: list again, and read on."""
    context.require(Right.LIST)
    redis, access, state = context.service.redis, context.service.access, request.app.state
    start = feed.checked(last_event_id or query.after or feed.end(redis))
    if state.streams >= MAX_STREAMS:
        raise Unavailable(f"this server already has {MAX_STREAMS} event streams open")

    def entries_after(position: str) -> list[feed.Entry]:
        # A stream must not outlast the caller's token or right.
        access.require(access.identify(request.state.authorization), Right.LIST)
        return feed.follow(redis, position)

    async def stream() -> AsyncIterator[str]:
        position, began = start, time.monotonic()
        last_sent = began
        state.streams += 1
        try:
            yield "retry: 1000\n" + _event(position, "ready")
            # Ending the stream makes a client connect again, and learn then what is wrong.
            with suppress(OrchestratorError, RedisError):
                while not state.is_stopping():
                    entries, now = await run_in_threadpool(entries_after, position), time.monotonic()
                    if entries or now - last_sent > _KEEP_ALIVE_SECONDS:
                        yield "".join(_event(*each) for each in entries) or ":\n\n"
                        position, last_sent = entries[-1].position if entries else position, now
                    if now - began >= query.seconds:
                        return
                    await asyncio.sleep(0 if entries else _POLL_SECONDS)
        finally:
            state.streams -= 1

    return StreamingResponse(stream(), media_type=_MEDIA_TYPE, headers={"X-Accel-Buffering": "no"})
