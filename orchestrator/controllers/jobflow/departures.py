"""The last word of each deleted Job. One that finishes and is deleted between two passes must not run again."""

from typing import Any

import orjson
from redis import Redis

from orchestrator.controllers.jobflow.backends import BACKENDS
from orchestrator.controllers.jobflow.job import Backend, Job, trimmed
from orchestrator.controllers.jobflow.kinds import JOB_FLOW
from orchestrator.engine import store
from orchestrator.kube.objects import Object, controller_of, pick, uid_of

_KEPT_SECONDS = 86400


def note(backend: Backend, obj: Object, redis: Redis) -> None:
    owner = controller_of(obj)
    if owner and JOB_FLOW.is_kind_of(owner):
        last = trimmed(backend, obj)
        last["metadata"] |= pick(obj["metadata"], "creationTimestamp")
        pipeline = redis.pipeline()
        pipeline.hset(_key(owner["uid"]), last["report"]["name"], orjson.dumps({**last, "kind": backend.kind.name}))
        pipeline.expire(_key(owner["uid"]), _KEPT_SECONDS)
        pipeline.execute()


def of(flow: Object, redis: Redis) -> dict[str, Job]:
    backends = {backend.kind.name: backend for backend in BACKENDS}
    texts: Any = redis.hvals(_key(uid_of(flow)))
    jobs = (Job.of(backends[obj["kind"]], obj, gone=True) for obj in map(orjson.loads, texts))
    return {job.name: job for job in jobs}


def include_any(flow: Object, names: list[str], redis: Redis) -> bool:
    texts: Any = redis.hmget(_key(uid_of(flow)), names) if names else []
    return any(texts)


def _key(flow_uid: str) -> str:
    return store.key("jobflow", "departed", flow_uid)
