"""A step's job, as the flow sees it, and the interface of what runs one."""

from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, TypedDict

from orchestrator.controllers.jobflow.kinds import RUN, TEMPLATE_LABEL
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, created_at, labels_of, pick
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import Cluster


class Report(TypedDict):
    """In the words of a Volcano Job's status."""

    name: str
    phase: str
    retryCount: int
    runningDuration: str | None
    taskStatusCount: Object | None
    # Its back end's `tend` must run.
    needsTending: bool
    # Something else will delete it, perhaps the moment that it ends.
    selfDestructs: bool
    # So many seconds after it has ended, it is for us to delete.
    ttl: int | None
    # Why it failed, if it did.
    cause: str


class Backend(Protocol):
    kind: Kind

    def object_name(self, job_name: str) -> str: ...

    def build(self, job_name: str, metadata: Object, spec: Object) -> Object:
        """The object that runs this Volcano Job spec. Raises InvalidInput, naming a field that it cannot honour."""

    def report(self, obj: Object) -> Report: ...

    def tend(self, cluster: Cluster, obj: Object) -> None: ...


@dataclass(frozen=True)
class Job:
    backend: Backend
    obj: Object
    report: Report
    # It has been deleted, and this is how it was last seen.
    gone: bool = False
    # It is gone, and this is only how it was created.
    unheard: bool = False

    @classmethod
    def of(cls, backend: Backend, obj: Object, gone: bool = False) -> "Job":
        """From a whole object or a cached one."""
        return cls(backend, obj, obj.get("report") or backend.report(obj), gone)

    @property
    def name(self) -> str:
        return self.report["name"]

    @property
    def phase(self) -> str:
        return self.report["phase"]

    @property
    def created(self) -> datetime:
        return created_at(self.obj)

    @property
    def run(self) -> int:
        text = annotations_of(self.obj).get(RUN, "")
        return int(text) if text.isdecimal() and len(text) < 9 else 0


def trimmed(backend: Backend, obj: Object) -> Object:
    metadata = {"labels": pick(labels_of(obj), TEMPLATE_LABEL), "annotations": pick(annotations_of(obj), RUN)}
    return {"kind": backend.kind.name, "metadata": metadata, "report": backend.report(obj)}
