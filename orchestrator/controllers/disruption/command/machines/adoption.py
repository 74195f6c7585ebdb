"""Takes for replacements the new nodes that others have made."""

from collections.abc import Iterator

from orchestrator.api.disruption.status import NodeResult, NodeState, Status
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.nodes import readiness
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine, select
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.providers import instances
from orchestrator.controllers.disruption.providers.launch_tries import (
    candidate_of,
    choice_of,
    pool_for,
    unmet_requirement,
)
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import cached_labels, created_at, is_deleting, name_of, pick
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.pods import fits, parse_resources
from orchestrator.sdk import Cluster


def adopt_new_nodes(run: Run) -> None:
    """For `waitForNewNodes`."""
    status, wanted = run.status, run.status.wait_for_new_nodes
    vacant = [each for each in status.with_role("replacement") if not (each.node or each.node_claim or each.replaces)]
    if not wanted or not vacant or not run.record:
        return
    for node in select(run.cluster, NODE, wanted.selector):
        found = identify(Machine(node), NodeResult(role="replacement", name=name_of(node)))
        usable = readiness.assess(found, Machine(node), in_grace=False)[0] is NodeState.READY
        if vacant and usable and created_at(node) >= created_at(run.record) and _take(run, found):
            status.nodes[status.nodes.index(vacant.pop(0))] = found


def adopt_substitutes(run: Run) -> None:
    """Once a candidate is deleted, its provider may launch for its pods too, and get the only machine there is."""
    status = run.status
    for ours in status.with_role("replacement"):
        if not ours.replaces or (ours.launched_at and ours.state != NodeState.LOST):
            continue
        for theirs in _substitutes(run.cluster, status, ours):
            if _take(run, identify(read_live(run.cluster, theirs), theirs)):
                ours.state, ours.message, ours.shape = NodeState.SUPERSEDED, f"gave way to {theirs.name}", None
                status.nodes.append(theirs)
                break


def adopt_hosts(run: Run, lookups: Lookups) -> list[NodeResult]:
    """Takes for replacements the nodes that an autoscaler has added for the command's placeholders."""
    adopted, held = [], placeholders.listed(run.cluster, run.id)
    hosts = {pod["spec"]["nodeName"] for pod in held if "nodeName" in pod["spec"]}
    for node in filter(None, (lookups.get(NODE, name) for name in sorted(hosts))):
        found = identify(Machine(node), NodeResult(role="replacement", name=name_of(node)))
        if run.record and created_at(node) >= created_at(run.record) and _take(run, found):
            adopted.append(found)
    run.status.nodes += adopted
    return adopted


def _take(run: Run, found: NodeResult) -> bool:
    """Locks a new node, unless it is not new or makes up for another candidate already."""
    known = {*(run.status.not_new or []), *(each.node_uid for each in run.status.nodes)}
    if not found.node_uid or found.node_uid in known or run.commands.is_counted(found):
        return False
    return run.commands.lock(run.context, [found]) is None


def _substitutes(cluster: Cluster, status: Status, ours: NodeResult) -> Iterator[NodeResult]:
    """Machines that a provider has launched by itself since the commit, and that would do in place of ours."""
    pool = pool_for(status, candidate_of(status, ours))
    if not pool or not status.committed_at:
        return
    for each in instances.of_pool(cluster, pool, live=True):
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
