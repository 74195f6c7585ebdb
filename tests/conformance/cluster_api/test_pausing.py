from orchestrator.kube.objects.meta import name_of
from orchestrator.sandbox.providers.cluster_api.api import (
    CLUSTER,
    CLUSTER_NAME,
    MACHINE,
    MACHINE_DEPLOYMENT,
    MACHINE_SET,
    NAMESPACE,
    PAUSED,
)
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import GROUP, is_observed


def test_annotation_pauses_a_deployment_whatever_its_value(site, owner):
    owner.add_group(0)
    owner.annotate(GROUP, {PAUSED: "false"}, MACHINE_DEPLOYMENT)

    site.scale(GROUP, 1)

    owner.await_condition(GROUP, "Paused", MACHINE_DEPLOYMENT, status="True")
    owner.let_controllers_work()
    assert not is_observed(owner.get(GROUP, MACHINE_DEPLOYMENT))
    assert owner.machine_set()["spec"]["replicas"] == 0
    owner.annotate(GROUP, {PAUSED: None}, MACHINE_DEPLOYMENT)
    eventually(owner.names)


def test_deployment_reports_a_size_as_observed_while_its_paused_set_has_not_acted(site, owner):
    owner.add_group(0)
    name = name_of(owner.machine_set())
    owner.annotate(name, {PAUSED: ""}, MACHINE_SET)
    owner.await_condition(name, "Paused", MACHINE_SET, status="True")

    site.scale(GROUP, 1)

    eventually(lambda: is_observed(owner.get(GROUP, MACHINE_DEPLOYMENT)))
    owner.let_controllers_work()
    assert (owner.machine_set()["spec"]["replicas"], is_observed(owner.machine_set())) == (1, False)
    assert not owner.names()


def test_paused_machine_is_not_ended(owner):
    (name,) = owner.add_group(1)

    owner.delete(name, PAUSED)

    owner.await_condition(name, "Paused", status="True")
    owner.let_controllers_work()
    assert owner.get(name)["status"]["phase"] == "Running"
    owner.annotate(name, {PAUSED: None})
    owner.await_end(name)


def test_paused_cluster_pauses_everything_in_it(site, fleet, owner):
    (name,) = owner.add_group(1)

    fleet.patch(CLUSTER, CLUSTER_NAME, {"spec": {"paused": True}}, NAMESPACE)

    for kind, each in {MACHINE_DEPLOYMENT: GROUP, MACHINE_SET: name_of(owner.machine_set()), MACHINE: name}.items():
        owner.await_condition(each, "Paused", kind, status="True")
    site.scale(GROUP, 2)
    assert owner.names() == {name}
    fleet.patch(CLUSTER, CLUSTER_NAME, {"spec": {"paused": False}}, NAMESPACE)
    eventually(lambda: len(owner.names()) == 2)


def test_deployment_with_paused_rollouts_still_scales(fleet, owner):
    owner.add_group(1)

    fleet.patch(MACHINE_DEPLOYMENT, GROUP, {"spec": {"paused": True}}, NAMESPACE)

    owner.await_phase(owner.grow(), "Running")
