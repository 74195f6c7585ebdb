"""Failure patterns: the entries of `podFailureSpec`, and what each finds in a failed pod."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, Literal, Self

import re2
from pydantic import AfterValidator, ConfigDict, Field, model_validator

from orchestrator.api.framework.status import Attribute
from orchestrator.api.model import Manifest
from orchestrator.controllers.framework.shapes import CachedContainerStatus, CachedPod, Explanation
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.shapes import Termination

# What a pattern matched, as `field=text`. None is no match.
Quotes = list[str] | None


@cache
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def _is_re2(pattern: str) -> str:
    try:
        _compiled(pattern)
    except re2.error as error:
        raise ValueError(f"not an RE2 expression: {error.args[0].decode()}") from None
    return pattern


Regex = Annotated[str, AfterValidator(_is_re2)]


class _Strict(Manifest):
    # A misspelt field would silently widen its pattern.
    model_config = ConfigDict(extra="forbid")


class Range(_Strict):
    min: int | None = None
    max: int | None = None

    def holds(self, value: int) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class _Pattern(_Strict):
    name_regex: Regex = ""
    reason_regex: Regex = ""
    message_regex: Regex = ""

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self.model_dump(exclude_defaults=True):
            raise ValueError("an empty pattern would match every failure")
        return self

    def _quote_texts(self, name: str, fields: Explanation) -> Quotes:
        quotes = []
        for label, pattern, text in (
            ("name", self.name_regex, name),
            ("reason", self.reason_regex, fields.get("reason", "")),
            ("message", self.message_regex, fields.get("message", "")),
        ):
            if pattern:
                if (found := _compiled(pattern).search(text)) is None:
                    return None
                quotes += [f"{label}={found.group()}"] if found.group() else []
        return quotes


class ContainerPattern(_Pattern):
    signal_range: Range = Range()
    code_range: Range = Range()

    def quote(self, container: CachedContainerStatus) -> Quotes:
        ending = termination_of(container)
        signal, exit_code = (ending.get("signal", 0), ending.get("exitCode", 0)) if ending else (0, 0)
        numbers = (("signal", self.signal_range, signal), ("exitCode", self.code_range, exit_code))
        checks = [(field, wanted, value) for field, wanted, value in numbers if wanted != Range()]
        if ending is None and (checks or self.reason_regex or self.message_regex):
            return None
        if not all(wanted.holds(value) for _, wanted, value in checks):
            return None
        texts = self._quote_texts(container["name"], ending or Explanation())
        return None if texts is None else [*(f"{field}={value}" for field, _, value in checks), *texts]


class PodPattern(_Pattern):
    containers: list[ContainerPattern] = []

    def quote(self, pod: CachedPod) -> Quotes:
        parts = [self._quote_texts(name_of(pod), pod["status"])]
        parts += [_first(map(pattern.quote, containers_of(pod))) for pattern in self.containers]
        return None if None in parts else [quote for part in parts for quote in part or []]


class FailureType(_Strict):
    name: Literal["Failed"] = "Failed"
    attributes: list[Attribute] = []


class FailureRule(_Strict):
    code: int
    phrase: str = ""
    type: FailureType = FailureType()
    pod_patterns: list[PodPattern] = Field(min_length=1)

    def quote(self, pod: CachedPod) -> Quotes:
        return _first(pattern.quote(pod) for pattern in self.pod_patterns)


def containers_of(pod: CachedPod) -> list[CachedContainerStatus]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def termination_of(container: CachedContainerStatus) -> Termination | None:
    return container.get("state", {}).get("terminated")


def _first(matches: Iterable[Quotes]) -> Quotes:
    return next((quotes for quotes in matches if quotes is not None), None)
