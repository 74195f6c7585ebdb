from orchestrator.kube.objects.meta import annotations_of, controller_of, labels_of, name_of
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.providers.cluster_api.api import (
    CONTROL_PLANE_LABEL,
    DEPLOYMENT_LABEL,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NAMESPACE,
    SET_LABEL,
    node_name_of,
)
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import GROUP, is_observed


def test_node_leads_to_its_machine_and_group(site, fleet, owner):
    (name,) = owner.add_group(1)

    node, machine, machine_set = fleet.node("workers-1"), owner.get(name), owner.machine_set()
    assert {
        "cluster.x-k8s.io/cluster-name": "sandbox",
        "cluster.x-k8s.io/cluster-namespace": NAMESPACE,
        "cluster.x-k8s.io/owner-kind": "MachineSet",
        "cluster.x-k8s.io/owner-name": name_of(machine_set),
    }.items() <= annotations_of(node).items()
    assert labels_of(node)[GROUP_LABEL] == GROUP
    assert [node["spec"]["providerID"]] == [machine["spec"]["providerID"]] == site.machines(GROUP)
    assert (machine["status"]["phase"], machine["status"]["nodeRef"]) == ("Running", {"name": "workers-1"})
    assert {DEPLOYMENT_LABEL: GROUP, SET_LABEL: name_of(machine_set)}.items() <= labels_of(machine).items()
    assert controller_of(machine_set)["name"] == GROUP


def test_size_and_annotations_of_a_deployment_pass_to_its_set(site, fleet, owner):
    owner.add_group(1)

    patch = {"metadata": {"annotations": {"example.com/note": "x"}}, "spec": {"replicas": 2}}
    fleet.patch(MACHINE_DEPLOYMENT, GROUP, patch, NAMESPACE)

    eventually(lambda: is_observed(owner.get(GROUP, MACHINE_DEPLOYMENT)))
    assert owner.machine_set()["spec"]["replicas"] == 2
    assert annotations_of(owner.machine_set())["example.com/note"] == "x"
    eventually(lambda: owner.get(GROUP, MACHINE_DEPLOYMENT)["status"]["readyReplicas"] == 2)
    assert site.launched(GROUP) == 2

    owner.annotate(GROUP, {"example.com/note": None}, MACHINE_DEPLOYMENT)
    eventually(lambda: "example.com/note" not in annotations_of(owner.machine_set()))


def test_deployment_overwrites_the_size_of_its_set(fleet, owner):
    owner.add_group(0)

    fleet.patch(MACHINE_SET, name_of(owner.machine_set()), {"spec": {"replicas": 1}}, NAMESPACE, "scale")

    eventually(lambda: owner.machine_set()["spec"]["replicas"] == 0)


def test_machine_has_no_provider_id_until_there_is_capacity(site, owner):
    owner.add_group(0)
    site.set_launch_mode(GROUP, "no-capacity")

    name = owner.grow()

    owner.await_phase(name, "Pending")
    assert "providerID" not in owner.get(name)["spec"]
    assert (site.machines(GROUP), site.launched(GROUP)) == ([], 0)
    site.set_launch_mode(GROUP, "join")
    owner.await_phase(name, "Running")


def test_stalled_machine_has_a_provider_id_and_no_node(site, owner):
    owner.add_group(0)
    site.set_launch_mode(GROUP, "stall")

    name = owner.grow()

    owner.await_phase(name, "Provisioned")
    assert site.machines(GROUP) == [owner.get(name)["spec"]["providerID"]]
    assert node_name_of(owner.get(name)) is None
    site.set_launch_mode(GROUP, "join")
    owner.await_phase(name, "Running")


def test_machine_set_scales_without_a_deployment(site, owner):
    (node,) = site.add_machine_set(GROUP, 1)

    owner.await_phase(owner.grow(), "Running")

    assert DEPLOYMENT_LABEL not in labels_of(owner.get(owner.machine_of(node)))
    assert controller_of(owner.machine_set()) is None


def test_control_plane_machine_belongs_to_no_set(site, fleet, owner):
    node = site.add_control_plane_node()

    assert CONTROL_PLANE_LABEL in labels_of(owner.get(owner.machine_of(node)))
    assert annotations_of(fleet.node(node))["cluster.x-k8s.io/owner-kind"] == "SandboxControlPlane"
