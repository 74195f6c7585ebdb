"""One version of a JobFlow, parsed."""

from dataclasses import dataclass
from functools import cached_property

from orchestrator.api.errors import InvalidInput
from orchestrator.api.jobflow.spec import RERUN, FlowSpec, Step
from orchestrator.api.jobflow.status import Entry, FlowStatus
from orchestrator.controllers.jobflow.kinds import job_name
from orchestrator.kube.objects.meta import annotations_of, name_of, namespace_of
from orchestrator.kube.objects.shapes import Object


@dataclass(frozen=True)
class Flow:
    obj: Object
    spec: FlowSpec
    status: FlowStatus
    retries: dict[str, int]
    # Why the spec is invalid. It then stands as one without steps.
    fault: str | None = None
    # What is wrong with the annotation of retries, which a flow that has begun does without.
    slip: str | None = None

    @classmethod
    def parse(cls, obj: Object) -> "Flow":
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
                return cls(obj, spec, status, spec.retries({}), slip=str(error))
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
