"""moto's Auto Scaling, held to AWS's documentation where it would forgive a careless caller."""

import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import FakeAutoScalingGroup
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.responses import ActionResult

from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.providers.base import LaunchMode

INSTANCE_TYPE = "m5.large"
_IMAGE = "ami-12c6146b"
_NO_CAPACITY = (
    f"We currently do not have sufficient {INSTANCE_TYPE} capacity in the Availability Zone you requested. "
    "Launching EC2 instance failed."
)
_UNUSED = (
    "vpc_zone_identifier",
    "default_cooldown",
    "health_check_period",
    "health_check_type",
    "placement_group",
    "mixed_instances_policy",
)


class Group(FakeAutoScalingGroup):  # type: ignore[misc]
    def __init__(
        self, backend: Any, name: str, minimum: int, maximum: int, zones: Sequence[str], tags: Mapping[str, str]
    ) -> None:
        self.mode: LaunchMode = "join"
        self.boot_seconds = 0.0
        # For every instance that it has ever started, by id, on the monotonic clock.
        self.boots_at: dict[str, float] = {}
        # Newest first.
        self.activities: list[JsonObject] = []
        template = backend.ec2_backend.create_launch_template(
            f"{name}-{uuid.uuid4()}", "", {"ImageId": _IMAGE, "InstanceType": INSTANCE_TYPE}, {}
        )
        super().__init__(
            name=name,
            availability_zones=list(zones),
            desired_capacity=minimum,
            min_size=minimum,
            max_size=maximum,
            launch_config_name="",
            launch_template={"LaunchTemplateId": template.id, "Version": "$Latest"},
            load_balancers=[],
            target_group_arns=[],
            termination_policies=["OldestInstance"],
            autoscaling_backend=backend,
            ec2_backend=backend.ec2_backend,
            tags=[{"Key": key, "Value": value, "PropagateAtLaunch": True} for key, value in tags.items()],
            capacity_rebalance=False,
            **dict.fromkeys(_UNUSED),
        )

    def set_desired_capacity(self, new_capacity: int) -> None:
        if new_capacity > self.max_size:
            raise ValidationError(
                f"New SetDesiredCapacity value {new_capacity} is above max value {self.max_size} "
                "for the AutoScalingGroup."
            )
        if new_capacity < self.min_size:
            raise ValidationError(
                f"New SetDesiredCapacity value {new_capacity} is below min value {self.min_size} "
                "for the AutoScalingGroup."
            )
        self.desired_capacity = new_capacity
        self.converge()

    def converge(self) -> None:
        """Starts or ends instances until there are as many as desired, if capacity and protection allow."""
        missing = self.desired_capacity - len(self.active_instances())
        if missing > 0:
            self.replace_autoscaling_group_instances(missing, self.get_propagated_tags())
        else:
            oldest_first = [each for each in self.active_instances() if not each.protected_from_scale_in]
            for state in oldest_first[:-missing]:
                self.end(state)

    def replace_autoscaling_group_instances(self, count_needed: int, propagated_tags: dict[str, str]) -> None:
        if self.mode == "no-capacity":
            description = f"Launching a new EC2 instance.  Status Reason: {_NO_CAPACITY}"
            self._record(description, StatusCode="Failed", StatusMessage=_NO_CAPACITY)
            return
        zones: list[str] = self.availability_zones  # type: ignore[has-type]
        try:
            for _ in range(count_needed):
                # AWS fills the emptiest zone. moto picks any of the group's, so it is shown only that one.
                counts = Counter(each.availability_zone for each in self.active_instances())
                self.availability_zones = [min(zones, key=counts.__getitem__)]
                super().replace_autoscaling_group_instances(1, propagated_tags)
                instance_id = self.instance_states[-1].instance_id
                self.boots_at[instance_id] = time.monotonic() + self.boot_seconds
                self._record(f"Launching a new EC2 instance: {instance_id}")
        finally:
            self.availability_zones = zones

    def end(self, state: Any) -> JsonObject:
        self.instance_states.remove(state)
        self.ec2_backend.terminate_instances([state.instance_id])
        return self._record(f"Terminating EC2 instance: {state.instance_id}")

    def _record(self, description: str, **outcome: str) -> JsonObject:
        now = datetime.now(UTC)
        activity = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": self.name,
            "Description": description,
            "Cause": f"At {now:%Y-%m-%dT%H:%M:%SZ} the desired capacity was {self.desired_capacity}.",
            "StartTime": now,
            "EndTime": now,
            "Progress": 100,
            "StatusCode": "Successful",
            **outcome,
        }
        self.activities.insert(0, activity)
        return activity


class Responses(AutoScalingResponse):  # type: ignore[misc]
    """Each method answers the API action of its name."""

    def describe_scaling_activities(self) -> Any:
        named = self._get_param("AutoScalingGroupName")
        groups = [self._group()] if named else self.autoscaling_backend.autoscaling_groups.values()
        ids = self._get_param("ActivityIds", [])
        found = [each for group in groups for each in group.activities if not ids or each["ActivityId"] in ids]
        first = int(self._get_param("NextToken") or 0)
        end = first + self._get_int_param("MaxRecords", 100)
        return ActionResult({"Activities": found[first:end], "NextToken": str(end) if end < len(found) else None})

    def set_desired_capacity(self) -> Any:
        self._group()
        return super().set_desired_capacity()

    def suspend_processes(self) -> Any:
        self._group()
        return super().suspend_processes()

    def resume_processes(self) -> Any:
        self._group()
        return super().resume_processes()

    def update_auto_scaling_group(self) -> Any:
        group = self._group()
        minimum = self._get_int_param("MinSize", group.min_size)
        maximum = self._get_int_param("MaxSize", group.max_size)
        desired = self._get_int_param("DesiredCapacity", max(minimum, min(group.desired_capacity, maximum)))
        if not minimum <= desired <= maximum:
            raise ValidationError(
                f"Desired capacity:{desired} must be between the specified min size:{minimum} and max size:{maximum}"
            )
        answer = super().update_auto_scaling_group()
        # moto compares new bounds with the instances that exist, and so overlooks those that are still owed.
        if group.desired_capacity != desired:
            group.set_desired_capacity(desired)
        return answer

    def set_instance_protection(self) -> Any:
        group = self._group()
        members = {each.instance_id for each in group.active_instances()}
        for instance_id in self._get_param("InstanceIds", []):
            if instance_id not in members:
                raise ValidationError(f"The instance {instance_id} is not part of Auto Scaling group {group.name}.")
        answer = super().set_instance_protection()
        # A scale-in that protection had put off happens now.
        if len(members) > group.desired_capacity:
            group.converge()
        return answer

    def terminate_instance_in_auto_scaling_group(self) -> Any:
        instance_id = self._get_param("InstanceId")
        found = self.autoscaling_backend.describe_auto_scaling_instances([instance_id])
        if not found:
            raise ValidationError(f"Instance Id not found - No managed instance found for instance ID: {instance_id}")
        group = found[0].auto_scaling_group
        if self._get_bool_param("ShouldDecrementDesiredCapacity", False):
            if group.desired_capacity <= group.min_size:
                raise ValidationError(
                    f"Currently, desiredSize equals minSize ({group.min_size}). Terminating instance without "
                    "replacement will violate group's min size constraint."
                )
            group.desired_capacity -= 1
        activity = group.end(found[0])
        group.converge()
        return ActionResult({"Activity": activity})

    def _group(self) -> Group:
        """moto answers 500 for an unknown name, which a client would retry."""
        name = self._get_param("AutoScalingGroupName")
        group: Group | None = self.autoscaling_backend.autoscaling_groups.get(name)
        if group is None:
            raise ValidationError(f"AutoScalingGroup name not found - AutoScalingGroup '{name}' not found")
        return group
