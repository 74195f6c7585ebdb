"""Removes a machine that a command has had made, unless workloads have landed on it."""

from dataclasses import dataclass

from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.eviction import requests
from orchestrator.controllers.disruption.nodes import dispatch, markers, volumes
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.lookups import Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.providers.base import ProviderError
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.controllers.disruption.scope import Scope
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


def tenants_of(scope: Scope, machine: Machine) -> list[Pod]:
    return [pod for pod in pods_on(scope.cluster, machine) if pods.is_tenant(pod) and pods.is_active(pod)]


def await_stopping(scope: Scope, machine: Machine) -> str | None:
    """Why a machine that no workload needs is not empty yet. Its end would cut a pod's shutdown short."""
    tenants = [pod for pod in pods_on(scope.cluster, machine) if pods.is_tenant(pod) and not pods.has_stopped(pod)]
    if not tenants or not machine.is_ready or any(map(pods.is_active, tenants)):
        return None
    return f"is waiting for pod {full_name_of(tenants[0])} to stop"


def remove_if_empty(scope: Scope, machine: Machine) -> bool:
    """For a machine that has an instance. Returns False if workloads have landed on it, and it therefore stays."""
    known, conflicts = machine.identify(NodeResult(role="replacement", name="")), 0
    while machine.instance and not is_deleting(machine.instance.obj):
        if tenants_of(scope, machine):
            return False
        try:
            dispatch.end(scope, known, machine)
            break
        except Conflict:
            if (conflicts := conflicts + 1) > _MOST_CONFLICTS:
                raise
        machine = read_live(scope.cluster, known)
    return True


def remove_external(scope: Scope, result: NodeResult) -> Removal:
    """Like `remove_if_empty`, for a machine that nothing else would drain. Raises TerminalError if it will not end."""
    cluster, is_ending = scope.cluster, bool(result.scaling and result.scaling.is_ending)
    is_gone = not is_ending and _observe(scope, result)
    # On every pass and by live reads, since it may join and get pods while its provider keeps us waiting.
    if not result.node and result.provider_id:
        joined = cluster.find_live(NODE, BY_PROVIDER_ID, result.provider_id)
        if len(joined) > 1:
            return Removal(waiting="has the provider ID of several Nodes, so it cannot be seen to be empty")
        result.node = next(map(name_of, joined), None)
    machine = read_live(cluster, result)
    identify(machine, result)
    if machine.node:
        # Cordoned first, so that no pod can land between the look and the end.
        cluster.edit(NODE, machine.node, lambda node: markers.cordon(node, scope.id))
    # The pods of a machine that something else has ended are only listed there.
    if not is_gone and (obstacle := _occupancy(scope, machine, is_ending)):
        return obstacle
    known = result.machine_id
    waiting = dispatch.end(scope, result, machine).waiting
    if result.machine_id != known:
        return remove_external(scope, result)
    if machine.node and not waiting:
        cluster.delete(NODE, machine.node)
    return Removal(waiting=waiting)


def _observe(scope: Scope, result: NodeResult) -> bool:
    """Returns whether something else has ended it."""
    try:
        return dispatch.observe(scope, result).is_gone
    except ProviderError:
        # Only its provider could tell whether a new Node is this machine. With none, it has no pods.
        since = scope.status.submitted_at.replace(microsecond=0)
        if any(created_at(each) >= since for each in scope.cluster.live_items(NODE)):
            raise
        return False


def _occupancy(scope: Scope, machine: Machine, is_ending: bool) -> Removal | None:
    """None if nothing on it would be hurt by its end."""
    cluster = scope.cluster
    if landed := tenants_of(scope, machine):
        if not is_ending:
            return Removal(is_kept=True)
        if not scope.is_frozen():
            scope.each(landed, lambda pod: requests.evict(cluster, pod, scope.status.grace_period))
        return Removal(waiting="got pods after it was given up, and they are being evicted")
    if stopping := await_stopping(scope, machine):
        return Removal(waiting=stopping)
    if attached := volumes.still_attached(Lookups(cluster, scope.status), machine):
        return Removal(waiting=f"is waiting for volume {attached[0]} to detach")
    return None
