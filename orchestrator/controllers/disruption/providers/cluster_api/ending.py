"""Removes exactly the chosen Machine.

Lowering the replicas alone would let the MachineSet choose, and deleting the Machine alone would have it made again.
So the Machine is deleted first, hooks of ours hold it, and only then are the replicas lowered.
"""

from contextlib import suppress
from dataclasses import replace

from orchestrator.api.disruption.scaling import Scaling
from orchestrator.controllers.disruption.nodes.machines import pods_on
from orchestrator.controllers.disruption.providers import groups
from orchestrator.controllers.disruption.providers.cluster_api import machines, marks, preflight, replicas, shrinking
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Management, condition_of
from orchestrator.controllers.disruption.providers.cluster_api.owners import Group, read_group, what_is_paused
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.meta import full_name_of, is_deleting
from orchestrator.kube.objects.pods import is_finished
from orchestrator.sdk import Cluster


def end(cluster: Cluster, management: Management, order: Order) -> Answer:
    if not order.machine.machine_id:
        return _withdraw(management, order)
    if groups.lacks_members(order):
        return note_members(management, order)
    if (machine := machines.machine_of(management, order.machine)) is None:
        # If it went before the replicas were lowered, something else has ended it, and the group refills.
        return order.noting(Scaling(has_lock=None, is_ending=_is_sized(order) or None)).done()
    if answer := delete_and_hold(management, order, machine) or give_up_replica(management, order, machine):
        return answer
    with suppress(NotFound):
        management.write(management.machine, machine, marks.remove(machine, order.command.id))
    # Its own drain waits for a `WaitCompleted` pod until that has gone, and nothing else may ever remove it.
    if condition_of(machine, "Deleting").get("reason") == "DrainingNode":
        for pod in filter(is_finished, pods_on(cluster, order.observed)):
            with suppress(NotFound):
                cluster.evict(pod, None)
    hooks = marks.foreign_hooks(machine)
    waiting = f"is waiting for the hook {hooks[0]}" if hooks else "is being deleted by Cluster API"
    return _wait(management, order, machine, waiting)


def note_members(management: Management, order: Order) -> Answer:
    group = read_group(management, order.machine.group)
    return groups.note_members(order, group.members if group else [])


def delete_and_hold(management: Management, order: Order, machine: CapiMachine) -> Answer | None:
    """Returns None if that had been done before."""
    if not is_deleting(machine) and (answer := _prepare_deletion(management, order, machine)):
        return answer
    if not order.scaling.is_ending:
        why = machines.why_not_started(machine)
        return replace(
            order.intend(Scaling(is_ending=True, has_lock=None)),
            warning=why and f"Machine {full_name_of(machine)} never started: {why}",
        )
    # One that something else has deleted must be held too, or it could be made again just as the replicas are lowered.
    needs_hooks = not is_deleting(machine) or not _is_sized(order)
    hooks = marks.add(machine, order.command.id, marks.HOOKS) if needs_hooks else None
    if is_deleting(machine) and not hooks:
        return None
    with suppress(NotFound):
        machine = management.write(management.machine, machine, hooks)
        if not is_deleting(machine):
            management.delete(machine)
    return order.wait("is waiting for Cluster API to begin deleting it")


def give_up_replica(management: Management, order: Order, machine: CapiMachine) -> Answer | None:
    """For a Machine that is deleted and has our hooks. Returns None once they may be lifted."""
    if order.command.refills or not marks.has(machine, order.command.id, marks.HOOKS[1]):
        return None
    if (group := read_group(management, order.machine.group)) is None:
        return None if order.scaling.is_done else order.intend(Scaling(is_done=True))
    if order.scaling.is_done:
        if answer := shrinking.lift_abandoned_pauses(group, order):
            return answer
        if order.scaling.has_lock:
            return order.intend(Scaling(has_lock=None))
        waiting = f"is waiting for {group.title} to shrink"
        return None if shrinking.has_shrunk(group) else _wait(management, order, machine, waiting, group)
    # Once the MachineSet's controller knows of the deletion, it gives this Machine up before any other.
    if not machines.is_held(machine):
        return _wait(management, order, machine, "is waiting for Cluster API to begin deleting it")
    # The note on the owner is removed before the command's end is stored, so it cannot be the only memory of this.
    return _lower(group, order, machine, then=order.intend(Scaling(is_done=True)))


def name_in_note(order: Order) -> str:
    return order.launch.name if order.launch else (order.machine.machine_id or "").partition("/")[2]


def _is_sized(order: Order) -> bool:
    """Whether the group's replicas are as they should be once the Machine has gone."""
    return order.scaling.is_done or order.command.refills


def _withdraw(management: Management, order: Order) -> Answer:
    """Takes back a growth that no known machine has come of, and ends no other machine."""
    launch, unlocked = order.launch, order.noting(Scaling(has_lock=None))
    if not launch or not groups.has_noted(launch) or (group := read_group(management, order.machine.group)) is None:
        return unlocked.done()
    # The Machine has come after all, and is removed like any other.
    is_filled = replicas.has_added(group.owner, launch.name) and not shrinking.has_room(group)
    if is_filled and (newcomers := groups.newcomers(order, group.members)):
        shrinking.finish(group, order.command.id)
        return Answer(unlocked.machine, newcomers=newcomers)
    return _lower(group, order, None, then=unlocked.done())


def _lower(group: Group, order: Order, held: CapiMachine | None, then: Answer) -> Answer:
    """Once, unless somebody else has taken the replica back, or a Machine that stays would have to pay for it."""
    command, name = order.command.id, name_in_note(order)
    is_due = replicas.has_added(group.owner, name) if order.launch else not replicas.is_settled(group.owner, name)
    if (is_due or shrinking.is_paused_by(group, command)) and (answer := shrinking.prepare(group, order, held)):
        return answer
    has_room, change = shrinking.has_room(group), replicas.take_back if order.launch else replicas.lower_for
    shrinking.finish(group, command, lambda owner: change(owner, name, has_room))
    if is_due and not has_room and not replicas.is_any_taken(group.owner):
        return replace(
            then, warning=f"{group.title} keeps its replicas, since one fewer would have ended another Machine"
        )
    return then


def _prepare_deletion(management: Management, order: Order, machine: CapiMachine) -> Answer | None:
    """Returns None once it may be deleted."""
    group = read_group(management, order.machine.group)
    if paused := what_is_paused(management, machine, group):
        return order.wait(f"is waiting while {paused} is paused")
    if group and (answer := shrinking.lift_abandoned_pauses(group, order)):
        return answer
    # The drain has taken time, and an upgrade of the control plane may have begun.
    if group and order.is_refilled and (why := preflight.why_no_machine(group, must_know=True)):
        return order.wait(f"is kept while {group.title} would make no other: {why}")
    return None


def _wait(management: Management, order: Order, machine: CapiMachine, why: str, group: Group | None = None) -> Answer:
    paused = what_is_paused(management, machine, group)
    return order.wait(f"is waiting while {paused} is paused" if paused else why)
