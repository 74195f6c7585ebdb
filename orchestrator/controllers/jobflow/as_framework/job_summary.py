"""What a Framework must remember of the Job that it stands for. It is stored in an annotation."""

import re
from typing import Any, Literal

from orchestrator.api.model import Frozen
from orchestrator.controllers.jobflow.as_framework.job_spec import Action
from orchestrator.kube.objects.names import digest

ANNOTATION = "orchestrator.dev/job"


class TaskSummary(Frozen):
    name: str
    replicas: int
    minimum: int
    on_completed: Action | None = None


class ServiceOptions(Frozen):
    publish_not_ready_addresses: bool
    network_policy: bool


class JobSummary(Frozen):
    version: Literal[1] = 1
    name: str
    # By role.
    tasks: dict[str, TaskSummary]
    minimum: int
    min_success: int | None = None
    attempts: int
    ttl: int | None = None
    service: ServiceOptions | None = None
    # The specs of the claims to make, by name.
    claims: dict[str, dict[str, Any]] = {}


def alphanumeric_name(name: str) -> str:
    """Frameworks and roles may only have letters and digits. The digest keeps `a-bc` apart from `ab-c`."""
    return re.sub("[^a-z0-9]", "", name)[:48] + digest(name, 6)
