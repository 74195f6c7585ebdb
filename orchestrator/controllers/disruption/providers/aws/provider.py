"""Adds an instance by raising a group's desired capacity, and ends a chosen one with a call that also lowers it.

AWS has no compare-and-swap, and its reads lag behind its writes. So each change is made under the group's lock, from
a size that was stored first, and the lock is held until a read shows the change.
"""

import re
from datetime import timedelta

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.machines import CachedNode
from orchestrator.controllers.disruption.providers.aws import checks
from orchestrator.controllers.disruption.providers.aws.client import AutoScaling, Group, GroupInstance
from orchestrator.controllers.disruption.providers.base import Description, OverLimit, StillWaiting
from orchestrator.controllers.disruption.providers.external import (
    control_plane_blocker,
    is_control_plane,
    note_ending,
    scaling_of,
)
from orchestrator.controllers.disruption.providers.groups import GroupProvider, Member, known_members
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.nodes import provider_id_of
from orchestrator.kube.objects.shapes import Node

_PROVIDER_ID = re.compile(r"aws:///(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)[-a-z0-9]*/(?P<instance>i-[0-9a-f]+)")


class AwsAutoScaling(GroupProvider):
    name = "aws-asg"
    read_lag = timedelta(seconds=15)

    def recognizes(self, node: CachedNode) -> bool:
        return bool(_PROVIDER_ID.fullmatch(provider_id_of(node) or ""))

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        if (found := _PROVIDER_ID.fullmatch(provider_id_of(node) or "")) is None:
            return None
        name = AutoScaling.group_of(found["region"], found["instance"])
        group = AutoScaling(name).describe() if name else None
        if not name or not group or (instance := _instance(group, found["instance"])) is None:
            return None
        # A kubelet chooses its provider ID, and another spelling would get past the check for two Nodes with one.
        if provider_id_of(node) != _provider_id(instance):
            message = f"{name_of(node)} has the provider ID of an instance in another zone"
            return Description(blockers=[Blocker(reason=Reason.CANNOT_TERMINATE, message=message)])
        if is_control_plane(node):
            return Description(found["instance"], name, [control_plane_blocker(node)])
        is_admitted = isinstance(command, Status) and command.admitted_at is not None
        blockers = list(checks.blockers(name_of(node), group, instance, command, is_admitted))
        if (managed := checks.node_group_of(group)) and (
            state := AutoScaling(name).node_group_status(*managed)
        ) != "ACTIVE":
            message = f"the EKS node group {managed[1]} of {name_of(node)} is {state}; wait until it is ACTIVE"
            blockers.append(Blocker(reason=Reason.BLOCKED, message=message))
        is_zonal = len(group["AvailabilityZones"]) == 1 or not command.launch
        warnings = [] if is_zonal else ["may be replaced in another zone, since its group chooses that"]
        return Description(found["instance"], name, blockers, warnings)

    def can_reboot(self) -> bool:
        return True

    def reboot(self, scope: Scope, candidate: NodeResult) -> None:
        AutoScaling(candidate.group or "").reboot(candidate.machine_id or "")

    def members(self, scope: Scope, group: str) -> list[Member]:
        found = AutoScaling(group).describe()
        return [
            Member(each["InstanceId"], _provider_id(each), checks.is_leaving(each))
            for each in (found["Instances"] if found else [])
        ]

    def why_no_member(self, scope: Scope, group: str) -> str:
        failure = AutoScaling(group).last_failure()
        return f"{group} could not add an instance: {failure[:300]}" if failure else super().why_no_member(scope, group)

    def grow(self, scope: Scope, replacement: NodeResult) -> None:
        client, scaling = AutoScaling(replacement.group or ""), scaling_of(replacement)
        if scaling.is_done:
            return
        if (group := client.describe()) is None:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"the Auto Scaling group {replacement.group} no longer exists")
        if scaling.size is None:
            is_full = group["DesiredCapacity"] >= group["MaxSize"]
            if is_full and not scope.status.overrides("limits"):
                # Held while waiting, the lock would keep out the very command that is about to make room.
                scaling.members = None
                self.unlock_group(scope, replacement)
                raise OverLimit(f"not launching: {replacement.group} is at its maximum of {group['MaxSize']}")
            scaling.size, scaling.raised_maximum = group["DesiredCapacity"] + 1, is_full or None
            scope.save()
        scope.context.ensure_held()
        if scaling.raised_maximum and group["MaxSize"] < scaling.size:
            client.set_maximum(scaling.size)
        # The size is absolute, so asking for it again adds nothing.
        if group["DesiredCapacity"] < scaling.size:
            client.set_size(scaling.size)
        scope.commands.note_group_size(replacement, max(scaling.size, group["DesiredCapacity"]))
        scaling.is_done = True
        scope.save()

    def remove(self, scope: Scope, result: NodeResult, launch: NodeResult | None, shrink: bool) -> None:
        client = AutoScaling(result.group or "")
        group = client.describe()
        instance = _instance(group, result.machine_id) if group else None
        is_new = result.launched_at and scope.context.now() < result.launched_at + self.read_lag
        if instance is None and is_new and not scaling_of(result).asked_at:
            raise StillWaiting("is too new for AWS to be sure to list it")
        if group and instance and not checks.is_leaving(instance):
            self.lock_group(scope, result)
            self._terminate(scope, result, launch, shrink)
            group = client.describe()
            instance = _instance(group, result.machine_id) if group else None
            if instance and not checks.is_leaving(instance):
                raise StillWaiting("is waiting for AWS to begin ending it")
        self.note_ended_by_others(scope, result, launch)
        if group and scaling_of(result).has_lock:
            scope.commands.note_group_size(result, group["DesiredCapacity"])
        if group and launch:
            self._restore_maximum(scope, result, launch)
        self.unlock_group(scope, result)
        if instance and instance["LifecycleState"] not in ("Terminated", "Detached"):
            raise StillWaiting(f"is {instance['LifecycleState']} in its Auto Scaling group")

    def _terminate(self, scope: Scope, result: NodeResult, launch: NodeResult | None, shrink: bool) -> None:
        client, scaling, now = AutoScaling(result.group or ""), scaling_of(result), scope.context.now()
        if (scaling.asked_at and now < scaling.asked_at + self.read_lag) or (group := client.describe()) is None:
            return
        size = group["DesiredCapacity"]
        # Whoever has lowered the size since we last changed it has taken our extra instance back already.
        is_taken_back = launch is not None and size < scope.commands.group_size(result, default=size)
        scaling.asked_at = now
        note_ending(scope, result)
        try:
            client.terminate(result.machine_id or "", shrink and not is_taken_back and size > group["MinSize"])
        except KubeError as error:
            if 400 <= error.status < 500:
                scaling.asked_at = None
            raise

    def withdraw(self, scope: Scope, replacement: NodeResult) -> None:
        """An instance may start just as the size is lowered. AWS would then end the oldest, so all are protected."""
        client, scaling, now = AutoScaling(replacement.group or ""), scaling_of(replacement), scope.context.now()
        if scaling.size is None or (group := client.describe()) is None:
            return
        present = [each for each in group["Instances"] if not checks.is_leaving(each)]
        if scaling.protected is None:
            has_landed = scaling.is_done or group["DesiredCapacity"] >= scaling.size
            if group["DesiredCapacity"] < scaling.size:
                # Our call may have arrived without showing yet.
                scaling.asked_at = scaling.asked_at or now
                if now < scaling.asked_at + self.read_lag:
                    raise StillWaiting(f"waiting to see whether {replacement.group} has grown")
            if not has_landed or group["DesiredCapacity"] <= max(len(present), group["MinSize"]):
                self._restore_maximum(scope, replacement, replacement)
                return
            scaling.protected = [each["InstanceId"] for each in present if not each["ProtectedFromScaleIn"]]
            scaling.members = sorted(
                {each["InstanceId"] for each in present} - known_members(scope) | {*(scaling.members or [])}
            )
            # From here on it is the size to go back to.
            scaling.size, scaling.is_done = group["DesiredCapacity"] - 1, None
            scope.save()
        ours = [each["InstanceId"] for each in present if each["InstanceId"] in scaling.protected]
        scope.context.ensure_held()
        if not scaling.is_done:
            client.protect(ours, protected=True)
            client.set_size(scaling.size)
            scope.commands.note_group_size(replacement, scaling.size)
            scaling.is_done = True
            scope.save()
            raise StillWaiting(f"waiting for {replacement.group} to shrink")
        late = [each["InstanceId"] for each in present if each["InstanceId"] not in known_members(scope)]
        if late and len(present) > group["DesiredCapacity"]:
            # A group can protect each instance as it starts, and would then keep this one for ever.
            client.protect(late, protected=False)
            raise StillWaiting(f"waiting for {replacement.group} to end the instance that it started late")
        client.protect(ours, protected=False)
        self._restore_maximum(scope, replacement, replacement)

    def _restore_maximum(self, scope: Scope, holder: NodeResult, launch: NodeResult) -> None:
        """`holder` takes the group's lock for it."""
        client, scaling = AutoScaling(launch.group or ""), scaling_of(launch)
        if not scaling.raised_maximum:
            return
        self.lock_group(scope, holder)
        if group := client.describe():
            if scaling.restored_maximum is None:
                has_landed = group["MaxSize"] >= (scaling.size or 0) or scaling.is_done
                scaling.restored_maximum = group["MaxSize"] - bool(has_landed)
                scope.save()
            scope.context.ensure_held()
            # A maximum below the size would make AWS end an instance.
            client.set_maximum(max(scaling.restored_maximum, group["DesiredCapacity"]))
        scaling.raised_maximum = None
        scope.save()


def _provider_id(instance: GroupInstance) -> str:
    return f"aws:///{instance['AvailabilityZone']}/{instance['InstanceId']}"


def _instance(group: Group, instance_id: str | None) -> GroupInstance | None:
    return next((each for each in group["Instances"] if each["InstanceId"] == instance_id), None)
