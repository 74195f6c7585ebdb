"""What the disruption controller caches, and which commands and rollouts a change wakes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from redis import Redis

from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND, BY_POOL, BY_PROVIDER_ID, commands_concerned
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Machine
from orchestrator.controllers.disruption.placement import cached_pods
from orchestrator.controllers.disruption.placement.placer import BY_CLOSED, is_closed
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.rollout import record as rollouts
from orchestrator.controllers.disruption.storage.record import RECORDS, CachedRecord
from orchestrator.kube.objects.meta import cached_labels, name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Named, OwnedMeta, Unstructured
from orchestrator.runtime.cache import Watch, each_to
from orchestrator.runtime.trimming import Cached, trimmed_metadata


def _node_keys(nodes: Sequence[CachedNode], redis: Redis) -> set[str]:
    queued = {rollouts.key_of(name) for node in nodes for name in rollouts.queued_by(node)}
    return queued | commands_concerned(map(Machine, nodes), redis)


def _record_keys(record: CachedRecord) -> list[str]:
    rollout = record["spec"].get("rollout")
    return [name_of(record), rollouts.key_of(rollout)] if rollout else [name_of(record)]


class _RolloutMeta(OwnedMeta, total=False):
    generation: int
    finalizers: list[str]


def _trim_rollout(rollout: Unstructured) -> Named:
    """Enough to tell that its spec has changed, and whether it is under way. A pass reads it live."""
    return {"metadata": trimmed_metadata(rollout, _RolloutMeta)}


_NODE_INDEXES: dict[str, Callable[[CachedNode], Iterable[str]]] = {
    BY_COMMAND: markers.commands_marking,
    BY_POOL: lambda node: filter(None, [registry.pool_in(cached_labels(node))]),
    BY_PROVIDER_ID: lambda node: filter(None, [provider_id_of(node)]),
    BY_CLOSED: lambda node: ["true"] * is_closed(node),
    rollouts.BY_ROLLOUT: rollouts.queued_by,
}

WATCHES: tuple[Watch[Any, Any], ...] = (
    Watch(NODES, _node_keys, _NODE_INDEXES),
    cached_pods.WATCH,
    *(watch for provider in registry.PROVIDERS for watch in provider.watches),
    Watch(RECORDS, each_to(_record_keys)),
    Watch(Cached(rollouts.NODE_ROLLOUT, _trim_rollout), each_to(lambda each: [rollouts.key_of(name_of(each))])),
)
