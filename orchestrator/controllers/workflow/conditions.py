"""The conditions of nodes and workflows. Once a node is finished, it stays so."""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import Enum
from typing import TypeVar

from orchestrator.kube.objects.meta import condition, is_true, name_of
from orchestrator.kube.objects.shapes import HasConditions, JsonObject, Named, Unstructured

ACCOMPLISHED, DEADLINE, ABORTED, INJECTED = "Accomplished", "DeadlineExceed", "Aborted", "ChaosInjected"
# The reason of a deadline that passed after the node had finished.
OMITTED = "NodeDeadlineOmitted"


class _NamedWithConditions(Named, HasConditions):
    pass


_Finishing = TypeVar("_Finishing", bound=_NamedWithConditions)


class Ending(Enum):
    """What cut a node short, as the condition and the reason that store it."""

    OWN_DEADLINE = DEADLINE, "NodeDeadlineExceed"
    PARENTS_DEADLINE = DEADLINE, "ParentNodeDeadlineExceed"
    WORKFLOW_ABORTED = ABORTED, "WorkflowAborted"
    PARENT_ABORTED = ABORTED, "ParentNodeAborted"
    CHECK_FAILED = ABORTED, "StatusCheckNotExceedSuccessThreshold"
    # These two stand for any reason that only Chaos Mesh writes.
    OTHER_DEADLINE = DEADLINE, ""
    OTHER_ABORT = ABORTED, ""

    def __init__(self, condition: str, reason: str) -> None:
        self.condition, self.reason = condition, reason


_ENDINGS = {ending.value: ending for ending in Ending}


def is_finished(node: HasConditions) -> bool:
    return any(is_true(node, name) for name in (ACCOMPLISHED, DEADLINE, ABORTED))


def ending_of(node: HasConditions) -> Ending | None:
    """None while it runs, and if it ran its course. This is the one place that reads a node's reasons."""
    for name, other in ((ABORTED, Ending.OTHER_ABORT), (DEADLINE, Ending.OTHER_DEADLINE)):
        if is_true(node, name) and (reason := condition(node, name).get("reason", "")) != OMITTED:
            return _ENDINGS.get((name, reason), other)
    return None


def inherited_ending(parent: HasConditions) -> Ending | None:
    ending = ending_of(parent)
    return ending and (Ending.PARENT_ABORTED if ending.condition == ABORTED else Ending.PARENTS_DEADLINE)


def final_condition(node: HasConditions) -> str:
    """The condition that finished it, for metrics."""
    return ending.condition if (ending := ending_of(node)) else ACCOMPLISHED


def was_cut_short(workflow: HasConditions) -> bool:
    """A workflow's Accomplished condition has a reason only if its entry node was aborted or timed out."""
    return bool(condition(workflow, ACCOMPLISHED).get("reason"))


def oldest_first(objects: Iterable[_Finishing]) -> list[_Finishing]:
    """Of those created in the same second, a finished one comes first."""
    return sorted(objects, key=lambda obj: (obj["metadata"]["creationTimestamp"], not is_finished(obj), name_of(obj)))


def deadline_of(node: Unstructured) -> datetime | None:
    """A deadline that cannot be read counts as passed."""
    text = node.get("spec", {}).get("deadline")
    try:
        return datetime.fromisoformat(text).astimezone(UTC) if text else None
    except (TypeError, ValueError, OverflowError):
        return datetime.fromtimestamp(0, UTC)


def set_condition(status: JsonObject, name: str, holds: bool, reason: str = "") -> None:
    conditions = {each["type"]: each for each in status.get("conditions") or []}
    if (conditions.get(name, {}).get("status"), conditions.get(name, {}).get("reason")) != (str(holds), reason):
        conditions[name] = {"type": name, "status": str(holds), "reason": reason}
    status["conditions"] = list(conditions.values())
