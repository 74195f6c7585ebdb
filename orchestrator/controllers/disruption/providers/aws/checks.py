"""What about an Auto Scaling group stands in the way of replacing one of its instances. Pure decisions."""

from collections import Counter
from collections.abc import Iterator, Mapping

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.providers.aws.client import Group, GroupInstance

_EKS_TAGS = ("eks:cluster-name", "eks:nodegroup-name")


def is_leaving(instance: GroupInstance) -> bool:
    return instance["LifecycleState"].startswith(("Terminat", "Detach"))


def node_group_of(group: Group) -> tuple[str, str] | None:
    """The EKS cluster and managed node group that it belongs to."""
    tags = {each["Key"]: each["Value"] for each in group.get("Tags", [])}
    cluster, name = (tags.get(key) for key in _EKS_TAGS)
    return (cluster, name) if cluster and name else None


def blockers(
    name: str, group: Group, instance: GroupInstance, command: CommandFields, is_admitted: bool
) -> Iterator[Blocker]:
    """`name` is the Node's. Once the command `is_admitted`, the group's size is of our own making."""
    title = f"Auto Scaling group {group['AutoScalingGroupName']}"
    grows = command.launch and not command.to_node_pool and not command.terminate_first
    if instance["LifecycleState"] != "InService":
        yield Blocker(reason=Reason.CANDIDATE_BUSY, message=f"{name} is {instance['LifecycleState']} in {title}")
    if group.get("DesiredCapacityType", "units") != "units" or int(instance.get("WeightedCapacity") or 1) != 1:
        message = f"{title} counts weights and not instances, so we cannot add or remove exactly one"
        yield Blocker(reason=Reason.CANNOT_TERMINATE, message=message)
    if instance["ProtectedFromScaleIn"] and not group.get("NewInstancesProtectedFromScaleIn"):
        message = f"somebody has protected {name} from scale-in; remove that protection"
        yield Blocker(check="do-not-disrupt", reason=Reason.BLOCKED, message=message)
    if is_admitted:
        return
    if command.launch and not command.to_node_pool and _is_suspended(group, "Launch"):
        yield Blocker(reason=Reason.CANNOT_LAUNCH, message=f"{title} has its Launch process suspended; resume it")
    if grows and group["DesiredCapacity"] >= group["MaxSize"]:
        message = f"{title} is at its maximum of {group['MaxSize']}; raise that, or use terminateFirst"
        yield Blocker(check="limits", reason=Reason.LIMIT_EXCEEDED, message=message)
    shrinks = not grows and not command.terminate_first and (command.to_node_pool or not command.awaits_capacity)
    if shrinks and group["DesiredCapacity"] <= group["MinSize"]:
        message = (
            f"{title} is at its minimum of {group['MinSize']}, and would replace {name}; lower that, or use `replace`"
        )
        yield Blocker(reason=Reason.CANNOT_TERMINATE, message=message)
    # A managed node group has a lifecycle hook that drains what rebalancing ends.
    is_alone = len(command.candidates) <= 1 and not command.rollout
    if not command.terminate_first and not node_group_of(group) and may_rebalance(group, instance, grows, is_alone):
        message = (
            f"without {name} the zones of {title} may be uneven, and AWS would then end another instance undrained; "
            "suspend its AZRebalance process"
        )
        yield Blocker(check="rebalance", reason=Reason.CANNOT_TERMINATE, message=message)


def may_rebalance(group: Group, instance: GroupInstance, grows: bool, is_alone: bool) -> bool:
    """Whether zones that are even now could end up two apart. A new instance goes to one of the emptiest.

    Unless the instance `is_alone`, others are going with it, and any outcome is possible.
    """
    counts = Counter(dict.fromkeys(group["AvailabilityZones"], 0))
    counts.update(each["AvailabilityZone"] for each in group["Instances"] if not is_leaving(each))
    if _is_suspended(group, "AZRebalance") or _skew(counts) > 1:
        return False
    if not is_alone:
        return len(counts) > 1
    emptiest = [zone for zone, count in counts.items() if count == min(counts.values())]
    for added in emptiest if grows else [None]:
        after = {
            zone: count + (zone == added) - (zone == instance["AvailabilityZone"]) for zone, count in counts.items()
        }
        if _skew(after) > 1:
            return True
    return False


def _skew(counts: Mapping[str, int]) -> int:
    return max(counts.values()) - min(counts.values())


def _is_suspended(group: Group, process: str) -> bool:
    return any(each["ProcessName"] == process for each in group.get("SuspendedProcesses", []))
