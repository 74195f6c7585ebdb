"""Jobs that are gone: as the watcher last saw them, or else as we created them."""

from dataclasses import replace

from redis import Redis

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.decisions.job import Backend, Job, trimmed
from orchestrator.kube.objects.meta import pick, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import tombstones


def note_birth(backend: Backend, obj: Object, redis: Redis) -> None:
    first = trimmed(backend, obj)
    first["metadata"] |= pick(obj["metadata"], "name", "uid", "creationTimestamp", "ownerReferences")
    tombstones.note(first, redis, tombstones.BORN)


def of(flow: Object, redis: Redis, names: list[str] | None = None) -> dict[str, Job]:
    """Of all its Jobs, or of these. Some may well exist still."""
    backends = {backend.kind.name: backend for backend in BACKENDS}
    wanted = None if names is None else [backend.object_name(name) for backend in BACKENDS for name in names]

    def noted(register: str) -> list[Job]:
        found = tombstones.of(flow, redis, wanted, register).values()
        return [Job.of(backends[obj["kind"]], obj, gone=True) for obj in found]

    departed = noted(tombstones.DEPARTED)
    heard = {uid_of(job.obj) for job in departed}
    unheard = [replace(job, unheard=True) for job in noted(tombstones.BORN) if uid_of(job.obj) not in heard]
    return {job.name: job for job in sorted([*departed, *unheard], key=lambda job: job.created)}
