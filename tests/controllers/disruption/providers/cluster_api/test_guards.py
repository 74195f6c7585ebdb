"""Health checks, other scalers and late writes end no Machine that they would not have ended without us."""

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.kube.client.errors import Conflict
from orchestrator.kube.objects.kinds import NODE, PDB
from orchestrator.kube.objects.meta import annotations_of, is_deleting
from orchestrator.sandbox.providers.cluster_api.api import (
    DELETE_MACHINE,
    MACHINE,
    MACHINE_DEPLOYMENT,
    NAMESPACE,
    PAUSED,
    SKIP_REMEDIATION,
)
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_END
from tests.controllers.disruption.providers.groups import NAME
from tests.support.clients import kube_transport

pytestmark = pytest.mark.providers("cluster-api")


def test_slow_reboot_is_not_remediated_and_only_the_owners_annotation_stays(site, fleet, owner, stepper, marks):
    ours, theirs, unshielded = owner.add_group(3)
    owner.annotate(theirs, {SKIP_REMEDIATION: ""})
    site.add_health_check(NAME, seconds=0)
    nodes = ["workers-1", "workers-2"]
    for node in nodes:
        fleet.annotate(NODE, node, {PREFIX + "reboot": "hang"})
    stepper.start(candidates=nodes, action="reboot")
    stepper.until(lambda status: [each.message for each in status.nodes] == ["is down", "is down"])

    fleet.set_ready("workers-3", "Unknown")
    owner.await_end(unshielded)
    assert {ours, theirs} <= owner.kept()

    for node in nodes:
        fleet.annotate(NODE, node, {PREFIX + "reboot": None, PREFIX + "boot": "again"})
        fleet.set_ready(node, "True")
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert {ours, theirs} <= owner.kept() and not marks()
    assert annotations_of(owner.get(theirs))[SKIP_REMEDIATION] == ""


def test_node_that_never_comes_back_is_left_to_its_health_check(site, fleet, owner, stepper):
    (name,) = owner.add_group(1)
    site.add_health_check(NAME, seconds=0)
    fleet.annotate(NODE, "workers-1", {PREFIX + "reboot": "hang"})
    stepper.start(candidates=["workers-1"], action="reboot")
    stepper.until(lambda status: status.nodes[0].message == "is down")

    stepper.advance(minutes=11)

    assert stepper.finish().reason == "RebootFailed"
    owner.await_end(name)


@pytest.fixture
def oldest_first(group, fleet):
    """A group that by itself would give up the Machine that is no candidate."""
    group.start()
    fleet.patch(MACHINE_DEPLOYMENT, NAME, {"spec": {"deletion": {"order": "Oldest"}}}, NAMESPACE)
    return group


def hold_after_the_commit(group, fleet):
    fleet.pdb("web", maxUnavailable=0)
    group.submit(surge=False)
    return group.until(lambda status: status.committed_at and "disruption budget" in status.message)


def test_stale_size_before_the_commit_takes_our_replacement(oldest_first, fleet, owner, stepper, marks):
    fleet.gate("hold", "beforeCommit", approval={})
    oldest_first.submit(gates=["hold"])
    oldest_first.until(lambda status: status.remedy and status.gates)

    owner.scale(2)

    assert stepper.finish().reason == "ReplacementLost"
    oldest_first.assert_unchanged(launched=1)
    eventually(lambda: not marks())


@pytest.mark.parametrize(
    ("lost", "other"), [("second", "first"), pytest.param("first", "second", marks=pytest.mark.thorough)]
)
def test_scaler_that_takes_one_of_two_replacements_leaves_the_group_at_its_size(
    site, fleet, owner, stepper, marks, lost, other
):
    owner.add_group(2)
    fleet.gate("hold", "beforeCommit", approval={})
    replacements = {}
    for command, node in (("first", "workers-1"), ("second", "workers-2")):
        stepper.start(command, candidates=[node], launch=True, gates=["hold"])
        status = stepper.until(lambda status: status.remedy and status.gates, command)
        replacements[command] = owner.machine_of(status.with_role("replacement")[0].node)
    # Or Cluster API would choose between the two at random.
    owner.annotate(replacements[other], {DELETE_MACHINE: None})

    owner.scale(3)

    owner.await_end(replacements[lost])
    status = stepper.finish(lost)
    assert (status.reason, status.warnings or []) == ("ReplacementLost", [])
    kube_transport(fleet.api).decide(ApprovalSpec(subject=other, gate="hold", approved=True))
    assert stepper.finish(other).phase is Phase.SUCCEEDED
    assert (site.size(NAME), len(owner.names()), site.launched(NAME)) == (2, 2, 4)
    eventually(lambda: not marks())


def test_stale_size_takes_a_replacement_that_has_not_joined_before_an_unhealthy_machine(group, fleet, owner):
    before = {owner.machine_of(each) for each in group.start(3).nodes}
    group.site.set_launch_mode(NAME, "stall")
    group.submit()
    group.until(lambda status: status.with_role("replacement") and status.with_role("replacement")[0].provider_id)
    for node in group.nodes[:2]:
        fleet.set_ready(node, "False")
        owner.await_condition(owner.machine_of(node), "NodeHealthy", status="False")

    owner.scale(3)

    assert owner.kept() == before


def test_stale_size_after_the_commit_takes_the_candidate_whose_pods_we_still_move(
    oldest_first, fleet, owner, proxy, stepper, marks
):
    candidate = owner.machine_of(oldest_first.old)
    hold_after_the_commit(oldest_first, fleet)

    owner.scale(2)

    owner.await_deletion_at(candidate, "WaitingForPreDrainHook")
    fleet.api.request("DELETE", PDB.path("web", NAMESPACE))
    assert stepper.finish().phase is Phase.SUCCEEDED
    oldest_first.assert_replaced()
    eventually(lambda: not marks())


def test_cancel_is_too_late_for_a_candidate_that_a_stale_size_has_taken_and_we_still_move_its_pods(
    oldest_first, fleet, owner, stepper, marks
):
    hold_after_the_commit(oldest_first, fleet)
    owner.scale(2)

    stepper.client.cancel("c", timeout=0)

    status = stepper.until(lambda status: "cancel came too late" in (status.warnings or [""])[-1])
    assert (status.phase, "cannot return to service" in status.warnings[-2]) == (Phase.TERMINATING, True)
    fleet.api.request("DELETE", PDB.path("web", NAMESPACE))
    status = stepper.finish()
    assert (status.phase, len(status.nodes[0].evicted)) == (Phase.SUCCEEDED, 1)
    oldest_first.assert_replaced()
    eventually(lambda: not marks())


def test_candidate_that_returns_to_service_keeps_only_a_mark_that_was_its_owners(group, fleet, owner, stepper, marks):
    candidate = owner.machine_of(group.start().old)
    owner.annotate(candidate, {DELETE_MACHINE: "theirs"})
    hold_after_the_commit(group, fleet)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    group.assert_unchanged(launched=1)
    assert annotations_of(owner.get(candidate))[DELETE_MACHINE] == "theirs"
    eventually(lambda: not marks())


def test_mark_that_arrives_after_the_command_has_ended_is_rejected(group, fleet, owner, proxy, stepper, marks):
    candidate = owner.machine_of(group.start().old)
    fleet.gate("hold", "beforeCommit", approval={})
    group.submit(gates=["hold"])
    group.until(lambda status: status.remedy and status.gates)
    # The write is lost on its way, and so has yet to arrive.
    lost = proxy.on(f"PATCH .*/machines/{candidate}", status=500)
    kube_transport(fleet.api).decide(ApprovalSpec(subject="c", gate="hold", approved=True))
    group.until(lambda _: lost.hits)
    as_read = owner.get(candidate)
    proxy.heal()

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    with pytest.raises(Conflict):
        fleet.api.merge(MACHINE, as_read, {"metadata": {"annotations": {DELETE_MACHINE: "late"}}})
    eventually(lambda: not marks())


def test_machine_that_comes_as_its_growth_is_taken_back_costs_no_other_its_place(
    group, fleet, owner, proxy, stepper, marks
):
    group.start()
    before, site = owner.names(), group.site
    proxy.on("PATCH .*/machinedeployments", times=1, before=lambda _: site.set_control_plane_version("v1.35.0", None))
    group.submit()
    group.until(lambda status: "ControlPlaneIsStable" in status.message)
    owner.annotate(owner.machine_of(group.nodes[0]), {DELETE_MACHINE: "at the next scale-down"})

    def unblock(_):
        """Unless its controller has been stopped, the MachineSet makes the Machine just before the write arrives."""
        site.set_control_plane_version(None, None)
        if PAUSED not in annotations_of(owner.machine_set()):
            eventually(lambda: owner.names() - before)

    proxy.on("PATCH .*/machinedeployments", times=1, before=unblock)
    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    owner.let_controllers_work()
    assert (owner.kept(), site.size(NAME)) == (before, 2)
    eventually(lambda: not marks())


def test_replacement_that_something_else_is_deleting_is_held_until_the_replicas_are_lowered(
    group, owner, proxy, stepper
):
    group.start().site.set_launch_mode(NAME, "stall")
    before = owner.names()
    group.submit()
    group.until(lambda status: status.with_role("replacement") and status.with_role("replacement")[0].provider_id)
    (new,) = owner.names() - before

    def let_it_go(_):
        owner.annotate(new, {BEFORE_END: None})
        owner.let_controllers_work()

    proxy.on("PATCH .*/machinedeployments", times=1, before=let_it_go)
    owner.delete(new, BEFORE_END)

    assert stepper.finish().reason == "ReplacementLost"
    assert (owner.names(), group.site.size(NAME), group.site.launched(NAME)) == (before, 2, 3)


def test_delete_lowers_no_replicas_that_somebody_else_has_lowered_for_the_same_machine(site, owner, proxy, stepper):
    chosen, *others = owner.add_group(3)
    proxy.on(f"DELETE .*/machines/{chosen}", after=lambda _: is_deleting(owner.get(chosen)) and owner.scale(2))

    stepper.start(candidates=["workers-1"])

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (owner.kept(), site.size(NAME)) == (set(others), 2)
