"""Volcano's rules for a pass that fails: one budget of retries for the whole queue, and a limit for each key."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import structlog
from redis import RedisError

from orchestrator.api.errors import OrchestratorError
from orchestrator.controllers.jobflow import events
from orchestrator.controllers.jobflow.launch import RESYNC
from orchestrator.kube.objects.shapes import Named, Unstructured
from orchestrator.kube.objects.trimming import Cached
from orchestrator.sdk import Context, Done, Fenced, Outcome, Retry, Store, Wait
from orchestrator.settings import Settings

_MILLISECONDS_PER_RETRY = 100
_BURST = 100

Seen = TypeVar("Seen", bound=Named)

log = structlog.get_logger()


@cache
def limit() -> int:
    return Settings.load().max_requeue_num


def with_retry_limits(
    context: Context,
    cached: Cached[Unstructured, Seen],
    name: str,
    reconcile: Callable[[Seen, Context], Outcome],
) -> Outcome:
    namespace, _, name = name.partition("/")
    cluster, obj = context.cluster, None
    try:
        obj = cluster.get(cached, name, namespace)
        return reconcile(obj, context) if obj else Done()
    except (Fenced, RedisError):
        raise
    except Exception as error:
        if not 0 <= limit() <= context.failures:
            bucket = context.store.script(__package__, "requeue.lua")
            wait = bucket([Store.key("jobflow", "retry-budget")], [_MILLISECONDS_PER_RETRY, _BURST])
            return Retry(error, not_within=wait / 1000)
        message = f"gave up after {context.failures + 1} attempts, until the next change or resync: {error}"
        log.warning("dropped a key", error=str(error), exc_info=None if isinstance(error, OrchestratorError) else error)
        cluster.count(events.DROPPED.count())
        if obj := obj or cluster.last_cached(cached, name, namespace):
            cluster.announce(cached.kind, obj, f"Sync{cached.kind.name}", message, warning=True)
        return Wait(context.now() + RESYNC)
