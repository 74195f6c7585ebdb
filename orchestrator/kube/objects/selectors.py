"""Matching labels against selectors and requirements."""

import operator
from collections.abc import Iterable, Mapping

from orchestrator.kube.objects.meta import cached_labels, name_of
from orchestrator.kube.objects.shapes import Labelled, LabelSelector, NodeSelectorTerm, Requirement

_COMPARISONS = {"Gt": operator.gt, "Lt": operator.lt, "Gte": operator.ge, "Lte": operator.le}


def matches(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything, and a missing one nothing."""
    if selector is None:
        return False
    return (selector.get("matchLabels") or {}).items() <= labels.items() and all(
        satisfies(labels.get(each["key"]), [each]) for each in selector.get("matchExpressions") or []
    )


def satisfies(value: str | None, requirements: Iterable[Requirement]) -> bool:
    """Whether a label's value, or its absence, meets every requirement on that label."""
    return all(_meets(value, each["operator"], each.get("values") or []) for each in requirements)


def _meets(value: str | None, relation: str, values: list[str]) -> bool:
    match relation:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return value is not None and value.isdecimal() and _COMPARISONS[relation](int(value), int(values[0]))


def node_matches(term: NodeSelectorTerm, node: Labelled) -> bool:
    """A term of node affinity. An empty one matches nothing. A cached node must have kept all its labels."""
    labels, fields = term.get("matchExpressions") or [], term.get("matchFields") or []
    is_labelled = matches({"matchExpressions": labels}, cached_labels(node))
    return bool(labels or fields) and is_labelled and satisfies(name_of(node), fields)


def as_text(selector: LabelSelector) -> str:
    """As a listing takes it."""
    forms = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for each in selector.get("matchExpressions") or []:
        terms.append(forms[each["operator"]].format(each["key"], ",".join(each.get("values") or [])))
    return ",".join(terms)
