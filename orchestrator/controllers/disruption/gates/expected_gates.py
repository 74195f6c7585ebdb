"""The gates that a rollout has found to apply, and whether they still do. Pure decisions.

Each command looks for its own gates, and cannot tell a Gate that was deleted or narrowed from one that never was.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import cast

from orchestrator.api.disruption.gate import GateSpec, Point
from orchestrator.api.disruption.rollout import ExpectedGate
from orchestrator.api.scheduling import LabelSelector
from orchestrator.controllers.disruption.errors import GateFailed
from orchestrator.controllers.disruption.gates.record import spec_of
from orchestrator.kube.objects import shapes
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import Unstructured

Labels = Mapping[str, str]


def adding(
    known: list[ExpectedGate] | None, gates: Mapping[str, GateSpec], named: Collection[str]
) -> list[ExpectedGate] | None:
    found = (
        ExpectedGate(name=name, at=spec.at, kind=spec.kind, selector=None if name in named else spec.selector)
        for name, spec in gates.items()
    )
    return joined(known, found)


def joined(known: list[ExpectedGate] | None, more: Iterable[ExpectedGate] | None) -> list[ExpectedGate] | None:
    return [*(known or []), *(each for each in more or [] if each not in (known or []))] or None


def of_commands(expected: Iterable[ExpectedGate] | None) -> list[ExpectedGate]:
    """Without the gates that a rollout has behind it once it begins nodes."""
    return [each for each in expected or [] if each.at != Point.BEFORE_ROLLOUT]


def lapse(
    expected: Iterable[ExpectedGate], objects: Iterable[Unstructured], labels_at: Callable[[str], Iterable[Labels]]
) -> str | None:
    """What has become of the first gate that some node would now go without.

    `labels_at` gives the labels of the nodes that are still to pass a point. It is asked only if a Gate has changed.
    """
    present = {name_of(obj): obj for obj in objects}
    for gate in expected:
        change, selector = _change(gate, present.get(gate.name))
        if change and any(
            (gate.selector is None or _selects(gate.selector, labels)) and not _selects(selector, labels)
            for labels in labels_at(gate.at)
        ):
            return f"Gate {gate.name} {change}"
    return None


def _change(gate: ExpectedGate, obj: Unstructured | None) -> tuple[str | None, LabelSelector | None]:
    """And the nodes for which it is still the same check."""
    if obj is None:
        return "was deleted", None
    try:
        spec = spec_of(obj)
    except GateFailed:
        return "has become malformed", None
    if spec.at != gate.at:
        return f"is no longer at {gate.at}", None
    if spec.kind != gate.kind:
        return f"is no longer of the kind {gate.kind}", None
    if gate.selector is not None and spec.selector != gate.selector:
        return "no longer selects the nodes that it did", spec.selector
    return None, None


def _selects(selector: LabelSelector | None, labels: Labels) -> bool:
    return selector is not None and matches(cast(shapes.LabelSelector, selector.document()), labels)
