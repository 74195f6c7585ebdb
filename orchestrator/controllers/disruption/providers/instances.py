"""Reads the objects that providers have in the cluster for their machines, such as NodeClaims."""

from dataclasses import replace

from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND, BY_DRIFT, BY_POOL, with_provider_id
from orchestrator.controllers.disruption.nodes.machines import Instance, select
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import Provider
from orchestrator.kube.client.errors import NotServed
from orchestrator.kube.objects.meta import labels_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.runtime.cluster import Cluster

_KINDS = [each.instances for each in registry.PROVIDERS if each.instances]


def read(cluster: Cluster, provider: Provider, name: str | None, live: bool) -> Instance | None:
    """The one that has the name, which may be a namesake."""
    if not (kind := provider.instances) or not name:
        return None
    obj = cluster.live(kind.cached.kind, name) if live else cluster.get(kind.cached, name)
    return kind.wrap(obj) if obj else None


def named(cluster: Cluster, name: str, node: Node | None) -> Instance | None:
    """Any provider's, by a live read. `node` is the Node of that name."""
    for provider in registry.PROVIDERS:
        try:
            if found := read(cluster, provider, name, live=True):
                return found
        except NotServed:
            # A cluster without that provider is fine. Taking one of its nodes for a plain one would skip its budget.
            if node and provider.pool_label in labels_of(node):
                raise
    return None


def by_provider_id(cluster: Cluster, provider_id: str, node: Node | None) -> Instance | None:
    """By a live read. `node` is the Node with that provider ID."""
    for kind in _KINDS:
        if obj := with_provider_id(cluster, kind.cached, provider_id):
            return kind.wrap(obj)
    # That listing takes a 404 for none, which would make a pool's node a plain one.
    labels = labels_of(node) if node else {}
    pools = (
        (each, labels[each.pool_label]) for each in registry.PROVIDERS if each.pool_label and each.pool_label in labels
    )
    fellows = (each for provider, pool in pools for each in of_pool(cluster, provider, pool, live=True))
    return next((each for each in fellows if each.provider_id == provider_id), None)


def of_pool(cluster: Cluster, provider: Provider, pool: str, live: bool) -> list[Instance]:
    if not (kind := provider.instances):
        return []
    if live:
        # Where there is a pool the kind is served, so a 404 must not pass for a pool that uses none of its budget.
        served = replace(kind.cached.kind, optional=False)
        return list(map(kind.wrap, select(cluster, served, f"{provider.pool_label}={pool}")))
    return list(map(kind.wrap, cluster.find(kind.cached, BY_POOL, pool)))


def drifted(cluster: Cluster, live: bool) -> list[Instance]:
    if live:
        return [kind.wrap(obj) for kind in _KINDS for obj in cluster.find_live(kind.cached.kind, BY_DRIFT, "true")]
    return [kind.wrap(obj) for kind in _KINDS for obj in cluster.find_cached(kind.cached, BY_DRIFT, "true")]


def marked_by(cluster: Cluster, command_id: str) -> list[Instance]:
    return [kind.wrap(obj) for kind in _KINDS for obj in cluster.find(kind.cached, BY_COMMAND, command_id)]
