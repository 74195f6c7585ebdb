"""Keeps Cluster API from ending, by its own choice, a Machine that it would not have ended without us."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.api.disruption.scaling import Scaling
from orchestrator.controllers.disruption.providers import groups
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import ending, marks, replicas, shrinking
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management
from orchestrator.controllers.disruption.providers.cluster_api.machines import machine_of
from orchestrator.controllers.disruption.providers.cluster_api.owners import read_group
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.meta import full_name_of, is_deleting

# With the hooks, a candidate that a scaler deletes keeps its pods until we have moved them.
_CANDIDATE_FIRST = (capi.DELETE_FIRST, *marks.HOOKS)


def while_waiting(management: Management, order: Order) -> Answer:
    """While the candidate may yet stay, a scaler that takes our extra replica back gets our own replacement."""
    if not order.is_grown or (candidate := machine_of(management, order.candidate)) is None:
        return order.done()
    if is_deleting(candidate):
        if order.machine.role != "candidate" or order.scaling.is_ending:
            return order.done()
        warning = f"{order.machine.name} cannot return to service, since something else has deleted its Machine"
        return replace(order.intend(Scaling(is_ending=True)), warning=warning)
    group = read_group(management, order.machine.group)
    # No mark on a Machine of another set would count.
    if group and group.gives_up_first(candidate):
        return _mark(management, order, candidate, _CANDIDATE_FIRST) or order.done()
    if answer := _mark(management, order, _replacement(management, order), [capi.DELETE_FIRST]):
        return answer
    _unmark(management, order, candidate)
    return order.done()


def while_moving(management: Management, order: Order) -> Answer:
    """Pods are about to go to the replacement, so from now on such a scaler gets the candidate."""
    if order.machine.role != "candidate":
        return order.done()
    if groups.lacks_members(order):
        return ending.note_members(management, order)
    candidate = machine_of(management, order.machine)
    if order.is_grown:
        if candidate and (answer := _mark(management, order, candidate, _CANDIDATE_FIRST)):
            return answer
        _unmark(management, order, _replacement(management, order))
    # Other pre-drain hooks must see the Machine deleted, and finish, before its first pod is evicted.
    if candidate and (hooks := marks.foreign_hooks(candidate, capi.PRE_DRAIN_HOOK)):
        return ending.delete_and_hold(management, order, candidate) or order.wait(f"is waiting for the hook {hooks[0]}")
    return order.done()


def while_rebooting(management: Management, order: Order) -> Answer:
    """A MachineHealthCheck would take a slow boot for a failure."""
    return _mark(management, order, machine_of(management, order.machine), [capi.SKIP_REMEDIATION]) or order.done()


def release(management: Management, order: Order) -> Answer:
    machine = machine_of(management, order.machine)
    # The command gives up on a Machine that is past saving, which must still not be made again.
    if machine and is_deleting(machine) and (answer := ending.give_up_replica(management, order, machine)):
        return answer
    # The candidate may still be waiting for that, and needs its hooks and the owner's note meanwhile.
    if order.machine.role != "candidate" and _is_still_held(management, order):
        return order.wait(f"waiting for {order.candidate.name} to be released")
    touched = set(order.scaling.protected or [])
    if machine and (order.scaling.is_ending or marks.remove(machine, order.command.id)):
        touched.add(full_name_of(machine))
    for each in filter(None, map(management.get_machine, sorted(touched))):
        with suppress(NotFound):
            _clear(management, each, order.command.id)
    if order.command.does.ends_machine and (group := read_group(management, order.machine.group)):
        is_last = order.machine.role != "candidate" or not order.launch
        name = ending.name_in_note(order)
        shrinking.finish(group, order.command.id, lambda owner: replicas.forget(owner, name) if is_last else None)
    return order.done()


def _is_still_held(management: Management, order: Order) -> bool:
    if order.launch is None or (order.candidate.scaling and order.candidate.scaling.is_released):
        return False
    candidate = machine_of(management, order.candidate)
    return bool(candidate and is_deleting(candidate) and marks.has(candidate, order.command.id, marks.HOOKS[1]))


def _replacement(management: Management, order: Order) -> CapiMachine | None:
    launch = order.machine if order.machine.role == "replacement" else order.launch
    return machine_of(management, launch) if launch else None


def _mark(management: Management, order: Order, machine: CapiMachine | None, keys: Sequence[str]) -> Answer | None:
    """Returns None once it has the marks."""
    if machine is None or (patch := marks.add(machine, order.command.id, keys)) is None:
        return None
    protected = order.scaling.protected or []
    if full_name_of(machine) not in protected:
        return order.intend(Scaling(protected=[*protected, full_name_of(machine)]))
    with suppress(NotFound):
        management.write(management.machine, machine, patch)
    return None


def _unmark(management: Management, order: Order, machine: CapiMachine | None) -> None:
    if machine and not is_deleting(machine):
        management.write(management.machine, machine, marks.remove(machine, order.command.id))


def _clear(management: Management, machine: CapiMachine, command: str) -> None:
    """It writes even if there is no mark, so that one which a stalled worker has sent can no longer land."""
    if marks.remove(machine, command) is None:
        machine = management.write(management.machine, machine, marks.add(machine, command, [marks.FENCE]))
    management.write(management.machine, machine, marks.remove(machine, command))
