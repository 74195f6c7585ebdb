from orchestrator.kube.objects.meta import condition
from orchestrator.sandbox.providers.cluster_api.api import SKIP_REMEDIATION
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import GROUP


def test_unhealthy_machine_is_replaced_unless_it_is_annotated(site, fleet, owner):
    skipped, remediated = owner.add_group(2)
    owner.annotate(skipped, {SKIP_REMEDIATION: ""})
    site.add_health_check(GROUP, seconds=0)

    for node in ("workers-1", "workers-2"):
        fleet.set_ready(node, "Unknown")

    owner.await_end(remediated)
    eventually(lambda: site.launched(GROUP) == 3)
    assert skipped in owner.kept()
    owner.annotate(skipped, {SKIP_REMEDIATION: None})
    owner.await_end(skipped)


def test_annotation_comes_too_late_for_a_machine_whose_remediation_waits_for_a_preflight_check(site, fleet, owner):
    (name,) = owner.add_group(1)
    site.set_control_plane_version("v1.35.0", "v1.34.0")
    site.add_health_check(GROUP, seconds=0)
    fleet.set_ready("workers-1", "Unknown")
    owner.await_condition(name, "OwnerRemediated", status="False")
    assert owner.kept() == {name}

    owner.annotate(name, {SKIP_REMEDIATION: ""})
    site.set_control_plane_version("v1.35.0", "v1.35.0")

    owner.await_end(name)


def test_machine_of_an_old_set_is_not_remediated(site, fleet, owner):
    (name,) = owner.add_group(1)
    owner.edit_template("v1.34.1")
    site.add_health_check(GROUP, seconds=0)

    fleet.set_ready("workers-1", "Unknown")

    owner.await_condition(name, "HealthCheckSucceeded", status="False")
    owner.let_controllers_work()
    assert owner.kept() == {name}


def test_failed_machine_shows_it_in_a_condition_and_a_deprecated_field_but_not_in_its_phase(site, owner):
    owner.add_group(0)
    site.fail_launches(GROUP, "no such image")

    name = owner.grow()

    failure = eventually(
        lambda: owner.get(name).get("status", {}).get("deprecated", {}).get("v1beta1", {}).get("failureMessage")
    )
    machine = owner.get(name)
    assert failure.endswith("no such image")
    assert condition(machine, "InfrastructureReady")["message"] == "no such image"
    assert (machine["status"]["phase"], "failureMessage" in machine["status"]) == ("Pending", False)
