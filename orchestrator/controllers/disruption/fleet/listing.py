"""Puts together what Redis knows of each node. The API server is never asked."""

from collections.abc import Callable, Iterator
from typing import cast

from redis import Redis

from orchestrator.api.disruption.filters import NodeCategory, NodeFilter
from orchestrator.api.disruption.fleet import FleetNode
from orchestrator.api.errors import Unavailable
from orchestrator.api.scheduling import parse_selector
from orchestrator.controllers.disruption.checks import control_plane, unmanaged
from orchestrator.controllers.disruption.fleet.verdicts import REPLACE, Subject, Verdicts
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import has_disrupted_taint
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_DRIFT, BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers import instances, registry
from orchestrator.controllers.disruption.rollout.audit import versions_of
from orchestrator.controllers.disruption.storage.store import Place, node_locks, store_in
from orchestrator.kube.objects.meta import (
    cached_labels,
    condition,
    created_at,
    is_deleting,
    name_of,
    uid_of,
)
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE, is_cordoned, provider_id_of
from orchestrator.kube.objects.selectors import matches
from orchestrator.kube.objects.shapes import LabelSelector

# How managed clusters name a node's group.
_GROUP_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
)
# Most conditions name a fault. Those that end like this name its absence.
_GOOD_WHEN_TRUE = ("Ready", "Healthy", "IsVoter")
_IS_IN: dict[NodeCategory, Callable[[FleetNode], object]] = {
    "drifted": lambda node: node.drifted,
    "unhealthy": lambda node: not node.is_healthy,
    "blocked": lambda node: node.blockers,
    "held": lambda node: node.command or node.rollout,
}


class Fleet:
    def __init__(self, redis: Redis) -> None:
        self._store = store_in(redis)
        self._nodes = self._store.cache(NODES).view(lambda node: (_summary(node), Subject.of(node)))
        self._verdicts = Verdicts(self._store)

    def nodes(self) -> list[FleetNode]:
        """Oldest first. Raises Unavailable if Redis knows nothing of them yet."""
        known = self._nodes.current()
        if not known and not all(self._store.sync_state()):
            raise Unavailable("the nodes are not known until a watcher has synced")
        locks, drifted = node_locks(self._store.redis), set(self._drifted())
        verdicts = self._verdicts.on({name: subject for name, (_, subject) in known.items()}, self._store.now())
        nodes = [
            node.but(
                command=locks.get(name, node.command),
                drifted=provider_id_of(subject.node) in drifted,
                blockers=[*node.blockers, *verdicts[name]],
            )
            if name in locks or provider_id_of(subject.node) in drifted or verdicts[name]
            else node
            for name, (node, subject) in known.items()
        ]
        return sorted(nodes, key=place_of)

    def narrowed(self, nodes: list[FleetNode], wanted: NodeFilter) -> list[FleetNode]:
        selector = cast(LabelSelector, parse_selector(wanted.selector).document()) if wanted.selector else None
        born_by = self._store.now() - wanted.older_than if wanted.older_than else None
        words = wanted.q.lower().split()
        return [
            node
            for node in nodes
            if wanted.pool in (None, node.pool)
            and wanted.zone in (None, node.zone)
            and wanted.provider in (None, node.provider)
            and (not born_by or node.created_at <= born_by)
            and (not wanted.only or _IS_IN[wanted.only](node))
            and (not selector or matches(selector, node.labels))
            and (not words or all(word in _text_of(node) for word in words))
        ]

    def page(self, wanted: NodeFilter, limit: int, after: Place | None) -> tuple[list[FleetNode], Place | None]:
        """And where the next begins, if there is one."""
        left = [each for each in self.narrowed(self.nodes(), wanted) if after is None or place_of(each) > after]
        return left[:limit], place_of(left[limit - 1]) if len(left) > limit else None

    def _drifted(self) -> Iterator[str]:
        """As provider IDs."""
        cache = self._store.cache(instances.WATCH.cached)
        for instance in cache.stored(cache.names(BY_DRIFT, "true")):
            yield from instances.WATCH.index_values(BY_PROVIDER_ID, instance)


def place_of(node: FleetNode) -> Place:
    return node.created_at.timestamp(), node.name


def _text_of(node: FleetNode) -> str:
    return f"{node.name} {node.pool or ''} {node.instance_type or ''} {node.versions} {node.condition}".lower()


def _summary(node: CachedNode) -> FleetNode:
    """As far as the Node itself tells."""
    labels, provider = cached_labels(node), unmanaged.likely_source(node)
    ready, drained = condition(node, "Ready").get("status"), markers.marker_of(node, markers.DRAINED)
    conditions = (each for each in node["status"].get("conditions") or [] if each["type"] != "Ready")
    return FleetNode(
        name=name_of(node),
        uid=uid_of(node),
        pool=registry.pool_in(labels) or next((labels[key] for key in _GROUP_LABELS if key in labels), None),
        zone=labels.get(ZONE),
        provider=provider,
        instance_type=labels.get(INSTANCE_TYPE),
        created_at=created_at(node),
        versions=versions_of(node),
        health="Ready" if ready == "True" else "Unreachable" if ready == "Unknown" else "NotReady",
        problems=[
            each["type"] for each in conditions if each["status"] == str(not each["type"].endswith(_GOOD_WHEN_TRUE))
        ],
        cordoned=is_cordoned(node),
        command=drained.command if drained and is_cordoned(node) else None,
        rollout=next(iter(markers.queued_by(node)), None),
        blockers=list(_ineligible(node)),
        labels=labels,
    )


def _ineligible(node: CachedNode) -> Iterator[str]:
    """What the Node suggests of its machine."""
    if is_deleting(node) or has_disrupted_taint(node):
        yield "it is being removed already"
    if control_plane.is_control_plane(node):
        yield from (each.message for each in control_plane.refusal(name_of(node), REPLACE))
    elif unmanaged.is_unmanaged(node):
        yield unmanaged.refusal(node)
