"""The Framework kind, its names, and reading and writing its possibly compressed status."""

import gzip
import zlib
from base64 import b64decode, b64encode

import orjson

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework import options as framework_options
from orchestrator.api.framework.options import FrameworkOptions
from orchestrator.api.framework.spec import FrameworkSpec
from orchestrator.api.framework.status import VERSION, FrameworkStatus
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import JsonObject, Unstructured

FRAMEWORK: Kind[Unstructured] = Kind(
    "frameworkcontroller.microsoft.com/v1", "Framework", "frameworks", optional=True, inline_status=True
)
NAME_LABEL = "FC_FRAMEWORK_NAME"
COMPRESS_FROM_BYTES = 700 * 1024
_MAX_UNPACKED_BYTES = 64 * 1024 * 1024
_PLAIN, _PACKED = "taskRoleStatuses", "taskRoleStatusesCompressed"


def config_map_name(framework: str) -> str:
    return f"{framework}-attempt"


def spec_of(framework: Unstructured) -> FrameworkSpec:
    """Raises InvalidInput."""
    return FrameworkSpec.parse(framework.get("spec") or {})


def options_of(framework: Unstructured) -> FrameworkOptions:
    """Raises InvalidInput."""
    try:
        return FrameworkOptions.parse_json(annotations_of(framework).get(framework_options.ANNOTATION, "{}"))
    except InvalidInput as error:
        raise InvalidInput(f"{framework_options.ANNOTATION}: {error}") from None


def status_of(framework: Unstructured) -> FrameworkStatus | None:
    """Raises InvalidInput if it is unreadable, or from a newer release."""
    if not framework.get("status"):
        return None
    status = FrameworkStatus.parse(unpacked(framework)["status"])
    if status.orchestrator.version > VERSION:
        raise InvalidInput(f"it has format {status.orchestrator.version}, from a newer release")
    return status


def is_packed(framework: Unstructured) -> bool:
    return bool((framework.get("status") or {}).get("attemptStatus", {}).get(_PACKED))


def unpacked(framework: Unstructured) -> Unstructured:
    """The same Framework with its roles in the plain field. Raises InvalidInput."""
    try:
        attempt = dict(framework["status"]["attemptStatus"])
        packed = attempt.pop(_PACKED, None)
        if attempt.get(_PLAIN) is None and packed:
            text = zlib.decompressobj(wbits=31).decompress(b64decode(packed), _MAX_UNPACKED_BYTES)
            attempt[_PLAIN] = orjson.loads(text)
    except (LookupError, TypeError, ValueError, zlib.error) as error:
        raise InvalidInput(f"attemptStatus is missing or cannot be unpacked: {error}") from None
    attempt[_PLAIN] = attempt.get(_PLAIN) or []
    return {**framework, "status": {**framework["status"], "attemptStatus": attempt}}


def stored_form(status: FrameworkStatus, compress_from: int | None) -> JsonObject:
    """Compresses the roles if their JSON reaches that many bytes."""
    document = status.model_dump(mode="json")
    attempt = document["attemptStatus"]
    if compress_from is not None and len(text := orjson.dumps(attempt[_PLAIN])) >= compress_from:
        attempt |= {_PLAIN: None, _PACKED: b64encode(gzip.compress(text, compresslevel=6, mtime=0)).decode()}
    return document
