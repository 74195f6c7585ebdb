"""The completion codes that the controller itself gives, and what a refusal to create a pod means."""

import re
from dataclasses import dataclass

from orchestrator.api.framework.status import (
    ATTEMPT_ENDED_CODE,
    CONFIG_MAP_DELETED_CODE,
    POD_DELETED_CODE,
    POD_INVALID_CODE,
    POD_REFUSED_CODE,
    STOPPED_CODE,
    Attribute,
    Completion,
    CompletionType,
)
from orchestrator.kube.client.errors import KubeError

_TRANSIENT, _PERMANENT = (Attribute.TRANSIENT,), (Attribute.PERMANENT,)


@dataclass(frozen=True)
class Code:
    number: int
    phrase: str
    attributes: tuple[str, ...] = ()

    def because(self, diagnostics: str) -> Completion:
        kind = CompletionType(name="Failed" if self.number else "Succeeded", attributes=list(self.attributes))
        return Completion(code=self.number, phrase=self.phrase, type=kind, diagnostics=diagnostics)


SUCCEEDED = Code(0, "Succeeded")
CONFIG_MAP_DELETED = Code(CONFIG_MAP_DELETED_CODE, "ConfigMapExternalDeleted", _TRANSIENT)
POD_DELETED = Code(POD_DELETED_CODE, "PodExternalDeleted", _TRANSIENT)
POD_EVICTED = Code(POD_DELETED_CODE, POD_DELETED.phrase, (Attribute.TRANSIENT, Attribute.EVICTED))
CONFIG_MAP_NEVER_SEEN = Code(-110, "ConfigMapLocalCacheCreationTimeout", _TRANSIENT)
POD_NEVER_SEEN = Code(-111, "PodLocalCacheCreationTimeout", _TRANSIENT)
POD_INVALID = Code(POD_INVALID_CODE, "PodCreationPermanentError", _PERMANENT)
STOPPED = Code(STOPPED_CODE, "StopFrameworkRequested", _PERMANENT)
ATTEMPT_ENDED = Code(ATTEMPT_ENDED_CODE, "FrameworkAttemptCompletion", _PERMANENT)
SCALED_DOWN = Code(-230, "DeleteTaskRequested", _PERMANENT)
NO_FAILED_CONTAINER = Code(-300, "PodFailedWithoutFailedContainer")
POD_REFUSED = Code(POD_REFUSED_CODE, "PodCreationUnknownError")
SPEC_INVALID = Code(-400, "FrameworkSpecInvalid", _PERMANENT)
STATUS_TOO_LARGE = Code(-410, "FrameworkStatusTooLarge", _PERMANENT)

# Somebody asked for these outcomes, so they are not failures of the work.
REQUESTED = frozenset(code.number for code in (STOPPED, ATTEMPT_ENDED, SCALED_DOWN))
NEVER_RETRIED = REQUESTED | {SPEC_INVALID.number, STATUS_TOO_LARGE.number}

# A new ResourceQuota refuses every pod until its usage has been counted.
_TRANSIENT_REFUSAL = re.compile("exceeded quota|status unknown for quota|object provided is unrecognized")
_CUT_CONNECTION = re.compile(
    r"connection reset|broken pipe|\bEOF\b|GOAWAY|closed network connection|connection broken", re.IGNORECASE
)


def of_creation_error(error: KubeError) -> Completion | None:
    """None if the error is transient: the pod is then tried again, and no retry is used."""
    if _TRANSIENT_REFUSAL.search(error.answer) or error.status not in (400, 403, 413, 422):
        return None
    is_final = error.status in (413, 422) and not _CUT_CONNECTION.search(error.answer)
    return (POD_INVALID if is_final else POD_REFUSED).because(f"the API server refused the pod: {error.answer}")
