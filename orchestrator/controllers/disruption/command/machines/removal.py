"""Removes a machine that a command has had made, unless workloads have landed on it."""

from dataclasses import replace

from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.command.machines import dispatch
from orchestrator.controllers.disruption.command.machines.ending import end
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.eviction import requests
from orchestrator.controllers.disruption.nodes import markers, volumes
from orchestrator.controllers.disruption.nodes.indexes import BY_PROVIDER_ID
from orchestrator.controllers.disruption.nodes.machines import Machine, pods_on
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.base import ProviderError
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of
from orchestrator.controllers.disruption.providers.machine_lookup import identify, read_live
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import created_at, full_name_of, is_deleting, name_of
from orchestrator.kube.objects.nodes import is_cordoned
from orchestrator.kube.objects.shapes import Pod

# A machine that is starting reports each stage, and each report makes our delete conflict.
_MOST_CONFLICTS = 5
# How a machine stands, and why. With DELETING it is looked at again.
Removal = tuple[NodeState, str]
CLOSED = "is empty, and cordoned for its removal"
_KEPT: Removal = NodeState.KEPT, "stays, since workloads run on it"
_REMOVED: Removal = NodeState.REMOVED, "was empty, and is deleted"


def remove(run: Run, result: NodeResult) -> Removal:
    """One that cannot be ended is left cordoned, and named in a warning."""
    result.removing_since = result.removing_since or run.now()
    try:
        is_external = registry.provider_of(result).is_external
        state, message = _remove_external(run, result) if is_external else _remove_instance(run, result)
        is_stuck = state is NodeState.DELETING and message == result.message
        if not is_stuck or not run.is_out_of_patience(result.removing_since):
            return state, message
        message = f"could not be ended: it {message}"
    except (TerminalError, KubeError) as error:
        if isinstance(error, KubeError) and not run.is_out_of_patience(result.removing_since):
            raise
        message = f"could not be ended: {error}"
    run.mark(read_live(run.cluster, result).node, markers.leave_drained)
    run.status.note_warning(f"the extra machine {result.machine_id or result.name} {message}")
    return NodeState.KEPT, message


def tenants_of(run: Run, machine: Machine) -> list[Pod]:
    return [pod for pod in pods_on(run.cluster, machine) if pods.is_tenant(pod) and pods.is_active(pod)]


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


def _remove_instance(run: Run, result: NodeResult) -> Removal:
    machine = read_live(run.cluster, result)
    identify(machine, result)
    if not machine.parts or machine.is_deleting:
        return NodeState.GONE, "is being deleted" if machine.parts else "does not exist"
    if occupied := _occupancy(run, result, machine):
        return occupied
    if not remove_if_empty(run, machine):
        return _KEPT
    result.deleted_at = run.now() if run.status.raised_pools else None
    # It stays cordoned, or a pod could land on it yet.
    run.mark(machine.node, markers.leave_drained)
    return _REMOVED


def _remove_external(run: Run, result: NodeResult) -> Removal:
    """Raises TerminalError if it will not end."""
    # No refill is due while its candidate is there, so whatever the group has added is somebody else's.
    if not run.status.grows and not result.machine_id and candidate_of(run.status, result).state != NodeState.GONE:
        return NodeState.GONE, "was never launched"
    is_gone = not result.is_ordered and _observe(run, result)
    # On every pass and by live reads, since it may join and get pods while its provider keeps us waiting.
    if not result.node and result.provider_id:
        joined = run.cluster.find_live(NODE, BY_PROVIDER_ID, result.provider_id)
        if len(joined) > 1:
            return NodeState.DELETING, "has the provider ID of several Nodes, so it cannot be seen to be empty"
        result.node = next(map(name_of, joined), None)
    machine = read_live(run.cluster, result)
    identify(machine, result)
    # The pods of a machine that something else has ended are only listed there.
    if not is_gone and (occupied := _occupancy(run, result, machine)):
        return occupied
    known, waiting = result.machine_id, end(run, result, machine)
    if result.machine_id != known:
        # One that it has only now found may have pods.
        return _remove_external(run, result)
    if waiting:
        return NodeState.DELETING, waiting
    if not known:
        return NodeState.GONE, "was never launched"
    return _REMOVED if result.is_ordered else (NodeState.GONE, "was ended by something else")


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


def _occupancy(run: Run, result: NodeResult, machine: Machine) -> Removal | None:
    """None if it is cordoned, and nothing on it would be hurt by its end."""
    tenants = [pod for pod in pods_on(run.cluster, machine) if pods.is_tenant(pod) and not pods.has_stopped(pod)]
    landed = list(filter(pods.is_active, tenants))
    if landed and not result.is_ordered:
        return _KEPT
    if machine.node and not is_cordoned(machine.node):
        closed = replace(machine, node=run.mark(machine.node, markers.cordon))
        # The scheduler may just be sending a pod to one that is Ready, which the next look will find.
        return (NodeState.DELETING, CLOSED) if machine.is_ready else _occupancy(run, result, closed)
    if landed:
        if not run.is_frozen():
            run.each(landed, lambda pod: requests.evict(run.cluster, pod, run.status.grace_period))
        return NodeState.DELETING, "got pods after it was given up, and they are being evicted"
    # Its end would cut a pod's shutdown short.
    if tenants and machine.is_ready:
        return NodeState.DELETING, f"is waiting for pod {full_name_of(tenants[0])} to stop"
    if attached := volumes.still_attached(run.lookups(), machine):
        return NodeState.DELETING, f"is waiting for volume {attached[0]} to detach"
    return None
