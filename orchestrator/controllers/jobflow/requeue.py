"""Volcano's rules for a pass that fails: one budget of retries for the whole queue, and a limit for each key."""

from collections.abc import Callable
from functools import cache

import structlog
from redis import RedisError

from orchestrator.api.errors import OrchestratorError
from orchestrator.controllers.jobflow import events
from orchestrator.controllers.jobflow.launch import RESYNC
from orchestrator.controllers.jobflow.watches import STEP
from orchestrator.engine import store
from orchestrator.engine.outcomes import Done, Next, Outcome, Retry
from orchestrator.engine.work_queue import Fenced, ReconcileContext
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.trimming import Cached
from orchestrator.runtime.cluster import Cluster, Seen
from orchestrator.settings import Settings

_MILLISECONDS_PER_RETRY = 100
_BURST = 100

log = structlog.get_logger()


@cache
def limit() -> int:
    return Settings.load().max_requeue_num


def with_retry_limits(
    context: ReconcileContext,
    cluster: Cluster,
    cached: Cached[Unstructured, Seen],
    name: str,
    reconcile: Callable[[ReconcileContext, Cluster, Seen], Outcome],
) -> Outcome:
    namespace, _, name = name.partition("/")
    obj = None
    try:
        obj = cluster.get(cached, name, namespace)
        return reconcile(context, cluster, obj) if obj else Done()
    except (Fenced, RedisError):
        raise
    except Exception as error:
        if not 0 <= limit() <= context.position.failures:
            bucket = store.script(context.work_queue.redis, __package__, "requeue.lua")
            wait = bucket([store.key("jobflow", "retry-budget")], [_MILLISECONDS_PER_RETRY, _BURST])
            return Retry(error, not_within=wait / 1000)
        message = f"gave up after {context.position.failures + 1} attempts, until the next change or resync: {error}"
        log.warning("dropped a key", error=str(error), exc_info=None if isinstance(error, OrchestratorError) else error)
        cluster.count(events.DROPPED.count())
        if obj := obj or cluster.last_cached(cached, name, namespace):
            cluster.announce(cached.kind, obj, f"Sync{cached.kind.name}", message, warning=True)
        return Next(STEP, context.now() + RESYNC)
