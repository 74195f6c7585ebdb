"""Jobs that are gone: as the watcher last saw them, or else as we created them."""

from dataclasses import replace

from redis import Redis

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.job import Backend, Job, trimmed
from orchestrator.kube import departures
from orchestrator.kube.objects import Object, pick, uid_of


def note_birth(backend: Backend, obj: Object, redis: Redis) -> None:
    first = trimmed(backend, obj)
    first["metadata"] |= pick(obj["metadata"], "name", "uid", "creationTimestamp", "ownerReferences")
    departures.note(first, redis, departures.BORN)


def of(flow: Object, redis: Redis, names: list[str] | None = None) -> dict[str, Job]:
    """Of all its Jobs, or of these. Some may well exist still."""
    backends = {backend.kind.name: backend for backend in BACKENDS}
    wanted = None if names is None else [backend.object_name(name) for backend in BACKENDS for name in names]

    def noted(register: str) -> list[Job]:
        found = departures.of(flow, redis, wanted, register).values()
        return [Job.of(backends[obj["kind"]], obj, gone=True) for obj in found]

    departed = noted(departures.DEPARTED)
    heard = {uid_of(job.obj) for job in departed}
    unheard = [replace(job, unheard=True) for job in noted(departures.BORN) if uid_of(job.obj) not in heard]
    return {job.name: job for job in sorted([*departed, *unheard], key=lambda job: job.created)}
