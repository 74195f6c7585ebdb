"""Deleted Jobs, as the watcher last saw them."""

from redis import Redis

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.job import Backend, Job, trimmed
from orchestrator.kube import departures
from orchestrator.kube.objects import Object, pick


def note(backend: Backend, obj: Object, redis: Redis) -> None:
    last = {**trimmed(backend, obj), "kind": backend.kind.name}
    last["metadata"] |= pick(obj["metadata"], "name", "creationTimestamp", "ownerReferences")
    departures.note(last, redis)


def of(flow: Object, redis: Redis, names: list[str] | None = None) -> dict[str, Job]:
    """Of all its Jobs, or of these."""
    backends = {backend.kind.name: backend for backend in BACKENDS}
    wanted = None if names is None else [backend.object_name(name) for backend in BACKENDS for name in names]
    jobs = [Job.of(backends[obj["kind"]], obj, gone=True) for obj in departures.of(flow, redis, wanted).values()]
    return {job.name: job for job in sorted(jobs, key=lambda job: job.created)}
