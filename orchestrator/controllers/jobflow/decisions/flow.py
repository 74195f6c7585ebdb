"""One version of a JobFlow, parsed."""

from dataclasses import dataclass

from orchestrator.api.caching import cached_property
from orchestrator.api.errors import InvalidInput
from orchestrator.api.jobflow.spec import RERUN, FlowSpec, Step
from orchestrator.api.jobflow.status import Entry, FlowStatus
from orchestrator.controllers.jobflow.kinds import job_name
from orchestrator.kube.objects.meta import annotations_of, name_of, namespace_of
from orchestrator.kube.objects.shapes import Unstructured


@dataclass(frozen=True)
class Flow:
    obj: Unstructured
    spec: FlowSpec
    status: FlowStatus
    retries: dict[str, int]
    # Why the spec is invalid. The flow is then treated as having no steps.
    fault: str | None = None
    # Why the retries annotation is invalid. A flow that has begun goes on without retries.
    retries_fault: str | None = None

    @classmethod
    def parse(cls, obj: Unstructured) -> "Flow":
        """Raises InvalidInput if the status is unreadable."""
        status = FlowStatus.parse(obj.get("status") or {})
        try:
            spec = FlowSpec.parse(obj.get("spec") or {})
            spec.check_labels(namespace_of(obj), name_of(obj))
        except InvalidInput as error:
            return cls(obj, FlowSpec(), status, {}, str(error))
        try:
            return cls(obj, spec, status, spec.retries(annotations_of(obj)))
        except InvalidInput as error:
            if status.job_status_list:
                return cls(obj, spec, status, spec.retries({}), retries_fault=str(error))
            return cls(obj, FlowSpec(), status, {}, str(error))

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.status.job_status_list}

    @cached_property
    def steps(self) -> dict[str, Step]:
        """By the name of their Job."""
        return {self.job_of(step.name): step for step in self.spec.flows}

    @property
    def is_asked_to_rerun(self) -> bool:
        return RERUN in annotations_of(self.obj)

    def job_of(self, step: str) -> str:
        return job_name(name_of(self.obj), step)
