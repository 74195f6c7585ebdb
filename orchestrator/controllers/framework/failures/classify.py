"""The outcome of a pod that has finished."""

from collections.abc import Sequence

from orchestrator.api.framework.status import Completion, ContainerEnding, PodEnding
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.builtin_patterns import RESERVED
from orchestrator.controllers.framework.failures.codes import Code
from orchestrator.controllers.framework.failures.patterns import FailureRule, containers_of, termination_of
from orchestrator.controllers.framework.shapes import CachedContainerStatus, CachedPod, Explanation
from orchestrator.kube.objects.shapes import Termination

_LONGEST_TEXT = 4096
_TEXT_FOR_ALL_TASKS = 512 * 1024


def text_limit(tasks: int) -> int:
    """Characters for each message, so that a status still fits in etcd when all its tasks fail."""
    return min(_LONGEST_TEXT, _TEXT_FOR_ALL_TASKS // max(tasks, 1))


def shortened(text: str, limit: int) -> str:
    """Keeps both ends: the first says what matched, and the last holds the end of a log."""
    head = limit // 4
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"


def classify(pod: CachedPod, rules: Sequence[FailureRule], limit: int = _LONGEST_TEXT) -> Completion:
    ending = _ending(pod, limit)
    if pod["status"]["phase"] == "Succeeded":
        code, diagnostics = codes.SUCCEEDED, "the pod succeeded"
    else:
        code, quotes = _failure(pod, rules)
        diagnostics = ", ".join(quotes) or ending.model_dump_json()
    return code.because(shortened(diagnostics, limit)).but(pod=ending)


def _failure(pod: CachedPod, rules: Sequence[FailureRule]) -> tuple[Code, list[str]]:
    for rule in (*RESERVED, *rules):
        if (quotes := rule.quote(pod)) is not None:
            return Code(rule.code, rule.phrase, tuple(rule.type.attributes)), quotes
    failed = [ending for ending in map(_terminated, containers_of(pod)) if ending.get("exitCode")]
    if not failed:
        return codes.NO_FAILED_CONTAINER, []
    last = max(failed, key=lambda ending: ending.get("finishedAt") or "")
    return Code(last["exitCode"], "ContainerUnrecognizedFailed"), []


def _terminated(container: CachedContainerStatus) -> Termination:
    """A container that never ended is reported with exit code 0."""
    return termination_of(container) or {"exitCode": 0}


def _ending(pod: CachedPod, limit: int) -> PodEnding:
    def message(fields: Explanation) -> str | None:
        return shortened(fields.get("message", ""), limit) or None

    containers = [
        ContainerEnding(
            name=container["name"],
            reason=(ending := _terminated(container)).get("reason") or None,
            message=message(ending),
            signal=ending.get("signal") or None,
            code=ending.get("exitCode", 0),
        )
        for container in containers_of(pod)
    ]
    status = pod["status"]
    return PodEnding(reason=status.get("reason") or None, message=message(status), containers=containers or None)
