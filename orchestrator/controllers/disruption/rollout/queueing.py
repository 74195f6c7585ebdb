"""The marks on a rollout's queued nodes.

The guard keeps autoscalers from taking a node past the rollout's gates or a freeze. The taint is only advice to the
scheduler, so a node that refuses it is worked on all the same.
"""

from collections.abc import Callable, Sequence
from functools import partial

from orchestrator.api.disruption.rollout import RolloutNode, RolloutStatus, Stage
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_ROLLOUT
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.slices import PassLimitReached, for_each
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.shapes import Patch
from orchestrator.sdk import Cluster


def remove(cluster: Cluster, rollout: str, nodes: Sequence[CachedNode]) -> None:
    for_each(cluster, nodes, lambda node: cluster.edit(NODE, node, partial(_surplus, rollout, None, False)))


def keep(cluster: Cluster, rollout: str, status: RolloutStatus, is_resting: bool, is_labelled: bool) -> str | None:
    """Returns why a node is left unguarded, if one is. Also notices the queued nodes that something else has retired.

    Between windows the taint is taken off, since all day it would crowd new pods onto the nodes that are done.
    """
    marked = {uid_of(node): node for node in cluster.find(NODES, BY_ROLLOUT, rollout)}
    entries = {node.uid: node for node in status.nodes}
    unguarded: list[str] = []
    untainted: list[str] = []

    def trim(node: CachedNode) -> None:
        # What a node refuses to give up is tried again when the rollout ends.
        _refusal(cluster, node, partial(_surplus, rollout, entries.get(uid_of(node)), is_resting))

    def mark(queued: RolloutNode) -> None:
        node = marked.get(queued.uid) or cluster.get(NODES, queued.name)
        if node is None or uid_of(node) != queued.uid:
            node = cluster.live(NODE, queued.name)
        if node is None or uid_of(node) != queued.uid:
            queued.stage, queued.message = Stage.DONE, "retired by something else"
            return
        if status.stopping or len(unguarded) >= limits.SERIAL_WRITES:
            return
        change = partial(_missing, rollout, queued, is_resting, is_labelled)
        refusal = _refusal(cluster, node, change)
        if refusal and not is_resting and not queued.is_untainted:
            queued.is_untainted = True
            if refusal := _refusal(cluster, node, change):
                queued.is_untainted = None
            else:
                untainted.append(queued.name)
        if refusal:
            unguarded.append(f"{queued.name} cannot be guarded from its autoscaler: {refusal}")
        if len(untainted) >= limits.SERIAL_WRITES:
            raise PassLimitReached

    for_each(cluster, marked.values(), trim)
    for_each(cluster, status.at(Stage.QUEUED), mark)
    return next(iter(unguarded), None)


def _missing(rollout: str, queued: RolloutNode, is_resting: bool, is_labelled: bool, node: CachedNode) -> Patch | None:
    guard = markers.guard_queued(node, rollout, is_plain=not queued.node_pool)
    if is_resting or queued.is_untainted:
        return guard
    label = markers.label_queued(node) if is_labelled else None
    return _joined(markers.avoid(node, rollout, markers.QUEUED_TAINT), label, guard)


def _surplus(rollout: str, entry: RolloutNode | None, is_resting: bool, node: CachedNode) -> Patch | None:
    """The guard lasts through a node's command, which may yet hand the node back."""
    stage = entry.stage if entry else Stage.SKIPPED
    taint = markers.dequeue(node, rollout) if is_resting or stage.is_final else None
    guard = None if stage in (Stage.QUEUED, Stage.ACTIVE) else markers.unguard_queued(node, rollout)
    return _joined(taint, guard)


def _joined(*patches: Patch | None) -> Patch | None:
    """No two are of the same field of the spec or the metadata."""
    joined: Patch = {}
    for patch in filter(None, patches):
        for part, fields in patch.items():
            joined[part] = {**joined.get(part, {}), **fields}
    return joined or None


def _refusal(cluster: Cluster, node: CachedNode, change: Callable[[CachedNode], Patch | None]) -> KubeError | None:
    try:
        cluster.edit(NODE, node, change)
    except KubeError as error:
        if error.is_general or isinstance(error, Conflict):
            raise
        return error
    return None
