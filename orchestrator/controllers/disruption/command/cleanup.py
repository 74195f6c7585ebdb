"""For a finished or unknown id: sweep what still points to it, and in time forget it."""

from datetime import timedelta
from functools import partial

from orchestrator.api.disruption.command import is_command_id
from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.command import arrivals
from orchestrator.controllers.disruption.command.machines.removal import remove_if_empty
from orchestrator.controllers.disruption.command.machines.surplus import leftovers, workloads_on
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.config import settings
from orchestrator.controllers.disruption.eviction import requests
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.pods import jobs
from orchestrator.controllers.disruption.pods.cached_pods import PODS
from orchestrator.controllers.disruption.pods.workloads import release_of
from orchestrator.controllers.disruption.providers import instances
from orchestrator.controllers.disruption.providers.machine_lookup import read_live
from orchestrator.controllers.disruption.providers.registry import POOLED
from orchestrator.controllers.disruption.storage import record as records
from orchestrator.controllers.disruption.storage import topics
from orchestrator.controllers.disruption.storage.notifiers import is_end_awaited
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.store import RETENTION, CommandStore
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import name_of, namespace_of, uid_of
from orchestrator.kube.objects.shapes import Named
from orchestrator.sdk import Cluster, Context, Done, Outcome, Wait

_DRY_RUN_RETENTION = timedelta(minutes=1)
_CACHE_LAG = timedelta(seconds=30)


def cleanup(context: Context, run: Run | None) -> Outcome:
    topics.follow(context.store, context.key, ())
    if run:
        arrivals.let_go(run)
    _sweep(context.key, context.cluster, run)
    if run and (outcome := _retain(run)):
        return outcome
    CommandStore(context.store).forget(context)
    return Done()


def _retain(run: Run) -> Outcome | None:
    """Returns None once the record is gone too."""
    status, cluster = run.status, run.cluster
    for job in filter(None, (node.reboot_job for node in status.nodes)):
        jobs.remove(cluster, job)
    if run.record:
        if is_end_awaited(cluster, run.record, status.finished_at, run.now()):
            return Wait(run.context.after_backoff())
        run.record = cluster.edit(DISRUPTION, run.record, records.remove_finalizer)
        run.save()
    expires = (status.finished_at or status.submitted_at) + (_DRY_RUN_RETENTION if status.dry_run else RETENTION)
    # A pod that it released or created last may reach the cache only now, and not wake it.
    swept_by = (status.finished_at or status.submitted_at) + _CACHE_LAG
    if run.now() < expires:
        return Wait(swept_by if status.drain and run.now() < swept_by else expires)
    if run.record and not records.is_ours(run.record):
        # Argo CD or Flux would apply it again, and it would run again.
        return Done()
    if run.record:
        cluster.delete(DISRUPTION, run.record)
    return None


def _sweep(command_id: str, cluster: Cluster, run: Run | None) -> None:
    is_at_provider = any(cluster.find(watch.cached, BY_COMMAND, command_id) for watch in POOLED.watches)
    nodes, namespace = cluster.find(NODES, BY_COMMAND, command_id), settings().namespace
    found = cluster.find(PODS, BY_COMMAND, command_id, namespace, markers.PLACEHOLDER)
    held = [pod for pod in found if namespace_of(pod) == namespace and markers.command_of_placeholder(pod)]
    # A record that was forced away, or a stalled worker, can leave one. No listing could find it.
    released = [pod for pod in cluster.find_cached(PODS, BY_COMMAND, command_id) if release_of(pod)]
    if not nodes and not held and not released and not is_at_provider:
        return
    record = cluster.live(DISRUPTION, command_id) if is_command_id(command_id) else None
    if record and not records.status_of(record).phase.is_final:
        return
    placeholders.remove(cluster, held)
    whole = (cluster.live(POD, name_of(pod), namespace_of(pod)) for pod in released)
    requests.put_back(cluster, filter(None, whole), command_id)
    unmark = partial(markers.unmark, command=command_id)
    POOLED.sweep(cluster, command_id)
    for instance in instances.marked_by(cluster, command_id):
        if run and (result := _created_late(run, instance.obj)):
            _remove_or_name(run, result, instance)
        cluster.edit(instance.kind, instance.obj, unmark)
    for node in nodes:
        cluster.edit(NODE, node, unmark)


def _created_late(run: Run, instance: Named) -> NodeResult | None:
    """By a stalled worker, after the command ended. The record names it; the marker only led us there."""
    ours = (node for node in run.status.nodes if node.replaces and node.name == name_of(instance))
    late = (node for node in ours if node.node_claim_uid != uid_of(instance) or node.state == NodeState.REMOVED)
    return next(late, None)


def _remove_or_name(run: Run, result: NodeResult, instance: Instance) -> None:
    late = Machine(instance=instance).identify(NodeResult(role="replacement", name=result.name))
    if remove_if_empty(run, machine := read_live(run.cluster, late)):
        return
    machine.identify(late)
    result.node_claim_uid, result.provider_id = late.node_claim_uid, late.provider_id
    result.node, result.node_uid = late.node, late.node_uid
    result.state, result.message = NodeState.KEPT, "came after the command had ended, and workloads run on it"
    result.needed_by = workloads_on(run, result) or None
    run.status.message += leftovers([result])
    run.save()
