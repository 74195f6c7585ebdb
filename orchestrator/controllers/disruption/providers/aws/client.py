"""The few calls that we make to AWS. boto3 finds the credentials, and is imported only when a node needs it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NotRequired

from typing_extensions import TypedDict

from orchestrator.api.foreign_text import clean
from orchestrator.controllers.disruption.providers.base import NotConfigured, ProviderError
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests

_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException")
_BUSY = ("ScalingActivityInProgress", "ResourceContention", "IdempotentCallInProgress")
_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
# The quota is shared by everything in the account and region.
_THROTTLED_SECONDS = 5
_PROTECTED_AT_ONCE = 50
_NO_INSTANCE = "i-00000000000000000"
_TERMINATE = "terminate_instance_in_auto_scaling_group"


class LaunchTemplate(TypedDict, total=False):
    LaunchTemplateId: str
    Version: str


class GroupInstance(TypedDict):
    InstanceId: str
    AvailabilityZone: str
    LifecycleState: str
    ProtectedFromScaleIn: bool
    WeightedCapacity: NotRequired[str]
    LaunchConfigurationName: NotRequired[str]
    LaunchTemplate: NotRequired[LaunchTemplate]


class Group(TypedDict):
    AutoScalingGroupName: str
    MinSize: int
    MaxSize: int
    DesiredCapacity: int
    AvailabilityZones: list[str]
    Instances: list[GroupInstance]
    LaunchConfigurationName: NotRequired[str]
    LaunchTemplate: NotRequired[LaunchTemplate]
    MixedInstancesPolicy: NotRequired[Mapping[str, Any]]
    WarmPoolConfiguration: NotRequired[Mapping[str, Any]]
    NewInstancesProtectedFromScaleIn: NotRequired[bool]
    DesiredCapacityType: NotRequired[str]
    SuspendedProcesses: NotRequired[list[Mapping[str, str]]]
    Tags: NotRequired[list[Mapping[str, str]]]


class NotLaunched(Exception):
    """A launch has been answered, and nothing has come of it."""


class AutoScaling:
    """One Auto Scaling group, named `REGION/NAME`. Every method raises KubeError for a failed call."""

    def __init__(self, group: str | None) -> None:
        self._region, _, self._name = (group or "").partition("/")

    @staticmethod
    def group_of(region: str, instance_id: str) -> str | None:
        found = _listed(region, "describe_auto_scaling_instances", "AutoScalingInstances", InstanceIds=[instance_id])
        return next(
            (f"{region}/{each['AutoScalingGroupName']}" for each in found if each["InstanceId"] == instance_id), None
        )

    def describe(self) -> Group | None:
        names = [self._name]
        return next(
            _listed(self._region, "describe_auto_scaling_groups", "AutoScalingGroups", AutoScalingGroupNames=names),
            None,
        )

    def last_failure(self) -> str | None:
        """A launch of the group's own that fails shows nowhere else."""
        latest = next(self._listed("describe_scaling_activities", "Activities", MaxRecords=1), None)
        if latest and latest["StatusCode"] in ("Failed", "Cancelled"):
            return clean(latest.get("StatusMessage", ""))
        return None

    def refresh_status(self) -> str | None:
        """Of its latest instance refresh."""
        latest = next(self._listed("describe_instance_refreshes", "InstanceRefreshes", MaxRecords=1), None)
        return latest["Status"] if latest else None

    def warm_instances(self) -> list[GroupInstance]:
        return list(self._listed("describe_warm_pool", "Instances"))

    def resolved(self, template: LaunchTemplate) -> LaunchTemplate:
        """With the number that `$Latest` or `$Default` stands for."""
        version = template.get("Version", "$Default")
        if version.isdecimal():
            return template
        arguments = {"LaunchTemplateId": template["LaunchTemplateId"], "Versions": [version]}
        found = _call("ec2", self._region, "describe_launch_template_versions", **arguments)
        return {**template, "Version": str(found["LaunchTemplateVersions"][0]["VersionNumber"])}

    def node_group(self, cluster: str, node_group: str) -> tuple[str, list[str]]:
        """Its status, and the codes of its health issues."""
        found = _call("eks", self._region, "describe_nodegroup", clusterName=cluster, nodegroupName=node_group)
        issues = found["nodegroup"].get("health", {}).get("issues", [])
        return found["nodegroup"]["status"], [clean(each["code"]) for each in issues]

    def launch(self, token: str, zone: str) -> str:
        """Returns the instance's id. For eight hours a token gets the same answer again. Raises NotLaunched."""
        try:
            answer = self._on_group(
                "launch_instances", RequestedCapacity=1, ClientToken=token, AvailabilityZones=[zone]
            )
        except ProviderError as error:
            if error.status != 400:
                raise
            raise NotLaunched(str(error)) from None
        for launched in answer.get("Instances", []):
            for instance_id in launched["InstanceIds"]:
                return str(instance_id)
        if errors := answer.get("Errors"):
            raise NotLaunched(clean(errors[0].get("ErrorMessage") or errors[0].get("ErrorCode", "")))
        # When EC2 is slow, AWS answers with only the token, and the launch goes on.
        message = "AWS has not finished launching the instance"
        raise Conflict(message, 409, message)

    def protect(self, instance_ids: Sequence[str], protected: bool) -> None:
        for start in range(0, len(instance_ids), _PROTECTED_AT_ONCE):
            some = list(instance_ids[start : start + _PROTECTED_AT_ONCE])
            self._on_group("set_instance_protection", InstanceIds=some, ProtectedFromScaleIn=protected)

    def suspend(self, processes: Sequence[str], suspended: bool) -> None:
        # With no process named, AWS takes all of them.
        if processes:
            self._on_group("suspend_processes" if suspended else "resume_processes", ScalingProcesses=list(processes))

    def terminate(self, instance_id: str, shrink: bool) -> None:
        _call("autoscaling", self._region, _TERMINATE, InstanceId=instance_id, ShouldDecrementDesiredCapacity=shrink)

    def reboot(self, instance_id: str) -> None:
        _call("ec2", self._region, "reboot_instances", InstanceIds=[instance_id])

    def try_terminating(self) -> None:
        """Raises KubeError if we lack the right. Auto Scaling has no dry run, but checks that before the instance."""
        with _unless_denied():
            self._on_group(_TERMINATE, InstanceIds=[_NO_INSTANCE], ShouldDecrementDesiredCapacity=False)

    def try_protecting(self) -> None:
        """Raises KubeError if we lack the right."""
        with _unless_denied():
            self.protect([_NO_INSTANCE], protected=True)

    def try_rebooting(self, instance_id: str) -> None:
        """Raises KubeError if we lack the right."""
        with _unless_denied():
            _call("ec2", self._region, "reboot_instances", InstanceIds=[instance_id], DryRun=True)

    def _on_group(self, operation: str, **arguments: object) -> Any:
        return _call("autoscaling", self._region, operation, AutoScalingGroupName=self._name, **arguments)

    def _listed(self, operation: str, key: str, **arguments: object) -> Iterator[Any]:
        return _listed(self._region, operation, key, AutoScalingGroupName=self._name, **arguments)


@contextmanager
def _unless_denied() -> Iterator[None]:
    try:
        yield
    except KubeError as error:
        if error.status not in (400, 409, 412):
            raise


def _listed(region: str, operation: str, key: str, **arguments: object) -> Iterator[Any]:
    """Any page may be empty, the first one too."""
    while True:
        page = _call("autoscaling", region, operation, **arguments)
        yield from page.get(key, [])
        if not page.get("NextToken"):
            return
        arguments["NextToken"] = page["NextToken"]


def _call(service: str, region: str, operation: str, **arguments: object) -> Any:
    client = _client(service, region, os.environ.get("AWS_ENDPOINT_URL"))
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        return getattr(client, operation)(**arguments)
    except ClientError as error:
        raise _translated(operation, error.response) from None
    except BotoCoreError as error:
        raise ProviderError(f"no answer from AWS to {operation}: {clean(str(error))}") from None


def _translated(operation: str, response: Mapping[str, Any]) -> KubeError:
    code, text = response["Error"].get("Code", ""), response["Error"].get("Message", "")
    message = f"AWS answered {operation} with {code}: {clean(text, limit=400)}"
    if code in _THROTTLED:
        throttled = TooManyRequests(message, 429, message)
        throttled.retry_after = _THROTTLED_SECONDS
        return throttled
    if code in _BUSY:
        return Conflict(message, 409, message)
    status = 403 if code in _DENIED else response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
    return ProviderError(message, status, message)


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
    # Most of the calls take no idempotency token, so only we can tell when one may be repeated.
    config = Config(connect_timeout=3, read_timeout=10, retries={"total_max_attempts": 1, "mode": "standard"})
    return session.client(service, region_name=region, config=config)
