"""Jobs that are gone: as the watcher last saw them, or else as we created them."""

from typing import cast

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions.job import Backend, CachedJob, Job
from orchestrator.kube.objects.meta import pick, uid_of
from orchestrator.kube.objects.shapes import Named, Owned, Unstructured
from orchestrator.sdk import Store

_KEPT_AT_CREATION = ("name", "uid", "creationTimestamp", "ownerReferences", "labels", "annotations")


def note_created(backend: Backend, obj: Unstructured, store: Store) -> None:
    job = backend.trim(obj)
    # The stored form has no namespace or resourceVersion, which nothing reads of a Job that is gone.
    stored = cast(Owned, {**job, "metadata": pick(job["metadata"], *_KEPT_AT_CREATION)})
    store.tombstones.note(stored, created=True)


def of(flow: Named, store: Store, names: list[str] | None = None) -> dict[str, Job]:
    """For all of the flow's Jobs, or for these names. A Job that awaits its tombstone may still exist."""
    backends = {backend.kind.name: backend for backend in BACKENDS}
    wanted = None if names is None else [backend.object_name(name) for backend in BACKENDS for name in names]

    def noted(created: bool) -> list[CachedJob]:
        return list(store.tombstones.of(flow, wanted, created).values())

    deleted = [Job(backends[obj["kind"]], obj, gone=True) for obj in noted(created=False)]
    reported = {uid_of(job.obj) for job in deleted}
    unreported = [
        Job(backends[obj["kind"]], obj, gone=True, awaits_tombstone=True)
        for obj in noted(created=True)
        if uid_of(obj) not in reported
    ]
    return {job.name: job for job in sorted([*deleted, *unreported], key=lambda job: job.created)}
