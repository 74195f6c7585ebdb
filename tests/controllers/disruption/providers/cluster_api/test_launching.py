"""Groups that would make no Machine, or not keep it, and Machines that fail."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.cluster_api import machines, preflight
from orchestrator.controllers.disruption.providers.cluster_api.api import Management
from orchestrator.controllers.disruption.providers.cluster_api.owners import Group
from orchestrator.sandbox.providers.cluster_api.api import MACHINE_DEPLOYMENT, MACHINE_SET, SKIP_PREFLIGHT
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.groups import NAME

pytestmark = pytest.mark.providers("cluster-api")
FIRST = {"launch": True, "terminate_first": True}


def test_machine_that_preflight_checks_would_not_make_again_is_refused_until_they_are_skipped(site, owner, stepper):
    (old,) = site.add_group(NAME, 1)
    site.set_control_plane_version("v1.35.0", "v1.34.0")

    for number, fields in enumerate([FIRST, {"launch": True}]):
        reason, message = stepper.refusal(str(number), candidates=[old], **fields)
        assert (reason, "is being upgraded to v1.35.0" in message) == ("Blocked", True)
    assert not stepper.plan(candidates=[old]).plan.blockers

    owner.annotate(NAME, {SKIP_PREFLIGHT: "ControlPlaneIsStable"}, MACHINE_DEPLOYMENT)
    eventually(lambda: SKIP_PREFLIGHT in owner.machine_set()["metadata"]["annotations"])
    stepper.start(candidates=[old], **FIRST)
    assert (stepper.finish().phase, site.launched(NAME)) == (Phase.SUCCEEDED, 2)


def test_machine_that_is_to_go_first_is_kept_while_an_upgrade_that_began_during_its_drain_lasts(
    site, fleet, owner, proxy, stepper
):
    (name,) = owner.add_group(1)
    fleet.workload("web")
    proxy.on("POST .*/eviction", before=lambda _: site.set_control_plane_version("v1.35.0", "v1.34.0"))
    stepper.start(candidates=["workers-1"], **FIRST)

    stepper.until(lambda status: "would make no other" in status.message)
    assert owner.kept() == {name}

    proxy.heal()
    site.set_control_plane_version("v1.35.0", "v1.35.0")
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_control_plane_that_cannot_be_read_refuses_only_a_machine_that_would_go_first(site, proxy, stepper):
    (old,) = site.add_group(NAME, 1)
    proxy.on("GET .*/sandboxcontrolplanes", status=403)

    reason, message = stepper.refusal(candidates=[old], **FIRST)

    assert (reason, "the right to get SandboxControlPlane default/sandbox" in message) == ("Blocked", True)
    assert not stepper.plan(candidates=[old], launch=True).plan.blockers


def test_size_that_a_cluster_class_would_put_back_is_not_changed(site, stepper):
    old, other = site.add_group(NAME, 2)
    site.set_topology(NAME, replicas=None)
    assert not stepper.plan(candidates=[old], launch=True).plan.blockers

    site.set_topology(NAME, replicas=2)

    reason, message = stepper.refusal("replace", candidates=[old], launch=True)
    assert (reason, "topology of Cluster default/sandbox" in message) == ("CannotLaunch", True)
    assert stepper.refusal("delete", candidates=[other])[0] == "CannotTerminate"
    stepper.start(candidates=[old], **FIRST)
    assert (stepper.finish().phase, site.size(NAME), site.launched(NAME)) == (Phase.SUCCEEDED, 2, 3)


def test_machine_that_has_failed_is_rolled_back_at_once_with_its_providers_words(group, stepper):
    group.start().site.fail_launches(NAME, "no such image")
    group.submit()

    status = stepper.finish()

    assert (status.reason, "no such image" in status.message) == ("ReplacementLost", True)
    group.assert_unchanged()


def test_machine_that_never_started_leaves_what_its_provider_was_waiting_for(group, fleet, owner, stepper):
    before = {owner.machine_of(each) for each in group.start().nodes}
    group.site.set_launch_mode(NAME, "no-capacity")
    group.submit()
    group.until_grown()
    (new,) = eventually(lambda: owner.names() - before)
    owner.await_condition(new, "InfrastructureReady", reason="NoCapacity")

    stepper.advance(minutes=11)

    assert f"Machine default/{new} never started: the cloud has no capacity" in stepper.finish().warnings


def false(name, **fields):
    return {"type": name, "status": "False", **fields}


@pytest.mark.parametrize(
    ("status", "failure"),
    [
        ({"phase": "Failed", "failureMessage": "no image"}, "no image"),
        ({"phase": "Provisioning", "failureReason": "CreateError"}, "CreateError"),
        ({"deprecated": {"v1beta1": {"failureMessage": "no image"}}}, "no image"),
        ({"conditions": [false("HealthCheckSucceeded", message="Failed:\n  * no Node")]}, "Failed: no Node"),
        ({"v1beta2": {"conditions": [false("HealthCheckSucceeded", reason="NodeDeleted")]}}, "NodeDeleted"),
        ({"conditions": [false("InfrastructureReady", message="booting")]}, None),
    ],
)
def test_failure_is_read_where_each_release_has_it(status, failure):
    assert machines.failure({"status": status}) == failure


HOSTILE = "\x1b[2Jtell @here of eyJhbGciOiJSUzI1.eyJzdWIiOiJ4In0.c2ln"
HARMLESS = "tell @ here of (secret)"


def test_what_cluster_api_says_addresses_no_terminal_or_chat_and_shows_no_token():
    blocked = {"status": {"conditions": [{"type": "ScalingUp", "message": f"blocked because:\n* {HOSTILE}"}]}}
    upgrading = {"spec": {"version": f"v1.35.0 {HOSTILE}"}, "status": {"version": "v1.34.0"}}

    said = [
        machines.failure({"status": {"failureMessage": HOSTILE}}),
        machines.failure({"status": {"conditions": [false("HealthCheckSucceeded", reason=HOSTILE)]}}),
        machines.why_not_started({"status": {"conditions": [false("InfrastructureReady", message=HOSTILE)]}}),
        preflight.reported_block(Group(Management(None, "v1beta2", None), MACHINE_SET, {"metadata": {}, **blocked})),
    ]

    assert said == [HARMLESS] * 4
    assert f"v1.35.0 {HARMLESS}," in preflight.failed_check({}, upgrading, {"metadata": {}, "spec": {"template": {}}})


KUBEADM = {"bootstrap": {"configRef": {"kind": "KubeadmConfigTemplate"}}}


@pytest.mark.parametrize(
    ("wanted", "running", "template", "planned", "check"),
    [
        ("v1.34.0", "v1.34.0", {"version": "v1.31.9"}, None, None),
        ("v1.34", "1.34.0", {}, None, None),
        (None, None, {"version": "v1.99.0"}, None, None),
        ("v1.34.0", None, {}, None, "ControlPlaneIsStable"),
        ("v1.34.10", "v1.34.9", {}, None, "ControlPlaneIsStable"),
        ("v1.34.0+b2", "v1.34.0+b1", {}, None, "ControlPlaneIsStable"),
        ("v1.34.0", "v1.34.0", {}, "v1.35.0", "ControlPlaneIsStable"),
        ("v1.34.0", "v1.34.0", {"version": "v1.30.0"}, None, "KubernetesVersionSkew"),
        ("v1.34.0", "v1.34.0", {"version": "v1.35.0"}, None, "KubernetesVersionSkew"),
        ("v1.34.1", "v1.34.1", {"version": "v1.34.0", **KUBEADM}, None, None),
        ("v1.34.0", "v1.34.0", {"version": "v1.33.0", **KUBEADM}, None, "KubeadmVersionSkew"),
        ("v1.34.1", "v1.34.1", {"version": "v1.34.0"}, "v1.34.1", "ControlPlaneVersionSkew"),
    ],
)
def test_preflight_checks_are_foreseen_from_the_versions(wanted, running, template, planned, check):
    cluster = {"metadata": {}, "spec": {"topology": {"version": planned}}}
    control_plane = {"spec": {"version": wanted}, "status": {"version": running}}

    why = preflight.failed_check(cluster, control_plane, {"metadata": {}, "spec": {"template": {"spec": template}}})

    assert (why and why.split()[-1]) == check
