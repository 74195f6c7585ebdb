"""Selectors, node terms and tolerations, by Kubernetes' rules. One that broke them would get every pod refused."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from orchestrator.api.model import SUBDOMAIN, Manifest

_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SELECTOR_TERM = re.compile(
    r"!\s*(?P<absent>[-\w./]+)|(?P<key>[-\w./]+)"
    r"(\s*(?P<relation>==?|!=)\s*(?P<value>[-\w.]*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", "": "Exists", "!": "DoesNotExist"}


def _is_key(text: str) -> str:
    if len(text.rpartition("/")[0]) > 253 or not re.fullmatch(f"({SUBDOMAIN}/)?{_NAME}", text):
        raise ValueError(f"{text!r:.70} cannot be a label's key")
    return text


def _is_value(text: str) -> str:
    if text and not re.fullmatch(_NAME, text):
        raise ValueError(f"{text!r:.70} cannot be a label's value")
    return text


LabelKey = Annotated[str, AfterValidator(_is_key)]
LabelValue = Annotated[str, AfterValidator(_is_value)]


class _Requirement(Manifest):
    key: LabelKey
    operator: str
    values: list[LabelValue] = []

    @model_validator(mode="after")
    def _values_fit_the_operator(self) -> Self:
        if bool(self.values) == self.operator.endswith(("Exists", "Exist")):
            raise ValueError(f"values: {self.operator} takes {'none' if self.values else 'at least one'}")
        if self.operator in ("Gt", "Lt") and not re.fullmatch("[0-9]{1,18}", " ".join(self.values)):
            raise ValueError(f"values: {self.operator} takes one whole number")
        return self


class LabelRequirement(_Requirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class NodeRequirement(_Requirement):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]


class FieldRequirement(Manifest):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]
    values: list[Annotated[str, Field(pattern=f"^{SUBDOMAIN}$")]] = Field(min_length=1, max_length=1)


class LabelSelector(Manifest):
    match_labels: dict[LabelKey, LabelValue] = {}
    match_expressions: list[LabelRequirement] = []


def parse_selector(text: str) -> LabelSelector:
    """From the form that `kubectl get -l` takes. Raises ValueError."""
    found = []
    for part in re.split(r",(?![^()]*\))", text):
        if not (term := _SELECTOR_TERM.fullmatch(part.strip())):
            raise ValueError(f"{part.strip()!r:.70} is not a term of a label selector, such as a=b or a in (b,c)")
        values = [term["value"]] if term["relation"] else term["values"].split(",") if term["set"] else []
        operator = _OPERATORS[term["relation"] or term["set"] or ("!" if term["absent"] else "")]
        key, values = _is_key(term["absent"] or term["key"]), [_is_value(each.strip()) for each in values]
        found.append(LabelRequirement.model_validate({"key": key, "operator": operator, "values": values}))
    return LabelSelector(match_expressions=found)


def _is_selector(text: str) -> str:
    parse_selector(text)
    return text


SelectorText = Annotated[str, Field(max_length=1024), AfterValidator(_is_selector)]


class NodeTerm(Manifest):
    match_expressions: list[NodeRequirement] = []
    match_fields: list[FieldRequirement] = []


class PreferredTerm(Manifest):
    weight: int = Field(ge=1, le=100)
    preference: NodeTerm


class Toleration(Manifest):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = ""
    value: LabelValue = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.key:
            _is_key(self.key)
        elif self.operator != "Exists":
            raise ValueError("operator: without a key it must be Exists")
        if self.operator == "Exists" and self.value:
            raise ValueError("value: Exists takes none")
        if self.toleration_seconds is not None and self.effect != "NoExecute":
            raise ValueError("tolerationSeconds: it needs the effect NoExecute")
        return self
