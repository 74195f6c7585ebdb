"""Chaos Mesh's kinds, labels and annotations, and ours."""

import hashlib

from orchestrator.api.model import LONGEST_NAME
from orchestrator.api.workflow import CHAOS_KINDS
from orchestrator.kube.objects.kinds import POD, Kind

GROUP = "chaos-mesh.org"
_VERSION = f"{GROUP}/v1alpha1"
WORKFLOW = Kind(_VERSION, "Workflow", "workflows", optional=True)
WORKFLOW_NODE = Kind(_VERSION, "WorkflowNode", "workflownodes", optional=True)
# What a node of each of these types makes.
MADE = {
    **{name: Kind(_VERSION, name, name.lower(), optional=True) for name in CHAOS_KINDS},
    "Schedule": Kind(_VERSION, "Schedule", "schedules", optional=True),
    "StatusCheck": Kind(_VERSION, "StatusCheck", "statuschecks", optional=True),
    "Task": POD,
}

WORKFLOW_LABEL = f"{GROUP}/workflow"
PARENT_LABEL = f"{GROUP}/controlled-by"
ABORT = f"workflow.{GROUP}/abort"
SLOTS = "orchestrator.dev/children"


def fixed_name(stem: str, *identity: object) -> str:
    """The same for the same identity, so that creating something twice is refused by the API server."""
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:10]
    return f"{stem[: LONGEST_NAME - len(digest) - 1].rstrip('.-')}-{digest}"
