"""Checks many nodes of a rollout at once, on one snapshot of the cluster."""

import threading
from collections.abc import Generator, Sequence
from datetime import timedelta

from orchestrator.api.disruption.rollout import RolloutTemplate
from orchestrator.api.disruption.status import Requester, Status
from orchestrator.controllers.disruption.checks.preflight import Preflight
from orchestrator.controllers.disruption.nodes.lookups import Shared
from orchestrator.controllers.disruption.providers import instances
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD
from orchestrator.sdk import Context

# A cluster that is too large for a snapshot, or a provider that must be asked about each machine, can take longer.
PATIENCE = timedelta(seconds=25)
_FEW = 25
# A snapshot can take a third of a worker's memory.
_ONE_AT_A_TIME = threading.Lock()


def preflights(
    context: Context, template: RolloutTemplate, rollout: str, nodes: Sequence[str], is_whole: bool
) -> Generator[Preflight, None, None]:
    """For each node in turn, until the time is up. Unless `is_whole`, it only finds the node and its pods.

    Close it, since it holds a lock.
    """
    with _ONE_AT_A_TIME:
        given_up_at, shared = context.now() + PATIENCE, Shared(set(nodes))
        cluster = context.cluster.snapshot([POD, NODE, DEPLOYMENT, instances.WATCH.kind] if len(nodes) > _FEW else [])
        model = Status.submitted("unnamed", template.command_for(rollout, "any"), context.now(), Requester(None, ""))
        make = Preflight.for_admission if is_whole else Preflight.for_survey
        for node in nodes:
            if context.now() > given_up_at:
                return
            yield make(context, cluster, model.model_copy(update={"candidates": [node]}), shared)
