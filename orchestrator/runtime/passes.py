"""Joins a controller to the engine: each pass gets its own view of the cluster."""

import math
import time

from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.runner import Runner
from orchestrator.engine.work_queue import ReconcileContext, WorkQueue
from orchestrator.runtime.cache import Cache
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.contract import Controller
from orchestrator.runtime.installation import Installation

_OWNERSHIP_CHECK_SECONDS = 5


def runner_for(controller: Controller, installation: Installation) -> Runner:
    work_queue = WorkQueue(installation.redis, controller.queue)
    caches = {watch.kind: Cache(work_queue, watch) for watch in controller.watches}
    checked = -math.inf

    def reconcile(context: ReconcileContext) -> Outcome:
        nonlocal checked
        # A live watcher notices a takeover for everyone. Without one, each worker must look for itself.
        if not context.watched and time.monotonic() - checked > _OWNERSHIP_CHECK_SECONDS:
            installation.own(controller.name)
            checked = time.monotonic()
        return controller.reconcile(context, Cluster(installation.api, caches, context, controller.primary))

    return Runner(work_queue, reconcile, caches[controller.primary].primary_keys if controller.primary else ())
