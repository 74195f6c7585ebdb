"""Serves admission hooks to the API server."""

from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence

import orjson
import structlog
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, Response

from orchestrator.api.errors import OrchestratorError
from orchestrator.kube.client import decoding
from orchestrator.kube.objects.admission import AdmissionRequest, Denied, Hook
from orchestrator.kube.objects.shapes import JsonObject

# An update carries two objects, and the API server takes none over 3 MiB.
MAX_REVIEW_BYTES = 7 * 1024 * 1024

log = structlog.get_logger()


def create_app(hooks: Sequence[Hook], accepts: Callable[[str], bool]) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_route("/healthz", lambda _: PlainTextResponse("ok\n"))
    for hook in hooks:
        for path in (f"/{hook.name}", f"/{hook.name}/{{token}}"):
            app.add_route(path, _endpoint(hook, accepts), ["POST"])
    return app


def _endpoint(hook: Hook, accepts: Callable[[str], bool]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if not accepts(request.path_params.get("token", "")):
            return PlainTextResponse("only the address in the webhook's registration is served\n", 403)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REVIEW_BYTES:
                return PlainTextResponse(f"a review is at most {MAX_REVIEW_BYTES} bytes\n", 413)
        try:
            asked = decoding.loads(bytes(body))["request"]
            uid = str(asked["uid"])
        except (ValueError, LookupError, TypeError):
            return PlainTextResponse("expected an AdmissionReview\n", 400)
        response = {"uid": uid, **await run_in_threadpool(_answer, hook, asked)}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return Response(orjson.dumps(review), media_type="application/json")

    return endpoint


def _answer(hook: Hook, request: AdmissionRequest[object, object]) -> JsonObject:
    try:
        patch = hook.review(request)
    except Denied as denial:
        return {"allowed": False, "status": {"code": 422, "reason": "Invalid", "message": str(denial)}}
    except Exception as error:
        trace = None if isinstance(error, OrchestratorError) else error
        log.warning("review failed", hook=hook.name, allowed=hook.fails_open, error=str(error), exc_info=trace)
        return {"allowed": hook.fails_open, "status": {"code": 500, "message": str(error)}}
    if not patch:
        return {"allowed": True}
    return {"allowed": True, "patchType": "JSONPatch", "patch": b64encode(orjson.dumps(patch)).decode()}
