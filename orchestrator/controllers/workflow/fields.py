"""Reading the fields of Workflows and WorkflowNodes that several modules need."""

from orchestrator.api.workflow import Slots
from orchestrator.controllers.workflow.kinds import ABORT, SLOTS
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.shapes import Resource, Unstructured


def is_asked_to_abort(workflow: Resource) -> bool:
    return annotations_of(workflow).get(ABORT) == "true"


def slots_of(node: Resource) -> Slots | None:
    """Raises InvalidInput."""
    text = annotations_of(node).get(SLOTS)
    return None if text is None else Slots.parse_json(text)


def active_children(node: Unstructured) -> list[str]:
    return _names_in(node, "activeChildren")


def finished_children(node: Unstructured) -> list[str]:
    return _names_in(node, "finishedChildren")


def _names_in(node: Unstructured, field: str) -> list[str]:
    return [each.get("name", "") for each in (node.get("status") or {}).get(field) or []]
