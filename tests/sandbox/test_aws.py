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
from tests.support.waiting import eventually

WEB = {"AutoScalingGroupName": "web"}


@pytest.fixture(scope="module")
def running_site(sandbox_crds):
    with aws.running(sandbox_crds) as site:
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    running_site.wipe()


def nodes(plane, group="web"):
    return {name_of(node) for node in plane.api.items(NODE, labelSelector=f"{GROUP_LABEL}={group}")}


def instances(site):
    return [each.rpartition("/")[2] for each in site.machines("web")]


def described(site):
    return site.client.describe_auto_scaling_groups(AutoScalingGroupNames=["web"])["AutoScalingGroups"][0]


def terminate(site, instance, decrement):
    site.client.terminate_instance_in_auto_scaling_group(InstanceId=instance, ShouldDecrementDesiredCapacity=decrement)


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


def test_rebalancing_can_be_suspended_and_resumed(site):
    site.add_group("web", 0)

    site.client.suspend_processes(**WEB, ScalingProcesses=["AZRebalance"])
    assert [each["ProcessName"] for each in described(site)["SuspendedProcesses"]] == ["AZRebalance"]

    site.client.resume_processes(**WEB, ScalingProcesses=["AZRebalance"])
    assert described(site)["SuspendedProcesses"] == []


def test_unknown_group_or_instance_is_invalid(site):
    site.add_group("web", 0)

    with invalid():
        site.client.set_desired_capacity(AutoScalingGroupName="other", DesiredCapacity=1)
    with invalid():
        site.client.set_instance_protection(**WEB, InstanceIds=["i-0123456789abcdef0"], ProtectedFromScaleIn=True)


def test_environment_leads_a_plain_client_to_the_managed_node_group(site, monkeypatch):
    site.add_group("web", 0, tags={"eks:cluster-name": "shop", "eks:nodegroup-name": "front"})
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    eks = boto3.Session().client("eks")
    assert eks.meta.endpoint_url == site.env["AWS_ENDPOINT_URL"]

    found = eks.describe_nodegroup(clusterName="shop", nodegroupName="front")["nodegroup"]
    assert (found["status"], found["resources"]["autoScalingGroups"]) == ("ACTIVE", [{"name": "web"}])

    site.set_nodegroup_status("web", "UPDATING")
    assert eks.describe_nodegroup(clusterName="shop", nodegroupName="front")["nodegroup"]["status"] == "UPDATING"


def test_wipe_leaves_no_group_or_node(site, plane):
    site.add_group("web", 1)

    site.wipe()

    assert not nodes(plane)
    assert site.client.describe_auto_scaling_groups()["AutoScalingGroups"] == []


def test_missing_moto_is_reported_with_the_command_that_installs_it(plane, monkeypatch):
    monkeypatch.setitem(sys.modules, "moto", None)

    with pytest.raises(Unavailable, match="pip install"), aws.running(plane):
        pass
