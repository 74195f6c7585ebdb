"""Which member of a group is a command's machine, where the group names new ones itself. Pure decisions.

The group's members are noted before it is changed. One that has come since, and that no other command has, is ours.
"""

from collections.abc import Sequence
from datetime import timedelta

from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import NodeResult
from orchestrator.controllers.disruption.providers.orders import Answer, Member, Order


def members_to_note(order: Order, members: Sequence[Member]) -> list[str]:
    """Each is stored once, however many machines the command has in the group."""
    noted = [each for each in order.fellows if has_noted(each)]
    # What has come since a fellow noted them may be the very machine that it is waiting for.
    if any(order.command.refills or not each.machine_id for each in noted):
        return []
    return sorted({each.id for each in members} - _known(order))


def lacks_members(order: Order) -> bool:
    """Of a candidate that goes first: whether its group's refill could not yet be told from the other members."""
    return order.is_refilled and not _may_have_newcomers(order)


def note_members(order: Order, members: Sequence[Member]) -> Answer:
    return order.intend(Scaling(members=members_to_note(order, members)))


def newcomers(order: Order, members: Sequence[Member]) -> list[Member]:
    known = _known(order)
    return [each for each in members if _may_have_newcomers(order) and each.id not in known and not each.is_leaving]


def follow(order: Order, members: Sequence[Member], lag: timedelta = timedelta()) -> Answer:
    """How the order's machine stands. `lag` is how long a new member may be missing from a listing."""
    machine = order.machine
    if not machine.machine_id:
        waiting = f"waiting for {machine.group} to add a machine"
        return Answer(machine, waiting=waiting, newcomers=newcomers(order, members))
    member = next((each for each in members if each.id == machine.machine_id), None)
    if member and member.failure:
        return Answer(machine, lost=member.failure)
    if member and not member.is_leaving:
        return order.changing(provider_id=machine.provider_id or member.provider_id).done()
    if not member and is_too_new(order, lag):
        return order.done()
    if order.command.refills:
        # The candidate is gone, so whatever the group adds next is waited for in this one's place.
        order = order.noting(Scaling(members=[*(order.scaling.members or []), machine.machine_id]))
        order = order.changing(machine_id=None, provider_id=None, node=None, node_uid=None)
    return Answer(order.machine, lost=f"was removed from {machine.group}", is_gone=True)


def is_too_new(order: Order, lag: timedelta) -> bool:
    launched_at = order.machine.launched_at
    return launched_at is not None and order.now < launched_at + lag


def has_noted(result: NodeResult | None) -> bool:
    return result is not None and result.scaling is not None and result.scaling.members is not None


def _may_have_newcomers(order: Order) -> bool:
    return any(map(has_noted, (order.machine, order.candidate, order.launch)))


def _known(order: Order) -> set[str]:
    nodes = [order.machine, *order.fellows]
    noted = {member for each in nodes if each.scaling for member in each.scaling.members or []}
    return noted | {each.machine_id for each in nodes if each.machine_id}
