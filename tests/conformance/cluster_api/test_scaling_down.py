from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.kube.objects.meta import created_at
from orchestrator.sandbox.providers.cluster_api.api import DELETE_MACHINE, MACHINE_DEPLOYMENT, NAMESPACE
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_DRAIN, GROUP


def test_deleted_machine_counts_until_it_is_gone_and_is_then_recreated(site, owner):
    (name,) = owner.add_group(1)

    owner.delete(name, BEFORE_DRAIN)
    owner.await_phase(name, "Deleting")
    eventually(lambda: owner.machine_set()["status"]["readyReplicas"] == 0)

    assert (owner.names(), owner.machine_set()["status"]["replicas"]) == ({name}, 1)
    owner.annotate(name, {BEFORE_DRAIN: None})
    eventually(lambda: site.launched(GROUP) == 2)
    assert not owner.get(name)


def test_annotated_machine_goes_before_a_nodeless_one(site, owner):
    first, second = owner.add_group(2)
    site.set_launch_mode(GROUP, "stall")
    nodeless = owner.grow()
    owner.annotate(first, {DELETE_MACHINE: ""})
    owner.await_phase(nodeless, "Provisioned")

    owner.scale(2)

    assert owner.kept() == {second, nodeless}


def test_nodeless_machine_goes_before_a_healthy_one(site, owner):
    healthy = owner.add_group(3)
    site.set_launch_mode(GROUP, "no-capacity")
    owner.grow()

    owner.scale(3)

    assert owner.kept() == set(healthy)


def test_unhealthy_machine_goes_before_a_healthy_one(fleet, owner):
    unhealthy, *healthy = owner.add_group(3)
    fleet.set_ready("workers-1", "False")
    owner.await_condition(unhealthy, "NodeHealthy", status="False")

    owner.scale(2)

    assert owner.kept() == set(healthy)


def test_nodeless_machine_goes_before_an_unreachable_one(site, fleet, owner):
    (unreachable,) = owner.add_group(1)
    fleet.set_ready("workers-1", "Unknown")
    owner.await_condition(unreachable, "NodeHealthy", status="Unknown")
    site.set_launch_mode(GROUP, "no-capacity")
    owner.grow()

    owner.scale(1)

    assert owner.kept() == {unreachable}


def test_deleting_machine_absorbs_a_decrement_meant_for_an_annotated_one(owner):
    deleting, annotated = owner.add_group(2)
    owner.annotate(annotated, {DELETE_MACHINE: ""})
    owner.delete(deleting, BEFORE_DRAIN)
    owner.await_phase(deleting, "Deleting")

    owner.scale(1)

    assert owner.kept() == {annotated}


def test_decrement_with_no_machine_singled_out_removes_a_healthy_one(site, owner):
    owner.add_group(2)

    owner.scale(1)

    assert len(owner.kept()) == 1
    eventually(lambda: len(site.machines(GROUP)) == 1)


def test_machine_that_something_else_ends_takes_its_node_and_is_made_again(site, fleet, owner):
    (name,) = owner.add_group(1)
    (provider_id,) = site.machines(GROUP)

    site.end(provider_id)

    assert provider_id not in site.machines(GROUP)
    assert not fleet.node("workers-1")
    owner.await_end(name)
    eventually(lambda: (len(site.machines(GROUP)), site.launched(GROUP)) == (1, 2))


@pytest.mark.parametrize("order", ["Oldest", "Newest"])
def test_order_of_deletion_chooses_among_healthy_machines_but_yields_to_the_annotation(fleet, owner, order):
    oldest, marked = owner.add_group(2)
    # Ages are in whole seconds.
    eventually(lambda: datetime.now(UTC) - created_at(owner.get(marked)) > timedelta(seconds=2))
    newest = owner.grow()
    owner.await_condition(newest, "NodeHealthy", status="True")
    fleet.patch(MACHINE_DEPLOYMENT, GROUP, {"spec": {"deletion": {"order": order}}}, NAMESPACE)
    owner.annotate(marked, {DELETE_MACHINE: ""})

    owner.scale(2)
    assert owner.kept() == {oldest, newest}
    owner.scale(1)
    assert owner.kept() == {newest if order == "Oldest" else oldest}
