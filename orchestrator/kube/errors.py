"""How a request to the API server can fail."""

from orchestrator.api.errors import Unavailable
from orchestrator.engine.outcomes import Throttled


class KubeError(Unavailable):
    """Any failed request. `status` is 0 when there was no answer, and the request may have taken effect."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class NotFound(KubeError):
    pass


class Conflict(KubeError):
    """A precondition failed, or the name is taken."""


class Expired(KubeError):
    """The server no longer has the history that a watch or a list asked for."""


class TooManyRequests(KubeError, Throttled):
    pass


_LONGEST_PAUSE_SECONDS = 60
_BY_STATUS = {404: NotFound, 409: Conflict, 410: Expired, 429: TooManyRequests}


def error_for(status: int, message: str, retry_after: str = "") -> KubeError:
    error = _BY_STATUS.get(status, KubeError)(message, status)
    if isinstance(error, TooManyRequests) and retry_after.isdecimal():
        error.retry_after = min(int(retry_after), _LONGEST_PAUSE_SECONDS)
    return error
