"""Machines that a provider has launched by itself since the commit, and that would do in place of ours."""

from collections.abc import Iterator

from orchestrator.api.disruption.status import NodeResult, Status
from orchestrator.controllers.disruption.nodes.machines import Instance
from orchestrator.controllers.disruption.providers import instances, registry
from orchestrator.controllers.disruption.providers.launch_tries import (
    candidate_of,
    choice_of,
    pool_for,
    unmet_requirement,
)
from orchestrator.kube.objects.meta import cached_labels, created_at, is_deleting, name_of, pick
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.pods import fits, parse_resources
from orchestrator.runtime.cluster import Cluster


def substitutes(cluster: Cluster, status: Status, ours: NodeResult) -> Iterator[NodeResult]:
    pool = pool_for(status, candidate_of(status, ours))
    if not pool or not status.committed_at:
        return
    for each in instances.of_pool(cluster, registry.provider_of(ours), pool, live=True):
        is_new = created_at(each.obj) >= status.committed_at.replace(microsecond=0) and not is_deleting(each.obj)
        if is_new and each.is_initialized and _suits(status, ours, each):
            yield NodeResult(role="replacement", name=name_of(each.obj), node_claim=name_of(each.obj))


def _suits(status: Status, ours: NodeResult, theirs: Instance) -> bool:
    """One in another zone, or one that cannot hold the candidate's pods, was launched for other pods."""
    labels, first = cached_labels(theirs.obj), ours.choices[0] if ours.choices else choice_of(ours, ours.shape)
    if labels.get(ZONE) not in first.get(ZONE, [labels.get(ZONE)]) or unmet_requirement(status, labels):
        return False
    if labels.get(INSTANCE_TYPE) in (ours.instance_types or []):
        return True
    if not ours.shape or INSTANCE_TYPE in choice_of(ours, ours.shape):
        return False
    wanted = {**pick(ours.shape.requests, "cpu", "memory", "pods"), **(ours.shape.extended or {})}
    return fits(parse_resources(wanted), parse_resources(theirs.allocatable))
