"""The conditions of nodes and workflows. Once a node is finished, it stays so."""

from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.kube.objects.meta import condition, is_true
from orchestrator.kube.objects.shapes import Object

ACCOMPLISHED, DEADLINE, ABORTED, INJECTED = "Accomplished", "DeadlineExceed", "Aborted", "ChaosInjected"
OMITTED = "NodeDeadlineOmitted"


class Ending(NamedTuple):
    condition: str
    reason: str


OWN_DEADLINE = Ending(DEADLINE, "NodeDeadlineExceed")
PARENTS_DEADLINE = Ending(DEADLINE, "ParentNodeDeadlineExceed")
WORKFLOW_ABORTED = Ending(ABORTED, "WorkflowAborted")
PARENT_ABORTED = Ending(ABORTED, "ParentNodeAborted")
CHECK_FAILED = Ending(ABORTED, "StatusCheckNotExceedSuccessThreshold")


def is_finished(node: Object) -> bool:
    return any(is_true(node, name) for name in (ACCOMPLISHED, DEADLINE, ABORTED))


def cut_short(node: Object) -> Ending | None:
    """How it ended, unless by running its course."""
    for name in (ABORTED, DEADLINE):
        if is_true(node, name) and (reason := condition(node, name).get("reason", "")) != OMITTED:
            return Ending(name, reason)
    return None


def passed_on_by(parent: Object) -> Ending | None:
    ending = cut_short(parent)
    return ending and (PARENT_ABORTED if ending.condition == ABORTED else PARENTS_DEADLINE)


def deadline_of(node: Object) -> datetime | None:
    """One that cannot be read has passed."""
    text = node.get("spec", {}).get("deadline")
    try:
        return datetime.fromisoformat(text).astimezone(UTC) if text else None
    except (TypeError, ValueError, OverflowError):
        return datetime.fromtimestamp(0, UTC)


def set_condition(status: Object, name: str, holds: bool, reason: str = "") -> None:
    conditions = {each["type"]: each for each in status.get("conditions") or []}
    if (conditions.get(name, {}).get("status"), conditions.get(name, {}).get("reason")) != (str(holds), reason):
        conditions[name] = {"type": name, "status": str(holds), "reason": reason}
    status["conditions"] = list(conditions.values())
