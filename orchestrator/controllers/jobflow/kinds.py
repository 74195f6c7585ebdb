"""Volcano's kinds and labels, and ours on a step's Job."""

from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import Unstructured

JOB_FLOW: Kind[Unstructured] = Kind("flow.volcano.sh/v1alpha1", "JobFlow", "jobflows", optional=True)
JOB_TEMPLATE: Kind[Unstructured] = Kind("flow.volcano.sh/v1alpha1", "JobTemplate", "jobtemplates", optional=True)
VOLCANO_JOB: Kind[Unstructured] = Kind("batch.volcano.sh/v1alpha1", "Job", "jobs", optional=True)

TEMPLATE_LABEL = "volcano.sh/createdByJobTemplate"
FLOW_LABEL = "volcano.sh/createdByJobFlow"
# On the Jobs that a step is run again with: 1, 2 and so on.
RUN = "orchestrator.dev/run"


def job_name(flow: str, step: str) -> str:
    return f"{flow}-{step}"
