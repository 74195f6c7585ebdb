"""Joins a controller to the engine: each pass gets its own view of the cluster."""

import math
import time

from orchestrator.engine.ledger import Ledger, Turn
from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.runner import Runner
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.controller import Controller
from orchestrator.kube.installation import Installation
from orchestrator.kube.mirror import Mirror

_OWNERSHIP_CHECK_SECONDS = 5


def runner_for(controller: Controller, installation: Installation) -> Runner:
    ledger = Ledger(installation.redis, controller.queue)
    mirrors = {watch.kind: Mirror(ledger, watch) for watch in controller.watches}
    checked = -math.inf

    def reconcile(turn: Turn) -> Outcome:
        nonlocal checked
        # A live watcher notices a takeover for everyone. Without one, each worker must look for itself.
        if not turn.watched and time.monotonic() - checked > _OWNERSHIP_CHECK_SECONDS:
            installation.own(controller.name)
            checked = time.monotonic()
        return controller.reconcile(turn, Cluster(installation.api, mirrors, turn, controller.subject))

    return Runner(ledger, reconcile, mirrors[controller.subject].subject_keys if controller.subject else ())
