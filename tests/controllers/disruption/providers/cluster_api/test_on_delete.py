"""A MachineDeployment whose template has been edited, and that replaces a Machine only once it is deleted."""

import pytest

from orchestrator import Phase
from orchestrator.kube.objects.meta import is_deleting
from orchestrator.sandbox.providers.cluster_api.api import MACHINE_DEPLOYMENT, NAMESPACE
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.crashes import Crashes
from tests.controllers.disruption.providers.groups import NAME

pytestmark = pytest.mark.providers("cluster-api")


def test_outdated_machine_is_replaced_by_one_of_the_new_template(group, owner, stepper, marks):
    group.start()
    owner.edit_template("v1.34.1")
    group.submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()
    assert owner.sizes() == [1, 1]
    eventually(lambda: not marks())


@pytest.mark.parametrize("crash", [None, pytest.param("after", marks=pytest.mark.thorough)])
@pytest.mark.parametrize("which", ["up to date", pytest.param("of a younger set", marks=pytest.mark.thorough)])
def test_machine_that_is_not_in_the_oldest_set_goes_and_no_other(
    site, fleet, owner, stepper, marks, monkeypatch, which, crash
):
    (oldest,) = owner.add_group(1)
    owner.edit_template("v1.34.1")
    chosen = owner.grow()
    owner.await_condition(chosen, "NodeHealthy", status="True")
    if which == "of a younger set":
        owner.edit_template("v1.34.2")
    if crash:
        Crashes(stepper, monkeypatch, crash)

    stepper.client.submit(id="c", candidates=["workers-2"], launch=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    owner.let_controllers_work()
    assert oldest in owner.kept() and chosen not in owner.names()
    assert (site.size(NAME), len(owner.names()), site.launched(NAME)) == (2, 2, 3)
    eventually(lambda: not marks())


def test_rollback_removes_the_new_machine_and_no_outdated_one(group, owner, stepper, marks):
    group.start().site.set_launch_mode(NAME, "stall")
    owner.edit_template("v1.34.1")
    group.submit()
    group.until(lambda status: status.with_role("replacement") and status.with_role("replacement")[0].provider_id)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    group.assert_unchanged(launched=1)
    assert owner.sizes() == [2, 0]
    eventually(lambda: not marks())


def test_rollback_of_a_growth_that_made_no_machine_removes_no_outdated_one(group, owner, stepper, proxy, marks):
    group.start()
    owner.edit_template("v1.34.1")
    before = owner.names()
    proxy.on(
        "PATCH .*/machinedeployments",
        times=1,
        before=lambda _: group.site.set_control_plane_version("v1.35.0", "v1.34.0"),
    )
    group.submit()
    group.until(lambda status: "ControlPlaneIsStable" in status.message)

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    group.site.set_control_plane_version(None, None)
    owner.let_controllers_work()
    assert (owner.kept(), owner.sizes(), group.site.size(NAME)) == (before, [2, 0], 2)
    eventually(lambda: not marks())


def test_stale_size_before_the_commit_takes_the_candidate_whose_pods_we_still_move(group, fleet, owner, stepper, marks):
    group.start().site.set_launch_mode(NAME, "stall")
    fleet.patch(MACHINE_DEPLOYMENT, NAME, {"spec": {"deletion": {"order": "Oldest"}}}, NAMESPACE)
    owner.edit_template("v1.34.1")
    candidate = owner.machine_of(group.old)
    group.submit()
    group.until(lambda _: group.site.launched(NAME) == 3)

    owner.scale(2)

    assert is_deleting(owner.get(candidate))
    owner.await_deletion_at(candidate, "WaitingForPreDrainHook")
    group.site.set_launch_mode(NAME, "join")
    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()
    eventually(lambda: not marks())


def test_younger_machine_is_refused_where_a_scaler_could_end_an_older_one_unless_it_goes_first(owner, stepper):
    owner.add_group(1)
    owner.edit_template("v1.34.1")
    owner.await_condition(owner.grow(), "NodeHealthy", status="True")
    owner.annotate(NAME, {"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "5"}, MACHINE_DEPLOYMENT)

    reason, message = stepper.refusal(candidates=["workers-2"], launch=True)

    assert (reason, "Cluster Autoscaler could take our extra replica" in message) == ("Blocked", True)
    assert not stepper.plan(candidates=["workers-1"], launch=True).plan.blockers
    assert not stepper.plan(candidates=["workers-2"], launch=True, terminate_first=True).plan.blockers


def test_rolling_update_that_is_under_way_is_refused(site, owner, stepper):
    owner.add_group(1)
    site.set_launch_mode(NAME, "stall")
    owner.edit_template("v1.34.1", on_delete=False)

    reason, message = stepper.refusal(candidates=["workers-1"], launch=True)

    assert (reason, "is rolling out" in message) == ("Blocked", True)
