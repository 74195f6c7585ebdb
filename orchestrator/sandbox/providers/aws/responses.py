"""The Auto Scaling actions that moto lacks, or answers more kindly than AWS does."""

import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from moto.autoscaling.exceptions import AutoscalingClientError, ValidationError
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult, EmptyResult

from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.providers.aws.groups import INSTANCE_TYPE, NO_CAPACITY, Group, Instance

_PROTECTED_AT_ONCE = 50


class Responses(AutoScalingResponse):  # type: ignore[misc]
    """Each method answers the API action of its name."""

    def describe_auto_scaling_groups(self) -> Any:
        names, filters = self._get_param("AutoScalingGroupNames", []), self._get_param("Filters", [])
        return self._page("AutoScalingGroups", self.autoscaling_backend.describe_auto_scaling_groups(names, filters))

    def describe_auto_scaling_instances(self) -> Any:
        found = self.autoscaling_backend.describe_auto_scaling_instances(self._get_param("InstanceIds", []))
        return self._page("AutoScalingInstances", found)

    def describe_scaling_activities(self) -> Any:
        named = self._get_param("AutoScalingGroupName")
        groups = [self._group()] if named else self.autoscaling_backend.autoscaling_groups.values()
        ids = self._get_param("ActivityIds", [])
        found = [each for group in groups for each in group.activities if not ids or each["ActivityId"] in ids]
        return self._page("Activities", found)

    def describe_warm_pool(self) -> Any:
        group = self._group()
        return self._page("Instances", group.warm_instances, WarmPoolConfiguration=group.warm_pool)

    def describe_instance_refreshes(self) -> Any:
        return self._page("InstanceRefreshes", self._group().refreshes)

    def launch_instances(self) -> Any:
        group, request = self._group(), dict(self._get_params())
        token = request["ClientToken"]
        if token not in group.launches:
            group.launches[token] = request, _launch(group, request)
        first_request, answer = group.launches[token]
        if request != first_request:
            raise AutoscalingClientError("IdempotentParameterMismatch", "The token was used with other parameters.")
        return ActionResult({"AutoScalingGroupName": group.name, "ClientToken": token, **answer})

    def set_desired_capacity(self) -> Any:
        self._group()
        return super().set_desired_capacity()

    def suspend_processes(self) -> Any:
        self._group()
        return super().suspend_processes()

    def resume_processes(self) -> Any:
        return self._then_converge(self._group(), super().resume_processes())

    def put_warm_pool(self) -> Any:
        return self._then_converge(self._group(), super().put_warm_pool())

    def delete_warm_pool(self) -> Any:
        return self._then_converge(self._group(), super().delete_warm_pool())

    def start_instance_refresh(self) -> Any:
        group = self._group()
        refresh = {"InstanceRefreshId": str(uuid.uuid4()), "Status": "InProgress", "StartTime": datetime.now(UTC)}
        group.refreshes.insert(0, {"AutoScalingGroupName": group.name, **refresh})
        return ActionResult(refresh)

    def cancel_instance_refresh(self) -> Any:
        running = [each for each in self._group().refreshes if each["Status"] == "InProgress"]
        if not running:
            raise AutoscalingClientError("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh.")
        running[0]["Status"] = "Cancelled"
        return ActionResult(running[0])

    def complete_lifecycle_action(self) -> Any:
        group = self._group()
        group.complete_hook(_member(group, self._get_param("InstanceId")), self._get_param("LifecycleActionResult"))
        return ActionResult({})

    def update_auto_scaling_group(self) -> Any:
        group = self._group()
        minimum = self._get_int_param("MinSize", group.min_size)
        maximum = self._get_int_param("MaxSize", group.max_size)
        desired = self._get_int_param("DesiredCapacity", max(minimum, min(group.desired_capacity, maximum)))
        if not minimum <= desired <= maximum:
            raise ValidationError(
                f"Desired capacity:{desired} must be between the specified min size:{minimum} and max size:{maximum}"
            )
        mixed = group.mixed_instances_policy
        answer = super().update_auto_scaling_group()
        # moto keeps a template beside a launch configuration, and forgets a mixed policy that is not repeated.
        if self._get_param("LaunchConfigurationName"):
            group.ec2_launch_template = None
        elif not self._get_param("LaunchTemplate"):
            group.mixed_instances_policy = group.mixed_instances_policy or mixed
        group.instance_lifecycle_policy = self._get_param("InstanceLifecyclePolicy", group.instance_lifecycle_policy)
        # moto compares new bounds with the instances that exist, and so overlooks those that are still owed.
        if group.desired_capacity != desired:
            group.set_desired_capacity(desired)
        return answer

    def set_instance_protection(self) -> Any:
        group, ids = self._group(), self._get_param("InstanceIds", [])
        if len(ids) > _PROTECTED_AT_ONCE:
            raise ValidationError(
                f"The number of instance ids that may be passed in is limited to {_PROTECTED_AT_ONCE}"
            )
        for instance_id in ids:
            if _member(group, instance_id).lifecycle_state not in ("InService", "Standby"):
                raise ValidationError(f"The instance {instance_id} is not in InService or EnteringStandby or Standby.")
        super().set_instance_protection()
        # A scale-in that protection had put off happens now.
        if len(group.active_instances()) > group.desired_capacity:
            group.converge()
        return EmptyResult()

    def terminate_instance_in_auto_scaling_group(self) -> Any:
        if ids := self._get_param("InstanceIds"):
            group = self._group()
            return ActionResult({"Activities": self._terminate(group, [_member(group, each) for each in ids])})
        instance_id = self._get_param("InstanceId")
        found = self.autoscaling_backend.describe_auto_scaling_instances([instance_id])
        if not found:
            raise ValidationError(f"Instance Id not found - No managed instance found for instance ID: {instance_id}")
        return ActionResult({"Activity": self._terminate(found[0].auto_scaling_group, found)[0]})

    def _terminate(self, group: Group, instances: Sequence[Instance]) -> list[JsonObject]:
        """AWS does not promise that a second call for an instance in a hook leaves the size alone, so it does not."""
        if self._get_bool_param("ShouldDecrementDesiredCapacity", False):
            if group.desired_capacity - len(instances) < group.min_size:
                raise ValidationError(
                    f"Currently, desiredSize equals minSize ({group.min_size}). Terminating instance without "
                    "replacement will violate group's min size constraint."
                )
            group.desired_capacity -= len(instances)
        activities = [group.terminate(each) for each in instances]
        group.converge()
        return activities

    def _then_converge(self, group: Group, answer: Any) -> Any:
        group.converge()
        return answer

    def _page(self, key: str, found: Sequence[object], **rest: object) -> Any:
        token = self._get_param("NextToken")
        if not token and any(each.has_empty_pages for each in self.autoscaling_backend.autoscaling_groups.values()):
            return ActionResult({key: [], "NextToken": "0", **rest})
        first = int(token or 0)
        end = first + self._get_int_param("MaxRecords", 50)
        return ActionResult({key: found[first:end], "NextToken": str(end) if end < len(found) else None, **rest})

    def _group(self) -> Group:
        """moto answers 500 for an unknown name, which a client would retry."""
        name = self._get_param("AutoScalingGroupName")
        group: Group | None = self.autoscaling_backend.autoscaling_groups.get(name)
        if group is None:
            raise ValidationError(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
        return group


def _member(group: Group, instance_id: str) -> Instance:
    found: list[Instance] = [each for each in group.instance_states if each.instance_id == instance_id]
    if not found:
        raise ValidationError(f"The instance {instance_id} is not part of Auto Scaling group {group.name}.")
    return found[0]


def _launch(group: Group, request: JsonObject) -> JsonObject:
    _check_launchable(group)
    zones, count = request.get("AvailabilityZones") or group.availability_zones, request["RequestedCapacity"]
    if len(zones) != 1 or zones[0] not in group.availability_zones:
        raise ValidationError("Exactly one of the group's Availability Zones must be specified.")
    if group.desired_capacity + count > group.max_size:
        raise ValidationError(f"The requested capacity would take the group above its max size of {group.max_size}.")
    where = {"InstanceType": INSTANCE_TYPE, "MarketType": "OnDemand", "AvailabilityZone": zones[0]}
    ids = [instance.instance_id for _ in range(count) if (instance := group.launch(zones[0]))]
    if ids or request.get("RetryStrategy") == "retry-with-group-configuration":
        group.desired_capacity += count
    if not ids:
        error = {**where, "ErrorCode": "InsufficientInstanceCapacity", "ErrorMessage": NO_CAPACITY}
        return {"Instances": [], "Errors": [error]}
    return {"Instances": [{**where, "InstanceIds": ids}], "Errors": []}


def _check_launchable(group: Group) -> None:
    if group.warm_pool:
        raise AutoscalingClientError("UnsupportedOperation", "Groups with a warm pool are not supported.")
    if group.ec2_launch_template is None:
        raise ValidationError("Groups that use a launch configuration are not supported.")
    distribution = (group.mixed_instances_policy or {}).get("InstancesDistribution", {})
    percent = distribution.get("OnDemandPercentageAboveBaseCapacity", 100)
    if percent < 100 and (percent > 0 or distribution.get("OnDemandBaseCapacity")):
        raise ValidationError("Groups that mix On-Demand and Spot Instances are not supported.")
    if group.is_suspended("Launch"):
        raise ValidationError("The group's Launch process is suspended.")
