"""The simulated Auto Scaling groups answer as AWS's documentation says, and their instances are Nodes."""

import sys

import boto3
import pytest
from botocore.exceptions import ClientError

from orchestrator import Unavailable
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.sandbox.providers import aws
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

WEB = {"AutoScalingGroupName": "web"}
ZONES = ["us-east-1a", "us-east-1b"]


@pytest.fixture(scope="module")
def running_site(sandbox_crds):
    with aws.running(sandbox_crds) as site:
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.wipe()


@pytest.fixture
def session(site, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    return boto3.Session()


def nodes(plane, group="web"):
    return {name_of(node) for node in plane.api.items(NODE, labelSelector=f"{GROUP_LABEL}={group}")}


def instances(site):
    return [each.rpartition("/")[2] for each in site.machines("web")]


def described(site):
    return site.client.describe_auto_scaling_groups(AutoScalingGroupNames=["web"])["AutoScalingGroups"][0]


def terminate(site, instance, decrement):
    site.client.terminate_instance_in_auto_scaling_group(InstanceId=instance, ShouldDecrementDesiredCapacity=decrement)


def launch(site, token="token", **where):
    return site.client.launch_instances(**WEB, RequestedCapacity=1, ClientToken=token, **where)


def states(site):
    return [each["LifecycleState"] for each in described(site)["Instances"]]


def add_hook(site, transition):
    transition = f"autoscaling:EC2_INSTANCE_{transition}"
    site.client.put_lifecycle_hook(**WEB, LifecycleHookName="hook", LifecycleTransition=transition)


def complete_hook(site, instance, result):
    hook = WEB | {"LifecycleHookName": "hook"}
    site.client.complete_lifecycle_action(**hook, InstanceId=instance, LifecycleActionResult=result)


def invalid():
    return pytest.raises(ClientError, match=r"\(ValidationError\)")


def test_instances_are_nodes_and_fill_the_emptiest_zone(site, plane):
    first, second = site.add_group("web", 2, zones=["us-east-1a", "us-east-1b"], tags={"team": "shop"})

    node = plane.api.get(NODE, second)
    (found,) = site.client.describe_auto_scaling_instances(InstanceIds=[second])["AutoScalingInstances"]

    assert site.machines("web") == [f"aws:///us-east-1a/{first}", node["spec"]["providerID"]]
    assert (labels_of(node)[ZONE], labels_of(node)[INSTANCE_TYPE]) == ("us-east-1b", "m5.large")
    assert (found["AutoScalingGroupName"], found["LifecycleState"]) == ("web", "InService")
    assert [(tag["Key"], tag["Value"]) for tag in described(site)["Tags"]] == [("team", "shop")]


def test_size_stays_within_the_bounds(site):
    (only,) = site.add_group("web", 1, maximum=1, minimum=1)

    with invalid():
        site.client.set_desired_capacity(**WEB, DesiredCapacity=2)
    with invalid():
        terminate(site, only, decrement=True)
    with invalid():
        site.client.update_auto_scaling_group(**WEB, MaxSize=0)
    assert (site.size("web"), instances(site)) == (1, [only])

    site.client.update_auto_scaling_group(**WEB, MaxSize=2)
    site.client.set_desired_capacity(**WEB, DesiredCapacity=2)
    assert (described(site)["MaxSize"], site.launched("web")) == (2, 2)


def test_scale_in_ends_the_oldest_unprotected_instance(site, plane):
    first, _, third, fourth = site.add_group("web", 4)
    site.client.set_instance_protection(**WEB, InstanceIds=[first], ProtectedFromScaleIn=True)

    site.client.set_desired_capacity(**WEB, DesiredCapacity=3)
    eventually(lambda: nodes(plane) == {first, third, fourth})

    site.client.update_auto_scaling_group(**WEB, MaxSize=0)
    assert (site.size("web"), instances(site)) == (0, [first])

    site.client.set_instance_protection(**WEB, InstanceIds=[first], ProtectedFromScaleIn=False)
    assert (instances(site), site.launched("web")) == ([], 4)


def test_terminating_twice_decrements_once(site, plane):
    first, second = site.add_group("web", 2)

    terminate(site, second, decrement=True)
    with invalid():
        terminate(site, second, decrement=True)

    assert site.size("web") == 1
    eventually(lambda: nodes(plane) == {first})


def test_instance_terminated_without_decrement_is_replaced(site, plane):
    (old,) = site.add_group("web", 1)

    terminate(site, old, decrement=False)

    (new,) = instances(site)
    (ended,) = site.client_for("ec2").describe_instances(InstanceIds=[old])["Reservations"][0]["Instances"]
    assert new != old
    assert ended["State"]["Name"] == "terminated"
    eventually(lambda: nodes(plane) == {new})


def test_lack_of_capacity_shows_only_in_the_activities(site, plane):
    site.add_group("web", 0)
    site.set_launch_mode("web", "no-capacity")

    site.client.set_desired_capacity(**WEB, DesiredCapacity=1)

    (failed,) = site.client.describe_scaling_activities(**WEB)["Activities"]
    assert (failed["StatusCode"], described(site)["DesiredCapacity"], instances(site)) == ("Failed", 1, [])
    assert "sufficient m5.large capacity" in failed["StatusMessage"]

    site.set_launch_mode("web", "join")
    eventually(lambda: nodes(plane))
    (newest,) = site.client.describe_scaling_activities(**WEB, MaxRecords=1)["Activities"]
    assert newest["StatusCode"] == "Successful"


def test_stalled_and_booting_instances_have_no_node(site, plane):
    site.add_group("web", 0)
    site.add_group("slow", 0, boot_seconds=3600)
    site.set_launch_mode("web", "stall")
    site.scale("web", 1)
    site.scale("slow", 1)

    site.add_group("later", 1)
    assert not nodes(plane) | nodes(plane, "slow")

    site.set_launch_mode("web", "join")
    eventually(lambda: nodes(plane) == set(instances(site)))


def test_launch_adds_one_instance_for_each_client_token(site):
    site.add_group("web", 0, maximum=1, zones=ZONES)
    with invalid():
        launch(site)

    answer = launch(site, AvailabilityZones=ZONES[1:])

    assert launch(site, AvailabilityZones=ZONES[1:])["Instances"] == answer["Instances"]
    assert site.machines("web") == [f"aws:///{ZONES[1]}/{answer['Instances'][0]['InstanceIds'][0]}"]
    with pytest.raises(ClientError, match="IdempotentParameterMismatch"):
        launch(site, AvailabilityZones=ZONES[:1])
    with pytest.raises(ClientError, match="max size"):
        launch(site, "another", AvailabilityZones=ZONES[:1])
    assert site.size("web") == 1


def test_launch_without_capacity_leaves_the_size_and_its_token_keeps_the_failure(site):
    site.add_group("web", 0)
    site.set_launch_mode("web", "no-capacity")
    (error,) = launch(site)["Errors"]

    site.set_launch_mode("web", "join")

    assert (error["ErrorCode"], launch(site)["Errors"]) == ("InsufficientInstanceCapacity", [error])
    assert (site.size("web"), instances(site)) == (0, [])
    assert launch(site, "another")["Instances"]


@pytest.mark.filterwarnings("ignore:.*UnsupportedOperation does not match an error shape")
def test_launch_is_refused_for_mixed_markets_warm_pools_and_launch_configurations(site):
    site.add_group("web", 0)
    template = {"LaunchTemplateId": described(site)["LaunchTemplate"]["LaunchTemplateId"]}

    def mix(percent):
        policy = {
            "LaunchTemplate": {"LaunchTemplateSpecification": template},
            "InstancesDistribution": {"OnDemandPercentageAboveBaseCapacity": percent},
        }
        site.client.update_auto_scaling_group(**WEB, MixedInstancesPolicy=policy)

    mix(50)
    with pytest.raises(ClientError, match="On-Demand and Spot"):
        launch(site)
    mix(0)
    assert launch(site, "spot")["Instances"]

    site.client.put_warm_pool(**WEB, MaxGroupPreparedCapacity=0)
    with pytest.raises(ClientError, match="UnsupportedOperation"):
        launch(site)
    site.client.delete_warm_pool(**WEB)

    site.client.create_launch_configuration(LaunchConfigurationName="old", ImageId="ami-1", InstanceType="m5.large")
    site.client.update_auto_scaling_group(**WEB, LaunchConfigurationName="old")
    with pytest.raises(ClientError, match="launch configuration"):
        launch(site)
    assert not {"LaunchTemplate", "MixedInstancesPolicy"} & described(site).keys()


def test_machine_that_something_else_ends_is_replaced(site, plane):
    (old,) = site.add_group("web", 1)

    site.end(site.machines("web")[0])

    (new,) = instances(site)
    assert new != old
    eventually(lambda: nodes(plane) == {new})


def test_uneven_zones_are_rebalanced_once_that_process_is_resumed(site):
    first, second, third, fourth = site.add_group("web", 4, zones=ZONES)
    site.client.suspend_processes(**WEB, ScalingProcesses=["AZRebalance"])
    site.client.suspend_processes(**WEB, ScalingProcesses=["HealthCheck"])
    site.client.set_instance_protection(**WEB, InstanceIds=[first], ProtectedFromScaleIn=True)
    site.client.terminate_instance_in_auto_scaling_group(
        **WEB, InstanceIds=[second, fourth], ShouldDecrementDesiredCapacity=True
    )
    site.tick()
    assert instances(site) == [first, third]

    site.client.resume_processes(**WEB, ScalingProcesses=["AZRebalance"])

    eventually(lambda: third not in instances(site))
    assert [each["AvailabilityZone"] for each in described(site)["Instances"]] == ZONES
    assert [each["ProcessName"] for each in described(site)["SuspendedProcesses"]] == ["HealthCheck"]


def test_failing_instance_is_replaced_unless_health_checks_are_suspended_or_it_is_in_standby(site):
    serving, standing_by = site.add_group("web", 2)
    site.client.enter_standby(**WEB, InstanceIds=[standing_by], ShouldDecrementDesiredCapacity=True)
    site.client.suspend_processes(**WEB, ScalingProcesses=["HealthCheck"])
    site.set_failing(serving)
    site.set_failing(standing_by)
    assert instances(site) == [serving, standing_by]

    site.client.resume_processes(**WEB, ScalingProcesses=["HealthCheck"])
    site.tick()

    assert (serving in instances(site), standing_by in instances(site), site.launched("web")) == (False, True, 3)


def test_instance_in_a_launch_hook_joins_but_cannot_be_protected(site, plane):
    site.add_group("web", 0)
    add_hook(site, "LAUNCHING")
    site.scale("web", 1)
    (new,) = eventually(lambda: nodes(plane))

    with pytest.raises(ClientError, match="not in InService"):
        site.client.set_instance_protection(**WEB, InstanceIds=[new], ProtectedFromScaleIn=True)

    complete_hook(site, new, "CONTINUE")
    assert states(site) == ["InService"]


def test_hook_holds_an_instance_and_a_lifecycle_policy_retains_it(site):
    (old,) = site.add_group("web", 1)
    add_hook(site, "TERMINATING")
    policy = {"RetentionTriggers": {"TerminateHookAbandon": "retain"}}
    site.client.update_auto_scaling_group(**WEB, InstanceLifecyclePolicy=policy)

    terminate(site, old, decrement=True)
    assert states(site) == ["Terminating:Wait"]

    complete_hook(site, old, "ABANDON")
    assert (states(site), instances(site), site.size("web")) == (["Terminating:Retained"], [old], 0)

    terminate(site, old, decrement=False)
    assert instances(site) == []


def test_warm_pool_refills_the_group_from_an_older_template_version(site):
    (old,) = site.add_group("web", 1)
    site.client.put_warm_pool(**WEB, MinSize=1, MaxGroupPreparedCapacity=0)
    template = described(site)["LaunchTemplate"]["LaunchTemplateId"]
    site.client_for("ec2").create_launch_template_version(
        LaunchTemplateId=template, LaunchTemplateData={"ImageId": "ami-2", "InstanceType": "m5.large"}
    )

    terminate(site, old, decrement=False)

    group, pool = described(site), site.client.describe_warm_pool(**WEB)
    assert [each["LaunchTemplate"]["Version"] for each in group["Instances"] + pool["Instances"]] == ["1", "2"]
    assert group["WarmPoolConfiguration"]["MinSize"] == 1


def test_listings_can_begin_with_an_empty_page(site):
    site.add_group("web", 0)
    site.client.start_instance_refresh(**WEB)
    site.send_empty_pages()

    first = site.client.describe_instance_refreshes(**WEB)
    second = site.client.describe_instance_refreshes(**WEB, NextToken=first["NextToken"])

    assert (first["InstanceRefreshes"], second["InstanceRefreshes"][0]["Status"]) == ([], "InProgress")
    assert site.client.describe_auto_scaling_groups()["AutoScalingGroups"] == []


def test_rights_are_checked_before_the_parameters(site, session):
    (only,) = site.add_group("web", 1)
    autoscaling, ec2 = session.client("autoscaling"), session.client("ec2")
    unknown = WEB | {"InstanceIds": ["i-0123456789abcdef0"], "ShouldDecrementDesiredCapacity": False}
    with invalid():
        autoscaling.terminate_instance_in_auto_scaling_group(**unknown)
    with pytest.raises(ClientError, match="DryRunOperation"):
        ec2.reboot_instances(InstanceIds=[only], DryRun=True)

    site.set_rights(allowed=["ec2:RebootInstances"], denied=["ec2:RebootInstances"])

    with pytest.raises(ClientError, match=r"\(AccessDenied\)"):
        autoscaling.terminate_instance_in_auto_scaling_group(**unknown)
    with pytest.raises(ClientError, match="UnauthorizedOperation"):
        ec2.reboot_instances(InstanceIds=[only], DryRun=True)
    with pytest.raises(ClientError, match="AccessDeniedException"):
        session.client("eks").describe_nodegroup(clusterName="shop", nodegroupName="front")
    assert described(site)["DesiredCapacity"] == 1


def test_unknown_group_or_instance_is_invalid(site):
    site.add_group("web", 0)

    with invalid():
        site.client.set_desired_capacity(AutoScalingGroupName="other", DesiredCapacity=1)
    with invalid():
        site.client.set_instance_protection(**WEB, InstanceIds=["i-0123456789abcdef0"], ProtectedFromScaleIn=True)


def test_environment_leads_a_plain_client_to_the_managed_node_group(site, session):
    site.add_group("web", 0, tags={"eks:cluster-name": "shop", "eks:nodegroup-name": "front"})
    eks = session.client("eks")
    assert eks.meta.endpoint_url == site.env["AWS_ENDPOINT_URL"]

    found = eks.describe_nodegroup(clusterName="shop", nodegroupName="front")["nodegroup"]
    assert (found["status"], found["resources"]["autoScalingGroups"]) == ("ACTIVE", [{"name": "web"}])

    site.set_nodegroup_status("web", "DEGRADED", {"Ec2SubnetNotFound": "No subnet"})
    found = eks.describe_nodegroup(clusterName="shop", nodegroupName="front")["nodegroup"]
    assert (found["status"], found["health"]["issues"][0]["code"]) == ("DEGRADED", "Ec2SubnetNotFound")


def test_wipe_leaves_no_group_or_node(site, plane):
    site.add_group("web", 1)

    site.wipe()

    assert not nodes(plane)
    assert site.client.describe_auto_scaling_groups()["AutoScalingGroups"] == []


def test_missing_moto_is_reported_with_the_command_that_installs_it(plane, monkeypatch):
    monkeypatch.setitem(sys.modules, "moto", None)

    with pytest.raises(Unavailable, match="pip install"), aws.running(plane):
        pass
