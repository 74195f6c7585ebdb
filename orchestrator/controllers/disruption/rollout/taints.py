"""Keeps the advisory taint on a rollout's queued nodes. A node that refuses it is worked on all the same."""

from collections.abc import Sequence
from functools import partial

from orchestrator.api.disruption.rollout import RolloutNode, RolloutStatus, Stage
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.rollout.record import BY_ROLLOUT, dequeue, enqueue
from orchestrator.controllers.disruption.scope import PassLimitReached, for_each
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import uid_of
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import Cluster


def remove(cluster: Cluster, rollout: str, nodes: Sequence[CachedNode]) -> None:
    for_each(cluster, nodes, lambda node: cluster.edit(NODE, node, partial(dequeue, rollout=rollout)))


def try_to_remove(cluster: Cluster, rollout: str, nodes: Sequence[CachedNode]) -> None:
    try:
        remove(cluster, rollout, nodes)
    except KubeError as error:
        if error.is_general:
            raise


def keep(cluster: Cluster, rollout: str, status: RolloutStatus, is_resting: bool) -> None:
    """Also notices the queued nodes that something else has retired.

    Between windows the taint is taken off, since all day it would crowd new pods onto the nodes that are done.
    """
    tainted = {uid_of(node): node for node in cluster.find(NODES, BY_ROLLOUT, rollout)}
    wanted = set() if is_resting else {node.uid for node in status.nodes if not node.stage.is_final}
    try_to_remove(cluster, rollout, [node for uid, node in tainted.items() if uid not in wanted])
    missing, refusals = wanted - tainted.keys(), 0

    def taint(queued: RolloutNode) -> None:
        nonlocal refusals
        node = cluster.get(NODES, queued.name)
        if node is None or uid_of(node) != queued.uid:
            node = cluster.live(NODE, queued.name)
        if node is None or uid_of(node) != queued.uid:
            queued.stage, queued.message = Stage.DONE, "retired by something else"
        elif not status.stopping and not queued.is_untainted:
            try:
                cluster.edit(NODE, node, partial(enqueue, rollout=rollout))
            except KubeError as error:
                if error.is_general or isinstance(error, Conflict):
                    raise
                queued.is_untainted, refusals = True, refusals + 1
                if refusals >= limits.SERIAL_WRITES:
                    raise PassLimitReached from None

    for_each(cluster, [node for node in status.at(Stage.QUEUED) if node.uid in missing], taint)
