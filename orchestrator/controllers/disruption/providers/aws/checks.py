"""What about an Auto Scaling group stands in the way of replacing one of its instances. Pure decisions."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.providers.aws.client import Group, GroupInstance, LaunchTemplate

_EKS_TAGS = ("eks:cluster-name", "eks:nodegroup-name")
REBALANCE = "AZRebalance"
_REFRESHING = ("Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress")


def is_leaving(instance: GroupInstance) -> bool:
    return instance["LifecycleState"].startswith(("Terminat", "Detach"))


def counted(group: Group) -> list[GroupInstance]:
    """The instances that its desired capacity is about."""
    return [each for each in group["Instances"] if not is_leaving(each) and "Standby" not in each["LifecycleState"]]


def suspended(group: Group) -> set[str]:
    return {each["ProcessName"] for each in group.get("SuspendedProcesses", [])}


def title_of(group: Group) -> str:
    return f"Auto Scaling group {group['AutoScalingGroupName']}"


def node_group_of(group: Group) -> tuple[str, str] | None:
    """The EKS cluster and managed node group that it belongs to."""
    tags = {each["Key"]: each["Value"] for each in group.get("Tags", [])}
    cluster, name = (tags.get(key) for key in _EKS_TAGS)
    return (cluster, name) if cluster and name else None


def blockers(
    name: str, group: Group, instance: GroupInstance, command: CommandFields, is_admitted: bool
) -> Iterator[Blocker]:
    """`name` is the Node's. Once the command `is_admitted`, the group's size is of our own making."""
    title = title_of(group)
    if instance["LifecycleState"] != "InService":
        yield Blocker(reason=Reason.CANDIDATE_BUSY, message=f"{name} is {instance['LifecycleState']} in {title}")
    if group.get("DesiredCapacityType", "units") != "units" or int(instance.get("WeightedCapacity") or 1) != 1:
        message = f"{title} counts weights and not instances, so we cannot add or remove exactly one"
        yield Blocker(reason=Reason.CANNOT_TERMINATE, message=message)
    if is_admitted:
        return
    if command.launches_in_group and "Launch" in suspended(group):
        yield Blocker(reason=Reason.CANNOT_LAUNCH, message=f"{title} has its Launch process suspended; resume it")
    if command.refills:
        return
    if command.launches_in_group:
        yield from _growth_blockers(group, instance["AvailabilityZone"])
        return
    if (command.to_node_pool or not command.awaits_capacity) and group["DesiredCapacity"] <= group["MinSize"]:
        message = (
            f"{title} is at its minimum of {group['MinSize']}, and would replace {name}; lower that, or use `replace`"
        )
        yield Blocker(reason=Reason.CANNOT_TERMINATE, message=message)
    is_alone = len(command.candidates) <= 1 and not command.rollout
    if blocker := rebalance_blocker(name, group, instance, is_alone):
        yield blocker


def _growth_blockers(group: Group, zone: str) -> Iterator[Blocker]:
    """We write neither a size nor a maximum, since AWS would end instances of its own choice if one came late."""
    title = title_of(group)
    if kind := _why_it_refuses_launches(group, zone):
        message = (
            f"{title} {kind}, so AWS launches no replacement on request; use --provider autoscaler or --terminate-first"
        )
        yield Blocker(reason=Reason.CANNOT_LAUNCH, message=message)
    if group["DesiredCapacity"] >= group["MaxSize"]:
        message = f"{title} is at its maximum of {group['MaxSize']}; raise that, or use --terminate-first"
        yield Blocker(reason=Reason.LIMIT_EXCEEDED, message=message)


def _why_it_refuses_launches(group: Group, zone: str) -> str | None:
    if zone not in group["AvailabilityZones"]:
        return f"no longer has the zone {zone}"
    if group.get("LaunchConfigurationName"):
        return "has a launch configuration"
    if group.get("WarmPoolConfiguration"):
        return "has a warm pool"
    shares = group.get("MixedInstancesPolicy", {}).get("InstancesDistribution", {})
    on_demand = shares.get("OnDemandPercentageAboveBaseCapacity", 100)
    if on_demand < 100 and (on_demand or shares.get("OnDemandBaseCapacity")):
        return "mixes On-Demand and Spot instances"
    return None


def protection(name: str, group: Group, instance: GroupInstance) -> Blocker | None:
    if not instance["ProtectedFromScaleIn"] or group.get("NewInstancesProtectedFromScaleIn"):
        return None
    message = f"somebody has protected {name} from scale-in; remove that protection"
    return Blocker(check="do-not-disrupt", reason=Reason.BLOCKED, message=message)


def refresh_blockers(group: Group, status: str | None) -> Iterator[Blocker]:
    if status in _REFRESHING:
        message = f"{title_of(group)} has an instance refresh that is {status}; let it finish, or cancel it"
        yield Blocker(reason=Reason.BLOCKED, message=message)


def templates_of(group: Group) -> list[LaunchTemplate]:
    """Those that it launches from. A mixed policy may have one for each instance type."""
    mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    specified = (each.get("LaunchTemplateSpecification") for each in (mixed, *mixed.get("Overrides", [])))
    return list(filter(None, [group.get("LaunchTemplate"), *specified]))


def warm_pool_blocker(
    group: Group, warm: Iterable[GroupInstance], templates: Sequence[LaunchTemplate]
) -> Blocker | None:
    """A refill comes from the warm pool, whose instances keep their image. The `templates` have numbered versions."""
    current = {(each["LaunchTemplateId"], each["Version"]) for each in templates}
    for instance in (each for each in warm if "Terminat" not in each["LifecycleState"]):
        if own := instance.get("LaunchTemplate"):
            is_current = (own.get("LaunchTemplateId"), own.get("Version")) in current
        else:
            is_current = instance.get("LaunchConfigurationName") == group.get("LaunchConfigurationName")
        if not is_current:
            message = (
                f"the warm pool of {title_of(group)} would supply {instance['InstanceId']}, which is of an older "
                "launch template; replace the pool's instances first"
            )
            return Blocker(reason=Reason.CANNOT_LAUNCH, message=message)
    return None


def node_group_blockers(title: str, status: str, command: CommandFields) -> Iterator[Blocker]:
    """Replacing its nodes is how a DEGRADED group often recovers, but it may be unable to refill."""
    advice = (
        "leave out --terminate-first, since it may not refill" if status == "DEGRADED" else "wait until it is ACTIVE"
    )
    if status != "ACTIVE" and (status != "DEGRADED" or command.refills):
        yield Blocker(reason=Reason.BLOCKED, message=f"{title} is {status}; {advice}")


def rebalance_blocker(name: str, group: Group, instance: GroupInstance, is_alone: bool) -> Blocker | None:
    """If zones that are even now could end up uneven without the instance.

    Unless it `is_alone`, others are going with it, and any outcome is possible.
    """
    if REBALANCE in suspended(group) or is_uneven(group):
        return None
    may_be_uneven = is_uneven(group, without=instance) if is_alone else len(group["AvailabilityZones"]) > 1
    if not may_be_uneven:
        return None
    message = (
        f"without {name} the zones of {title_of(group)} may be uneven, and AWS would then end another instance "
        "undrained; suspend its AZRebalance process"
    )
    return Blocker(check="rebalance", reason=Reason.CANNOT_TERMINATE, message=message)


def is_uneven(group: Group, without: GroupInstance | None = None) -> bool:
    """Whether two of its zones are more than one instance apart, which is what AWS rebalances."""
    counts = Counter(dict.fromkeys(group["AvailabilityZones"], 0))
    counts.update(each["AvailabilityZone"] for each in counted(group) if each is not without)
    return max(counts.values()) - min(counts.values()) > 1
