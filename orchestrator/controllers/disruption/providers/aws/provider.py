"""Adds an instance by a call with a token, and ends a chosen one by a call that also lowers the group's size.

It never writes a size. AWS has no compare-and-swap, so one that came late would have instances of AWS's choice ended.
Reads lag behind writes, so a change is made under the group's lock, which is held until a read shows the change.
"""

import re
from dataclasses import replace
from datetime import timedelta

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers import groups
from orchestrator.controllers.disruption.providers.aws import checks, shield
from orchestrator.controllers.disruption.providers.aws.client import AutoScaling, Group, GroupInstance, NotLaunched
from orchestrator.controllers.disruption.providers.base import Description, ProviderError
from orchestrator.controllers.disruption.providers.external import ExternalProvider
from orchestrator.controllers.disruption.providers.orders import Answer, Guard, Member, Order
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.sdk import Cluster

_PROVIDER_ID = re.compile(r"aws:///(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)[-a-z0-9]*/(?P<instance>i-[0-9a-f]+)")
# AWS forgets a token after eight hours, and would then launch again for it.
_TOKEN_LIFE = timedelta(hours=7)
_RETRY_PAUSE = timedelta(seconds=5)


class AwsAutoScaling(ExternalProvider):
    name = "aws-asg"
    # How long a read may go on showing what was before a change.
    read_lag = timedelta(seconds=15)

    def recognizes(self, node: CachedNode) -> bool:
        return bool(_PROVIDER_ID.fullmatch(provider_id_of(node) or ""))

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        if (found := _PROVIDER_ID.fullmatch(provider_id_of(node) or "")) is None:
            return None
        name, instance_id = name_of(node), found["instance"]
        group_name = AutoScaling.group_of(found["region"], instance_id)
        client = AutoScaling(group_name)
        if not group_name or not (group := client.describe()) or not (instance := _instance(group, instance_id)):
            return None
        # A kubelet chooses its provider ID, and another spelling would get past the check for two Nodes with one.
        if provider_id_of(node) != _provider_id(instance["AvailabilityZone"], instance_id):
            return Description.refusing(f"{name} has the provider ID of an instance in another zone")
        known = Description(instance_id, group_name, group_size=group["DesiredCapacity"], can_reboot=True)
        if not command.does.ends_machine:
            if command.reboot_with == "provider":
                client.try_rebooting(instance_id)
            return known
        is_admitted = isinstance(command, Status) and command.admitted_at is not None
        if not is_admitted:
            client.try_terminating()
            if command.launches_in_group and not command.refills:
                client.try_protecting()
        blockers = [*checks.blockers(name, group, instance, command, is_admitted)]
        blockers += checks.refresh_blockers(group, client.refresh_status())
        if command.refills and group.get("WarmPoolConfiguration"):
            templates = list(map(client.resolved, checks.templates_of(group)))
            if outdated := checks.warm_pool_blocker(group, client.warm_instances(), templates):
                blockers.append(outdated)
        warnings = []
        if managed := checks.node_group_of(group):
            status, issues = client.node_group(*managed)
            blockers += checks.node_group_blockers(f"the EKS node group {managed[1]} of {name}", status, command)
            warnings += [f"is in the EKS node group {managed[1]}, which reports {each}" for each in issues]
        return replace(known, blockers=blockers, warnings=warnings, protection=checks.protection(name, group, instance))

    def launch(self, cluster: Cluster, order: Order) -> Answer:
        machine, scaling, client = order.machine, order.scaling, AutoScaling(order.machine.group)
        if machine.machine_id or _is_left_to_the_group(order):
            return self.observe(cluster, order)
        if scaling.asked_at:
            with shield.failing_if_denied(Reason.CANNOT_LAUNCH):
                return _ask_for_instance(order)
        if scaling.failed_at and order.now < scaling.failed_at + _RETRY_PAUSE:
            return order.wait(machine.message or f"{machine.group} could not add an instance")
        if (group := client.describe()) is None:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"the Auto Scaling group {machine.group} no longer exists")
        if group["DesiredCapacity"] >= group["MaxSize"]:
            waiting = f"not launching: {machine.group} is at its maximum of {group['MaxSize']}"
            return Answer(machine, waiting=waiting, is_over_limit=True)
        members = [*(scaling.members or []), *groups.members_to_note(order, _members(group))]
        return order.intend(Scaling(has_lock=True, asked_at=order.now, members=members))

    def observe(self, cluster: Cluster, order: Order) -> Answer:
        if not order.machine.machine_id and not _is_left_to_the_group(order):
            return order.done()
        client = AutoScaling(order.machine.group)
        answer = groups.follow(order, _members(client.describe()), self.read_lag)
        if answer.waiting and (failure := client.last_failure()):
            return replace(answer, waiting=f"{order.machine.group} could not add an instance: {failure}")
        return answer

    def guard(self, cluster: Cluster, order: Order) -> Answer:
        client, scaling = AutoScaling(order.machine.group), order.scaling
        if order.stage is Guard.OVER:
            answer = shield.lift(order, group) if scaling.holds and (group := client.describe()) else order.done()
            if scaling.raised_maximum and not answer.warning:
                return replace(answer, warning=f"an earlier release raised the maximum of {order.machine.group} by one")
            return answer
        is_growing = order.machine.role == "replacement" and not order.command.refills
        # A launch that has been asked for was shielded just before, and keeps the group's lock.
        if is_growing and scaling.asked_at and not order.machine.machine_id:
            return order.done()
        if not (is_growing or order.stage is Guard.REBOOTING or groups.lacks_members(order)):
            return order.done()
        if (group := client.describe()) is None:
            return order.done()
        if order.stage is Guard.REBOOTING:
            return shield.for_reboot(order, group)
        if is_growing:
            return shield.for_growth(order, group)
        return groups.note_members(order, _members(group)) if order.stage is Guard.MOVING else order.done()

    def end(self, cluster: Cluster, order: Order) -> Answer:
        machine, scaling = order.machine, order.scaling
        if not machine.machine_id:
            return _withdraw(order)
        group = AutoScaling(machine.group).describe()
        if groups.lacks_members(order):
            return groups.note_members(order, _members(group))
        instance = _instance(group, machine.machine_id) if group else None
        if group and instance and not checks.is_leaving(instance):
            return self._terminate(order, group, instance)
        if instance is None and not scaling.is_ending and groups.is_too_new(order, self.read_lag):
            return order.wait("is too new for AWS to be sure to list it")
        # If no call of ours got through, something else has ended it, and the size is as it was.
        order = order.noting(Scaling(has_lock=None, is_ending=True if scaling.asked_at else None))
        state = instance["LifecycleState"] if instance else "Terminated"
        if state in ("Terminated", "Detached"):
            return order.done()
        if state == "Terminating:Retained":
            message = (
                f"the lifecycle policy of {machine.group} retains {machine.machine_id}, which runs until you end it"
            )
            raise TerminalError(Reason.CANNOT_TERMINATE, message)
        return order.wait(f"is {state} in its Auto Scaling group")

    def reboot(self, machine: NodeResult) -> None:
        AutoScaling(machine.group).reboot(machine.machine_id or "")

    def _terminate(self, order: Order, group: Group, instance: GroupInstance) -> Answer:
        """`is_done` says that the call stored in `asked_at` has been answered. A second could lower the size again."""
        instance_id, scaling = instance["InstanceId"], order.scaling
        is_due = scaling.asked_at == order.now and not scaling.is_done
        if not is_due:
            # Beside a size, it is an earlier release's note that the group has grown.
            is_answered = scaling.is_done and scaling.size is None
            if scaling.asked_at and (is_answered or order.now <= scaling.asked_at + self.read_lag):
                return order.wait("is waiting for AWS to begin ending it")
            _check_balance(order, group, instance)
            return order.intend(Scaling(has_lock=True, is_ending=True, is_done=None, asked_at=order.now))
        # Whoever has lowered the size since we raised it has taken our extra instance back already.
        is_smaller = shield.is_too_small(group, instance_id) or group["DesiredCapacity"] <= group["MinSize"]
        try:
            AutoScaling(order.machine.group).terminate(instance_id, shrink=not (order.command.refills or is_smaller))
        except KubeError as error:
            if 400 <= error.status < 500:
                order = order.noting(Scaling(has_lock=None, asked_at=None))
            return Answer(order.machine, error=error)
        return order.intend(Scaling(is_done=True))


def _check_balance(order: Order, group: Group, instance: GroupInstance) -> None:
    """Other instances may have gone since the command was admitted."""
    command, machine = order.command, order.machine
    if machine.role != "candidate" or order.launch or command.refills or command.overrides("rebalance"):
        return
    if blocker := checks.rebalance_blocker(machine.name, group, instance, is_alone=True):
        raise TerminalError(blocker.reason, blocker.message)


def _is_left_to_the_group(order: Order) -> bool:
    """Whether the machine is whichever the group adds by itself, as after an earlier release has raised its size."""
    scaling = order.scaling
    is_forgotten = scaling.asked_at is not None and order.now > scaling.asked_at + _TOKEN_LIFE
    return order.command.refills or order.machine.role == "surplus" or scaling.size is not None or is_forgotten


def _ask_for_instance(order: Order) -> Answer:
    """In the candidate's zone, where its pods' volumes are. A token keeps its failure, so each try has its own."""
    machine, failures = order.machine, order.scaling.failures or 0
    zone = (order.candidate.provider_id or "").split("/")[-2]
    try:
        instance_id = AutoScaling(machine.group).launch(digest(f"{machine.name}/{failures}", 32), zone)
    except NotLaunched as why:
        order = order.noting(Scaling(has_lock=None, asked_at=None, failures=failures + 1, failed_at=order.now))
        return order.wait(f"{machine.group} could not add an instance: {why}")
    order = order.noting(Scaling(has_lock=None, asked_at=None))
    # The time is stored with its id, or a listing that lags would pass for its end.
    found = order.changing(machine_id=instance_id, provider_id=_provider_id(zone, instance_id), launched_at=order.now)
    return found.done()


def _withdraw(order: Order) -> Answer:
    """For a launch that has no known machine. Only ending an instance lowers the size."""
    machine, scaling, unlocked = order.machine, order.scaling, order.noting(Scaling(has_lock=None))
    if not _is_left_to_the_group(order):
        if not scaling.asked_at:
            return unlocked.done()
        # Asking again finds what the call has launched, or else uses its token up, so that a late one adds nothing.
        try:
            return replace(_ask_for_instance(order), waiting=None)
        except ProviderError as error:
            if not 400 <= error.status < 500:
                raise
            return unlocked.done()
    group = AutoScaling(machine.group).describe()
    newcomers = groups.newcomers(order, _members(group))
    if order.command.refills or not group or group["DesiredCapacity"] <= len(checks.counted(group)):
        return Answer(unlocked.machine, newcomers=newcomers)
    since = scaling.failed_at or order.now
    unlocked = unlocked.noting(Scaling(failed_at=since))
    if order.now < since + order.command.timeout:
        waiting = f"is waiting for {machine.group} to add it, to end it then"
        return Answer(unlocked.machine, waiting=waiting, newcomers=newcomers)
    warning = f"{machine.group} is one larger than it was, and has no capacity for that instance; lower its size by one"
    return Answer(unlocked.machine, warning=warning, newcomers=newcomers)


def _members(group: Group | None) -> list[Member]:
    return [
        Member(each["InstanceId"], _provider_id(each["AvailabilityZone"], each["InstanceId"]), checks.is_leaving(each))
        for each in (group["Instances"] if group else [])
    ]


def _provider_id(zone: str, instance_id: str) -> str:
    return f"aws:///{zone}/{instance_id}"


def _instance(group: Group, instance_id: str | None) -> GroupInstance | None:
    return next((each for each in group["Instances"] if each["InstanceId"] == instance_id), None)
