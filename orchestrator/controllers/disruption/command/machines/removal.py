"""Removes a machine that a command has had made, unless workloads have landed on it."""

from dataclasses import dataclass

from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.command.machines import dispatch
from orchestrator.controllers.disruption.command.machines.ending import end
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.eviction import requests
from orchestrator.controllers.disruption.nodes import markers, volumes
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.providers.base import ProviderError
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, full_name_of, is_deleting, name_of
from orchestrator.kube.objects.shapes import Pod

# A machine that is starting reports each stage, and each report makes our delete conflict.
_MOST_CONFLICTS = 5


@dataclass(frozen=True)
class Removal:
    """With neither, nothing is left of the machine."""

    is_kept: bool = False
    waiting: str | None = None


def tenants_of(run: Run, machine: Machine) -> list[Pod]:
    return [pod for pod in pods_on(run.cluster, machine) if pods.is_tenant(pod) and pods.is_active(pod)]


def await_stopping(run: Run, machine: Machine) -> str | None:
    """Why a machine that no workload needs is not empty yet. Its end would cut a pod's shutdown short."""
    tenants = [pod for pod in pods_on(run.cluster, machine) if pods.is_tenant(pod) and not pods.has_stopped(pod)]
    if not tenants or not machine.is_ready or any(map(pods.is_active, tenants)):
        return None
    return f"is waiting for pod {full_name_of(tenants[0])} to stop"


def remove_if_empty(run: Run, machine: Machine) -> bool:
    """For a machine that has an instance. Returns False if workloads have landed on it, and it therefore stays."""
    known, conflicts = machine.identify(NodeResult(role="replacement", name="")), 0
    while machine.instance and not is_deleting(machine.instance.obj):
        if tenants_of(run, machine):
            return False
        try:
            end(run, known, machine)
            break
        except Conflict:
            if (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                raise
        machine = read_live(run.cluster, known)
    return True


def remove_external(run: Run, result: NodeResult) -> Removal:
    """Like `remove_if_empty`, for a machine that nothing else would drain. Raises TerminalError if it will not end."""
    cluster, is_ending = run.cluster, bool(result.scaling and result.scaling.is_ending)
    is_gone = not is_ending and _observe(run, result)
    # On every pass and by live reads, since it may join and get pods while its provider keeps us waiting.
    if not result.node and result.provider_id:
        joined = cluster.find_live(NODE, BY_PROVIDER_ID, result.provider_id)
        if len(joined) > 1:
            return Removal(waiting="has the provider ID of several Nodes, so it cannot be seen to be empty")
        result.node = next(map(name_of, joined), None)
    machine = read_live(cluster, result)
    identify(machine, result)
    # Cordoned first, so that no pod can land between the look and the end.
    run.mark(machine.node, markers.cordon)
    # The pods of a machine that something else has ended are only listed there.
    if not is_gone and (obstacle := _occupancy(run, machine, is_ending)):
        return obstacle
    known, waiting = result.machine_id, end(run, result, machine)
    # One that it has only now found may have pods.
    return Removal(waiting=waiting) if result.machine_id == known else remove_external(run, result)


def _observe(run: Run, result: NodeResult) -> bool:
    """Returns whether something else has ended it."""
    try:
        return dispatch.observe(run, result).is_gone
    except ProviderError:
        # Only its provider could tell whether a new Node is this machine. With none, it has no pods.
        since = run.status.submitted_at.replace(microsecond=0)
        if any(created_at(each) >= since for each in run.cluster.live_items(NODE)):
            raise
        return False


def _occupancy(run: Run, machine: Machine, is_ending: bool) -> Removal | None:
    """None if nothing on it would be hurt by its end."""
    cluster = run.cluster
    if landed := tenants_of(run, machine):
        if not is_ending:
            return Removal(is_kept=True)
        if not run.is_frozen():
            run.each(landed, lambda pod: requests.evict(cluster, pod, run.status.grace_period))
        return Removal(waiting="got pods after it was given up, and they are being evicted")
    if stopping := await_stopping(run, machine):
        return Removal(waiting=stopping)
    if attached := volumes.still_attached(Lookups(cluster, run.status), machine):
        return Removal(waiting=f"is waiting for volume {attached[0]} to detach")
    return None
