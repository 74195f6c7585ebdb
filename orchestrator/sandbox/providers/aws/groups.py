"""What an Auto Scaling group does by itself, held to AWS's documentation where moto would forgive a careless caller."""

import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import FakeAutoScalingGroup, InstanceState

from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sandbox.providers.base import LaunchMode

INSTANCE_TYPE = "m5.large"
NO_CAPACITY = f"We currently do not have sufficient {INSTANCE_TYPE} capacity in the Availability Zone you requested."
_IMAGE = "ami-12c6146b"
_UNUSED = (
    "vpc_zone_identifier",
    "default_cooldown",
    "health_check_period",
    "health_check_type",
    "placement_group",
    "mixed_instances_policy",
)


class Instance(InstanceState):  # type: ignore[misc]
    # Hides moto's property, which gives the template's default version whatever the instance was made from.
    launch_template: JsonObject | None = None
    fails_health_checks = False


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
        # Newest first. They only report a status, and replace nothing.
        self.refreshes: list[JsonObject] = []
        self.warm_instances: list[Instance] = []
        self.warm_pool: Any = None
        self.instance_lifecycle_policy: JsonObject | None = None
        # The parameters and the answer of each LaunchInstances, by client token.
        self.launches: dict[str, tuple[JsonObject, JsonObject]] = {}
        self.has_empty_pages = False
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

    @property
    def launch_template(self) -> Any:
        return None if self.mixed_instances_policy else super().launch_template

    def is_suspended(self, process: str) -> bool:
        return process in self._suspended_processes

    def active_instances(self) -> list[Instance]:
        """Those that count towards the desired capacity, oldest first."""
        return [each for each in self.instance_states if each.lifecycle_state.startswith(("Pending", "InService"))]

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
        self.replace_autoscaling_group_instances(self.desired_capacity - len(self.active_instances()), {})
        while len(self.active_instances()) > self.desired_capacity and (victim := self._victim()):
            self.terminate(victim)
        self._fill_warm_pool()

    def tick(self) -> None:
        """One round of the group's own processes."""
        was_launching = self._finish_launches()
        self._check_health()
        if was_launching and len(self.active_instances()) > self.desired_capacity:
            self.converge()
        self._rebalance()

    def replace_autoscaling_group_instances(self, count_needed: int, propagated_tags: dict[str, str]) -> None:
        if self.is_suspended("Launch"):
            return
        for _ in range(count_needed):
            counts = self._zone_counts()
            if self.warm_instances:
                self._enlist(self.warm_instances.pop(0))
            elif self.launch(min(counts, key=counts.__getitem__)) is None:
                return

    def launch(self, zone: str) -> Instance | None:
        if self.mode == "no-capacity":
            reason = f"{NO_CAPACITY} Launching EC2 instance failed."
            description = f"Launching a new EC2 instance.  Status Reason: {reason}"
            self._record(description, StatusCode="Failed", StatusMessage=reason)
            return None
        instance = self._run(zone)
        self._enlist(instance)
        return instance

    def terminate(self, instance: Instance) -> JsonObject:
        """A lifecycle hook holds the instance back. One that is retained has been through the hook already."""
        if self._has_hook("TERMINATING") and instance.lifecycle_state != "Terminating:Retained":
            instance.lifecycle_state = "Terminating:Wait"
        else:
            self.end(instance)
        return self._record(f"Terminating EC2 instance: {instance.instance_id}")

    def end(self, instance: Instance) -> None:
        self.instance_states.remove(instance)
        self.ec2_backend.terminate_instances([instance.instance_id])

    def complete_hook(self, instance: Instance, result: str) -> None:
        triggers = (self.instance_lifecycle_policy or {}).get("RetentionTriggers", {})
        if instance.lifecycle_state == "Pending:Wait" and result == "CONTINUE":
            instance.lifecycle_state = "InService"
        elif instance.lifecycle_state == "Pending:Wait":
            self.terminate(instance)
        elif instance.lifecycle_state != "Terminating:Wait":
            raise ValidationError(f"No active Lifecycle Action found with instance ID {instance.instance_id}")
        elif result == "ABANDON" and triggers.get("TerminateHookAbandon") == "retain":
            instance.lifecycle_state = "Terminating:Retained"
        else:
            self.end(instance)
        self.converge()

    def _run(self, zone: str) -> Instance:
        zones: list[str] = self.availability_zones  # type: ignore[has-type]
        # moto picks any of the group's zones, so it is shown only that one.
        self.availability_zones = [zone]
        try:
            super().replace_autoscaling_group_instances(1, self.get_propagated_tags())
        finally:
            self.availability_zones = zones
        instance = Instance(self.instance_states.pop().instance)
        if template := self.ec2_launch_template:
            instance.launch_template = {
                "LaunchTemplateId": template.id,
                "LaunchTemplateName": template.name,
                "Version": str(template.get_version(self.launch_template_version).number),
            }
        return instance

    def _enlist(self, instance: Instance) -> None:
        instance.lifecycle_state = "Pending"
        instance.protected_from_scale_in = self.new_instances_protected_from_scale_in
        self.instance_states.append(instance)
        self.boots_at[instance.instance_id] = time.monotonic() + self.boot_seconds
        self._record(f"Launching a new EC2 instance: {instance.instance_id}")

    def _fill_warm_pool(self) -> None:
        if self.warm_pool is None:
            self.warm_instances.clear()
            return
        prepared = self.warm_pool.max_group_prepared_capacity
        if prepared is None or prepared < 0:
            prepared = self.max_size
        while len(self.warm_instances) < max(self.warm_pool.min_size or 0, prepared - self.desired_capacity):
            zones = self.availability_zones
            instance = self._run(zones[len(self.warm_instances) % len(zones)])
            instance.lifecycle_state = "Warmed:Stopped"
            self.warm_instances.append(instance)

    def _finish_launches(self) -> bool:
        pending = [each for each in self.instance_states if each.lifecycle_state == "Pending"]
        for instance in pending:
            instance.lifecycle_state = "Pending:Wait" if self._has_hook("LAUNCHING") else "InService"
        return bool(pending)

    def _check_health(self) -> None:
        """Protection from scale-in does not stop it. An instance stays unhealthy once it has been marked."""
        for instance in [each for each in self.instance_states if each.lifecycle_state == "InService"]:
            if instance.fails_health_checks and not self.is_suspended("HealthCheck"):
                instance.health_status = "Unhealthy"
            is_kept = self.is_suspended("ReplaceUnhealthy") or self.is_suspended("Terminate")
            if instance.health_status == "Unhealthy" and not is_kept:
                self.terminate(instance)
                self.converge()

    def _rebalance(self) -> None:
        """Only launches. The group then has one too many, and ends one when the launch has finished."""
        if self.is_suspended("AZRebalance") or self.is_suspended("Launch") or self.mode == "no-capacity":
            return
        counts, victim = self._zone_counts(), self._victim()
        emptiest = min(counts, key=counts.__getitem__)
        is_settled = len(self.active_instances()) == self.desired_capacity
        if is_settled and victim and counts[victim.availability_zone] - counts[emptiest] > 1:
            self.launch(emptiest)

    def _victim(self) -> Instance | None:
        """The oldest unprotected instance, in the fullest zone that has one."""
        if self.is_suspended("Terminate"):
            return None
        counts = self._zone_counts()
        unprotected = [each for each in self.active_instances() if not each.protected_from_scale_in]
        return max(unprotected, key=lambda each: counts[each.availability_zone], default=None)

    def _zone_counts(self) -> Counter[str]:
        counts = Counter(dict.fromkeys(self.availability_zones, 0))
        counts.update(each.availability_zone for each in self.active_instances())
        return counts

    def _has_hook(self, transition: str) -> bool:
        hooks = self.autoscaling_backend.describe_lifecycle_hooks(self.name)
        return any(each.lifecycle_transition == f"autoscaling:EC2_INSTANCE_{transition}" for each in hooks)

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
