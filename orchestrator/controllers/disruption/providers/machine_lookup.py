"""Finds a machine by what a person calls it, and again by UID, whichever provider it is from."""

from collections.abc import Callable
from functools import partial

from orchestrator.api.disruption.command import is_object_name
from orchestrator.api.disruption.status import NodeResult, Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.budgets import Tally
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import (
    BY_COUNTED,
    BY_GOING,
    BY_PROVIDER_ID,
    BY_SERVING,
    with_provider_id,
)
from orchestrator.controllers.disruption.nodes.machines import CachedNode, Instance, Machine, NodeShape, select
from orchestrator.controllers.disruption.providers import instances, registry
from orchestrator.controllers.disruption.providers.launch_tries import CAPACITY_TYPE
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster


def resolve(cluster: Cluster, reference: str) -> Machine:
    """By live reads. Raises TerminalError unless the name or provider ID means exactly one machine."""
    node, instance = None, None
    if is_object_name(reference):
        node = cluster.live(NODE, reference)
        instance = instances.named(cluster, reference, node)
    if node and instance and provider_id_of(node) != instance.provider_id:
        message = f"{reference} names a Node and an unrelated {instance.kind.name}; use the provider ID"
        raise TerminalError(Reason.AMBIGUOUS_NODE, message)
    if provider_id := Machine(node, instance).provider_id if node or instance else reference:
        node = node or with_provider_id(cluster, NODES, provider_id)
        instance = instance or instances.by_provider_id(cluster, provider_id, node)
    if node and instance and instance.node_name not in (None, name_of(node)):
        message = f"{name_of(node)} has the provider ID of another Node, {instance.node_name}"
        raise TerminalError(Reason.AMBIGUOUS_NODE, message)
    if not node and not instance:
        raise TerminalError(Reason.UNKNOWN_NODE, f"unknown node {reference}: no Node, NodeClaim or provider ID matches")
    return Machine(node, instance)


def read_live(cluster: Cluster, result: NodeResult) -> Machine:
    """The very objects that the command knows. A namesake with another UID counts as absent."""
    instance = instances.read(cluster, result.node_claim, live=True)
    return _joined(result, instance, partial(cluster.live, NODE))


def read_cached(cluster: Cluster, result: NodeResult) -> Machine[CachedNode]:
    """Like `read_live`, but perhaps slightly old."""
    instance = instances.read(cluster, result.node_claim, live=False)
    return _joined(result, instance, partial(cluster.get, NODES))


def _joined(
    result: NodeResult, instance: Instance | None, read_node: Callable[[str], NodeShape | None]
) -> Machine[NodeShape]:
    if instance and result.node_claim_uid not in (None, uid_of(instance.obj)):
        instance = None
    if result.node or not instance:
        node = read_node(result.node) if result.node else None
        return Machine(node if node and result.node_uid in (None, uid_of(node)) else None, instance)
    node = read_node(instance.node_name) if instance.node_name else None
    return Machine(node if node and provider_id_of(node) == instance.provider_id else None, instance)


def rejoined(cluster: Cluster, result: NodeResult) -> Node | None:
    """For a provider's machine whose Node has gone: the Node that its kubelet has registered since."""
    is_provided = result.node_claim or registry.provider_of(result).is_external
    if not result.machine_id and not (is_provided and result.node_uid and result.provider_id):
        return None
    if result.provider_id:
        return next(iter(cluster.find_live(NODE, BY_PROVIDER_ID, result.provider_id)), None)
    return cluster.live(NODE, result.node) if result.node else None


def members(cluster: Cluster, pool: str) -> list[Machine[CachedNode]]:
    """By live reads."""
    nodes = select(cluster, NODE, f"{registry.POOLED.pool_label}={pool}")
    by_provider_id = {provider_id_of(node): node for node in nodes if provider_id_of(node)}
    found = instances.of_pool(cluster, pool, live=True)
    return [Machine(by_provider_id.get(each.provider_id), each) for each in found]


def cached_tally(cluster: Cluster, pool: str) -> Tally | None:
    """Of the pool's members, without reading them. None if there is no cache to go by."""
    cached, prefix = instances.WATCH.cached, f"{pool}/"
    counted, going = cluster.index(cached, BY_COUNTED, prefix), cluster.index(cached, BY_GOING, prefix)
    serving = cluster.index(NODES, BY_SERVING, prefix)
    if not counted or going is None or serving is None:
        return None
    return Tally(len(counted), {*going.values(), *(counted[each] for each in counted.keys() - serving.keys())})


def identify(machine: Machine[CachedNode], result: NodeResult) -> NodeResult:
    """Fills in the names, UIDs, pool and capacity type that are known by now."""
    labels = machine.cached_labels
    result.node_pool = result.node_pool or registry.pool_in(labels)
    result.capacity_type = result.capacity_type or labels.get(CAPACITY_TYPE)
    return machine.identify(result)
