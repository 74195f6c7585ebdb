"""The failures that are recognized without any configuration."""

from orchestrator.api.framework.status import Attribute
from orchestrator.controllers.framework.failures.patterns import (
    ContainerPattern,
    FailureRule,
    FailureType,
    PodPattern,
    Range,
)

_TRANSIENT = FailureType(attributes=[Attribute.TRANSIENT])
_CONFLICT = FailureType(attributes=[Attribute.TRANSIENT, Attribute.CONFLICT])
_PERMANENT = FailureType(attributes=[Attribute.PERMANENT])
_UNKNOWN = FailureType()
_WHOLE = "(?s).*"


def _pod(reasons: str) -> PodPattern:
    return PodPattern(reason_regex=f"(?i)^({reasons})$", message_regex=_WHOLE)


def _container(low: int, high: int | None, reason: str = "", message: str = _WHOLE) -> PodPattern:
    wanted = ContainerPattern(
        name_regex=_WHOLE,
        reason_regex=reason and f"(?i)^{reason}$",
        message_regex=message,
        code_range=Range(min=low, max=high),
    )
    return PodPattern(containers=[wanted])


def _cannot_run(code: int, message: str = _WHOLE) -> PodPattern:
    return _container(code, code, "ContainerCannotRun", message)


def _rule(code: int, phrase: str, kind: FailureType, *patterns: PodPattern) -> FailureRule:
    """Without a pattern, the code is a container's exit code."""
    return FailureRule(code=code, phrase=phrase, type=kind, pod_patterns=list(patterns) or [_container(code, code)])


# Exit codes by which a container classifies its own failure. They come before any configured rule.
RESERVED = [
    _rule(200, "ContainerTransientFailed", _TRANSIENT),
    _rule(201, "ContainerTransientConflictFailed", _CONFLICT),
    _rule(210, "ContainerPermanentFailed", _PERMANENT),
]

DEFAULTS = [
    _rule(-1000, "PodEvicted", _TRANSIENT, _pod("Evicted")),
    _rule(-1001, "PodNodeLost", _TRANSIENT, _pod("NodeLost")),
    _rule(-1002, "PodScheduledToInsufficientResourceNode", _TRANSIENT, _pod(r"OutOf\S+")),
    _rule(-1003, "PodPreemptedForCriticalPod", _TRANSIENT, _pod("Preempting")),
    _rule(-1004, "PodDeadlineExceeded", _PERMANENT, _pod("DeadlineExceeded")),
    _rule(-1005, "PodNodeAdmissionForbidden", _PERMANENT, _pod("Forbidden")),
    _rule(
        -1006,
        "PodNodeAdmissionUnexpectedError",
        _TRANSIENT,
        _pod("UnexpectedAdmissionError|UnknownReason|InvalidNodeInfo|UnexpectedPredicateFailureType"),
    ),
    _rule(-1200, "ContainerDockerOOMKilled", _PERMANENT, _container(1, None, "OOMKilled")),
    _rule(-1201, "ContainerDockerCreationError", _UNKNOWN, _cannot_run(125)),
    _rule(-1202, "ContainerDockerStartCmdPermissionDenied", _PERMANENT, _cannot_run(126)),
    _rule(
        -1203,
        "ContainerDockerStartCmdNotFound",
        _PERMANENT,
        _cannot_run(127),
        _cannot_run(128, "(?is).*(not found|cannot find|no such).*"),
    ),
    _rule(-1204, "ContainerDockerStartUnknownError", _UNKNOWN, _cannot_run(128)),
    _rule(130, "ContainerSigIntReceived", _TRANSIENT),
    _rule(131, "ContainerSigQuitReceived", _TRANSIENT),
    _rule(132, "ContainerSigIllReceived", _PERMANENT),
    _rule(134, "ContainerSigAbrtReceived", _UNKNOWN),
    _rule(135, "ContainerSigBusReceived", _PERMANENT),
    _rule(136, "ContainerSigFpeReceived", _PERMANENT),
    _rule(137, "ContainerSigKillReceived", _TRANSIENT),
    _rule(139, "ContainerSigSegvReceived", _PERMANENT),
    _rule(141, "ContainerSigPipeReceived", _PERMANENT),
    _rule(143, "ContainerSigTermReceived", _TRANSIENT),
]
