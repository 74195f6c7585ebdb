"""A step's job, as the flow sees it, and the interface of what runs one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import datetime
from typing import TypedDict

from orchestrator.api.caching import cached_property
from orchestrator.controllers.jobflow.kinds import RUN, TEMPLATE_LABEL
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import cached_annotations, created_at
from orchestrator.kube.objects.shapes import JsonObject, LabelledMeta, Named, OwnedMeta, Unstructured
from orchestrator.kube.objects.trimming import Cached, trimmed_metadata
from orchestrator.sdk import Cluster


class Report(TypedDict):
    """A job's state in the terms of a Volcano Job's status. It is stored in Redis under these keys."""

    name: str
    phase: str
    retryCount: int
    runningDuration: str | None
    taskStatusCount: JsonObject | None
    # Its back end's `tend` must run.
    needsTending: bool
    # Something else will delete it, perhaps the moment that it ends.
    selfDestructs: bool
    # So many seconds after it has ended, it is for us to delete.
    ttl: int | None
    # Why it failed, if it did.
    cause: str


class CachedJobMeta(OwnedMeta, LabelledMeta):
    """Of the labels only the template's is kept, and of the annotations only the run's."""


class CachedJob(TypedDict):
    """A Volcano Job or a Framework, as the cache and the tombstones hold it."""

    kind: str
    metadata: CachedJobMeta
    report: Report


class Backend(ABC):
    kind: Kind[Unstructured]

    @cached_property
    def cached(self) -> Cached[Unstructured, CachedJob]:
        return Cached(self.kind, self.trim)

    def trim(self, obj: Unstructured) -> CachedJob:
        metadata = trimmed_metadata(obj, CachedJobMeta, labels=[TEMPLATE_LABEL], annotations=[RUN])
        return {"kind": self.kind.name, "metadata": metadata, "report": self.report(obj)}

    @abstractmethod
    def object_name(self, job_name: str) -> str: ...

    @abstractmethod
    def build(self, job_name: str, metadata: JsonObject, spec: JsonObject) -> JsonObject:
        """The object that runs this Volcano Job spec. Raises InvalidInput, naming a field that it cannot honour."""

    @abstractmethod
    def report(self, obj: Unstructured) -> Report: ...

    @abstractmethod
    def tend(self, cluster: Cluster, obj: Named) -> None:
        """Does what Volcano's own controller would do for the job, such as creating its Service or stopping it."""


@dataclass(frozen=True)
class Job:
    backend: Backend
    obj: CachedJob
    # It has been deleted, and this is how it was last seen.
    gone: bool = False
    # The watcher has not reported its deletion, so this is only how it was created.
    awaits_tombstone: bool = False

    @property
    def report(self) -> Report:
        return self.obj["report"]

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
        text = cached_annotations(self.obj).get(RUN, "")
        return int(text) if text.isdecimal() and len(text) < 9 else 0
