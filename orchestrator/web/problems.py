"""Errors as answers. Every one has a `reason` and a `message`."""

from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from redis import RedisError
from starlette.exceptions import HTTPException

from orchestrator.api import errors
from orchestrator.api.disruption.service import Problem
from orchestrator.engine import refusals

# An error answers as the first of its classes that is here, and that class's name is its reason.
_STATUSES: dict[type[Exception], int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.UnknownCommand: 404,
    errors.UnknownRollout: 404,
    errors.Taken: 409,
    errors.TooLate: 409,
    errors.Refused: 409,
    errors.Unreadable: 409,
    errors.Overloaded: 429,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.Unavailable: 503,
}
_MEANINGS = {
    401: "No token, or not a valid one.",
    403: "The caller lacks a right, or the request came from another site.",
    404: "No such command or rollout.",
    409: "Refused.",
    413: "The body is too large.",
    422: "Malformed.",
    429: "Too many requests, with `Retry-After`, or too many open commands.",
    503: "Redis, the cluster or a worker cannot be reached. Try again.",
}

log = structlog.get_logger()


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": _MEANINGS[status]} for status in statuses}


def problem(status: int, reason: str, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A message can quote a lone surrogate from the request, which UTF-8 cannot carry.
    body = Problem(reason=reason, message=message.encode(errors="replace").decode()).model_dump_json()
    return Response(body, status, headers, "application/json")


def answer_to(error: Exception) -> Response:
    if isinstance(error, RedisError):
        error = errors.Unavailable(refusals.summarize(error))
    kind = next(each for each in type(error).__mro__ if each in _STATUSES)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(_STATUSES[kind])
    return problem(_STATUSES[kind], kind.__name__, str(error), headers)


def handle_errors(app: FastAPI, present: Callable[[Request, Response], Response]) -> None:
    """`present` may turn an answer into a page."""

    def ours(request: Request, error: Exception) -> Response:
        return present(request, answer_to(error))

    for kind in (*_STATUSES, RedisError):
        app.add_exception_handler(kind, ours)

    @app.exception_handler(RequestValidationError)
    def parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        cause = "there is no such parameter" if first["type"] == "extra_forbidden" else first["msg"]
        return ours(request, errors.InvalidInput(f"{first['loc'][-1]!s:.60}: {cause.removeprefix('Value error, ')}"))

    @app.exception_handler(HTTPException)
    def route(request: Request, error: HTTPException) -> Response:
        reason = HTTPStatus(error.status_code).phrase.replace(" ", "")
        message = f"there is no route for {request.method} {request.scope['path']:.200}; /openapi.json lists them"
        return present(request, problem(error.status_code, reason, message, error.headers))
