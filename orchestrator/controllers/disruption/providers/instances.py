"""Reads the objects that a provider has in the cluster for its machines, which are Karpenter's NodeClaims."""

from dataclasses import replace

from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND, BY_DRIFT, BY_POOL, with_provider_id
from orchestrator.controllers.disruption.nodes.machines import Instance, select
from orchestrator.controllers.disruption.providers.registry import POOLED, pool_in
from orchestrator.kube.client.errors import NotServed
from orchestrator.kube.objects.meta import labels_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster

WATCH, _wrap = POOLED.instances
_CACHED, _KIND = WATCH.cached, WATCH.kind


def read(cluster: Cluster, name: str | None, live: bool) -> Instance | None:
    """The one that has the name, which may be a namesake."""
    if not name:
        return None
    obj = cluster.live(_KIND, name) if live else cluster.get(_CACHED, name)
    return _wrap(obj) if obj else None


def named(cluster: Cluster, name: str, node: Node | None) -> Instance | None:
    """By a live read. `node` is the Node of that name."""
    try:
        return read(cluster, name, live=True)
    except NotServed:
        # A cluster without that provider is fine. Taking one of its nodes for a plain one would skip its budget.
        if node and pool_in(labels_of(node)):
            raise
        return None


def by_provider_id(cluster: Cluster, provider_id: str, node: Node | None) -> Instance | None:
    """By a live read. `node` is the Node with that provider ID."""
    if obj := with_provider_id(cluster, _CACHED, provider_id):
        return _wrap(obj)
    # That listing takes a 404 for none, which would make a pool's node a plain one.
    fellows = of_pool(cluster, pool, live=True) if node and (pool := pool_in(labels_of(node))) else []
    return next((each for each in fellows if each.provider_id == provider_id), None)


def of_pool(cluster: Cluster, pool: str, live: bool) -> list[Instance]:
    if live:
        # Where there is a pool the kind is served, so a 404 must not pass for a pool that uses none of its budget.
        return list(map(_wrap, select(cluster, replace(_KIND, optional=False), f"{POOLED.pool_label}={pool}")))
    return list(map(_wrap, cluster.find(_CACHED, BY_POOL, pool)))


def drifted(cluster: Cluster, live: bool) -> list[Instance]:
    found = cluster.find_live(_KIND, BY_DRIFT, "true") if live else cluster.find_cached(_CACHED, BY_DRIFT, "true")
    return list(map(_wrap, found))


def marked_by(cluster: Cluster, command_id: str) -> list[Instance]:
    return list(map(_wrap, cluster.find(_CACHED, BY_COMMAND, command_id)))
