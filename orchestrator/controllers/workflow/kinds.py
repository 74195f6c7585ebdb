"""Chaos Mesh's kinds, labels and annotations, and ours."""

from orchestrator.api.model import LONGEST_NAME
from orchestrator.api.workflow import CHAOS_KINDS
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.shapes import Unstructured

GROUP = "chaos-mesh.org"
_VERSION = f"{GROUP}/v1alpha1"
WORKFLOW: Kind[Unstructured] = Kind(_VERSION, "Workflow", "workflows", optional=True)
WORKFLOW_NODE: Kind[Unstructured] = Kind(_VERSION, "WorkflowNode", "workflownodes", optional=True)
# By the type of node that creates them.
CHAOS_RESOURCES: dict[str, Kind[Unstructured]] = {
    **{name: Kind(_VERSION, name, name.lower(), optional=True) for name in CHAOS_KINDS},
    "Schedule": Kind(_VERSION, "Schedule", "schedules", optional=True),
    "StatusCheck": Kind(_VERSION, "StatusCheck", "statuschecks", optional=True),
}
# The same, and a Task's pod.
MADE: dict[str, Kind] = {**CHAOS_RESOURCES, "Task": POD}

WORKFLOW_LABEL = f"{GROUP}/workflow"
PARENT_LABEL = f"{GROUP}/controlled-by"
ABORT = f"workflow.{GROUP}/abort"
SLOTS = "orchestrator.dev/children"


def fixed_name(stem: str, *identity: object) -> str:
    """The same for the same identity, so that creating something twice is refused by the API server."""
    suffix = digest(repr(identity), 10)
    return f"{stem[: LONGEST_NAME - len(suffix) - 1].rstrip('.-')}-{suffix}"
