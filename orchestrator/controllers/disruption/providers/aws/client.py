"""The few calls that we make to AWS. boto3 finds the credentials, and is imported only when a node needs it."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NotRequired

from typing_extensions import TypedDict

from orchestrator.controllers.disruption.providers.base import NotConfigured, ProviderError
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests

_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException")
_BUSY = ("ScalingActivityInProgress", "ResourceContention")
# The quota is shared by everything in the account and region.
_THROTTLED_SECONDS = 5
_PROTECTED_AT_ONCE = 50


class GroupInstance(TypedDict):
    InstanceId: str
    AvailabilityZone: str
    LifecycleState: str
    ProtectedFromScaleIn: bool
    WeightedCapacity: NotRequired[str]


class Group(TypedDict):
    AutoScalingGroupName: str
    MinSize: int
    MaxSize: int
    DesiredCapacity: int
    AvailabilityZones: list[str]
    Instances: list[GroupInstance]
    NewInstancesProtectedFromScaleIn: NotRequired[bool]
    DesiredCapacityType: NotRequired[str]
    SuspendedProcesses: NotRequired[list[Mapping[str, str]]]
    Tags: NotRequired[list[Mapping[str, str]]]


class AutoScaling:
    """One Auto Scaling group, named `REGION/NAME`. Every method raises KubeError for a failed call."""

    def __init__(self, group: str) -> None:
        self._region, _, self._name = group.partition("/")

    @staticmethod
    def group_of(region: str, instance_id: str) -> str | None:
        found = _call("autoscaling", region, "describe_auto_scaling_instances", InstanceIds=[instance_id])
        names = [
            each["AutoScalingGroupName"] for each in found["AutoScalingInstances"] if each["InstanceId"] == instance_id
        ]
        return f"{region}/{names[0]}" if names else None

    def describe(self) -> Group | None:
        found = _call("autoscaling", self._region, "describe_auto_scaling_groups", AutoScalingGroupNames=[self._name])
        return next(iter(found["AutoScalingGroups"]), None)

    def last_failure(self) -> str | None:
        """A launch that fails shows nowhere else."""
        latest = self._on_group("describe_scaling_activities", MaxRecords=1)["Activities"][:1]
        return next(
            (each.get("StatusMessage") for each in latest if each["StatusCode"] in ("Failed", "Cancelled")), None
        )

    def node_group_status(self, cluster: str, node_group: str) -> str:
        found = _call("eks", self._region, "describe_nodegroup", clusterName=cluster, nodegroupName=node_group)
        return str(found["nodegroup"]["status"])

    def set_size(self, size: int) -> None:
        self._on_group("set_desired_capacity", DesiredCapacity=size)

    def set_maximum(self, size: int) -> None:
        self._on_group("update_auto_scaling_group", MaxSize=size)

    def protect(self, instance_ids: Sequence[str], protected: bool) -> None:
        for start in range(0, len(instance_ids), _PROTECTED_AT_ONCE):
            some = list(instance_ids[start : start + _PROTECTED_AT_ONCE])
            self._on_group("set_instance_protection", InstanceIds=some, ProtectedFromScaleIn=protected)

    def terminate(self, instance_id: str, shrink: bool) -> None:
        arguments = {"InstanceId": instance_id, "ShouldDecrementDesiredCapacity": shrink}
        _call("autoscaling", self._region, "terminate_instance_in_auto_scaling_group", **arguments)

    def reboot(self, instance_id: str) -> None:
        _call("ec2", self._region, "reboot_instances", InstanceIds=[instance_id])

    def _on_group(self, operation: str, **arguments: object) -> Any:
        return _call("autoscaling", self._region, operation, AutoScalingGroupName=self._name, **arguments)


def _call(service: str, region: str, operation: str, **arguments: object) -> Any:
    client = _client(service, region, os.environ.get("AWS_ENDPOINT_URL"))
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        return getattr(client, operation)(**arguments)
    except ClientError as error:
        raise _translated(operation, error.response) from error
    except BotoCoreError as error:
        raise ProviderError(f"no answer from AWS to {operation}: {error}") from error


def _translated(operation: str, response: Mapping[str, Any]) -> KubeError:
    code, text = response["Error"].get("Code", ""), response["Error"].get("Message", "")
    message = f"AWS answered {operation} with {code}: {text}"[:500]
    if code in _THROTTLED:
        throttled = TooManyRequests(message, 429, message)
        throttled.retry_after = _THROTTLED_SECONDS
        return throttled
    if code in _BUSY:
        return Conflict(message, 409, message)
    return ProviderError(message, response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400), message)


@cache
def _client(service: str, region: str, endpoint: str | None) -> Any:
    """`endpoint` only keeps clients apart. boto3 reads that variable itself."""
    try:
        from boto3 import Session
        from botocore.config import Config
    except ImportError:
        raise NotConfigured("boto3 is missing; install the extra `aws`, as in pip install '.[aws]'") from None
    session = Session()
    if session.get_credentials() is None:
        raise NotConfigured("the workers have no AWS credentials")
    # None of the calls takes an idempotency token, so only we can tell when one may be repeated.
    config = Config(connect_timeout=3, read_timeout=10, retries={"total_max_attempts": 1, "mode": "standard"})
    return session.client(service, region_name=region, config=config)
