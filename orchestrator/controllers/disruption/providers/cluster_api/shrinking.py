"""Lowers a group's replicas by one, without letting Cluster API choose a Machine to delete.

A MachineSet gives up a Machine that is being deleted before any other, so with one held by a hook a single write does.
Two cases need more. A MachineDeployment with outdated Machines shrinks its oldest set, whichever has ours. And a set
that is short may make a Machine at any moment. There the controllers are paused while we lower the sets ourselves.

A command pauses them only while it has the group's lock. So one that has the lock may lift any other command's pause.
"""

from collections.abc import Callable

from orchestrator.api.disruption.scaling import Scaling
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import marks
from orchestrator.controllers.disruption.providers.cluster_api.api import CapiMachine, Owner, condition_of, field_of
from orchestrator.controllers.disruption.providers.cluster_api.owners import Group, has_noticed, paused_cluster
from orchestrator.controllers.disruption.providers.orders import Answer, Order
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, full_name_of, is_controlled_by, is_deleting, uid_of
from orchestrator.kube.objects.shapes import Patch


def prepare(group: Group, order: Order, held: CapiMachine | None) -> Answer | None:
    """Takes the next step, and returns None once the replicas may be lowered. `held` is the Machine that is to go."""
    command = order.command.id
    if answer := lift_abandoned_pauses(group, order):
        return answer
    if held and not group.keeps_outdated and not is_paused_by(group, command):
        return None
    if not order.scaling.has_lock:
        return order.intend(Scaling(has_lock=True))
    if waiting := _pause(group, group.kind, group.owner, command):
        return order.wait(waiting)
    steps = [_lower_set(group, each, command, held) for each in group.owned_sets]
    return next((order.wait(each) for each in steps if each), None)


def lift_abandoned_pauses(group: Group, order: Order) -> Answer | None:
    """Returns None if no other command has paused anything. Otherwise it takes the lock, and leaves it held."""
    sets = [(group.management.machine_set, each) for each in group.owned_sets]
    paused = [
        (kind, owner)
        for kind, owner in (*sets, (group.kind, group.owner))
        if marks.is_ours(owner, capi.PAUSED) and not marks.has(owner, order.command.id, capi.PAUSED)
    ]
    if not paused:
        return None
    if order.scaling.has_lock:
        for kind, owner in paused:
            group.management.write(kind, owner, {"metadata": {"annotations": {capi.PAUSED: None}}})
    return order.intend(Scaling(has_lock=True))


def has_room(group: Group) -> bool:
    """Whether one replica fewer would do for every Machine that is to stay. A rolling update keeps no outdated one."""
    sets = group.sets if group.is_on_delete else list(filter(None, [group.current_set]))
    return sum(_staying(group, each) for each in sets) < group.owner["spec"]["replicas"]


def is_paused_by(group: Group, command: str) -> bool:
    return marks.has(group.owner, command, capi.PAUSED)


def finish(group: Group, command: str, change: Callable[[Owner], Patch | None] = lambda owner: None) -> None:
    """Lifts the command's pauses. The owner's goes last, and in one write with the change."""
    management = group.management
    for each in group.owned_sets:
        management.write(management.machine_set, each, marks.remove(each, command, [capi.PAUSED]))
    management.write(group.kind, group.owner, _resuming(group.owner, command, change(group.owner)))


def has_shrunk(group: Group) -> bool:
    """Whether Cluster API has seen the lower replicas."""
    return all(map(has_noticed, (group.owner, *group.sets)))


def _lower_set(group: Group, machine_set: Owner, command: str, held: CapiMachine | None) -> str | None:
    management, staying = group.management, _staying(group, machine_set)
    surplus = machine_set["spec"]["replicas"] - staying
    is_short = surplus > (1 if held and is_controlled_by(held, uid_of(machine_set)) else 0)
    if is_short and (waiting := _pause(group, management.machine_set, machine_set, command)):
        return waiting
    lowered = {"spec": {"replicas": staying}} if surplus > 0 else None
    machine_set = management.write(management.machine_set, machine_set, _resuming(machine_set, command, lowered))
    # The MachineDeployment's controller shares a cache with the set's, and must not go on from the set's old size.
    if has_noticed(machine_set) or _is_told_to_pause(group, machine_set):
        return None
    return f"is waiting for MachineSet {full_name_of(machine_set)} to shrink"


def _pause(group: Group, kind: Kind[Owner], owner: Owner, command: str) -> str | None:
    """Returns None once its controller has stopped, and so has no pass under way."""
    title, said = f"{kind.name} {full_name_of(owner)}", condition_of(owner, "Paused").get("status")
    if _is_told_to_pause(group, owner):
        # Before 1.9 no condition tells.
        if said == "True" or (said is None and group.management.version == "v1beta1"):
            return None
    # Otherwise what it still says of an earlier pause would pass for its answer to this one.
    elif said != "True":
        group.management.write(kind, owner, marks.add(owner, command, [capi.PAUSED]))
    return f"is waiting for Cluster API to pause {title}"


def _is_told_to_pause(group: Group, owner: Owner) -> bool:
    return capi.PAUSED in annotations_of(owner) or paused_cluster(group.management, owner) is not None


def _resuming(owner: Owner, command: str, patch: Patch | None) -> Patch | None:
    if not marks.has(owner, command, capi.PAUSED):
        return patch
    annotations = {**(field_of(patch, "metadata.annotations") or {}), capi.PAUSED: None}
    return {**(patch or {}), "metadata": {"annotations": annotations}}


def _staying(group: Group, machine_set: Owner) -> int:
    return sum(is_controlled_by(each, uid_of(machine_set)) and not is_deleting(each) for each in group.machines)
