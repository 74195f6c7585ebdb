"""Removing a chosen machine: hold it with a hook, delete it, lower the size, and only then let it go."""

import pytest

from orchestrator.sandbox.providers.cluster_api.api import DELETE_MACHINE
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_DRAIN, BEFORE_END, GROUP


def remove(site, owner, name, hook=BEFORE_DRAIN):
    owner.delete(name, DELETE_MACHINE, hook)
    owner.await_phase(name, "Deleting")
    owner.scale(site.size(GROUP) - 1)
    owner.annotate(name, {hook: None})
    owner.await_end(name)
    eventually(lambda: owner.machine_set()["status"]["replicas"] == site.size(GROUP))


@pytest.mark.parametrize("hook", [BEFORE_DRAIN, BEFORE_END], ids=["pre-drain", "pre-terminate"])
def test_exactly_that_machine_goes_and_none_is_launched(site, owner, hook):
    chosen, *others = owner.add_group(3)

    remove(site, owner, chosen, hook)

    assert owner.names() == owner.kept() == set(others)
    assert site.launched(GROUP) == 3


def test_machine_that_somebody_else_has_annotated_stays(site, owner):
    annotated, chosen, other = sorted(owner.add_group(3))
    owner.annotate(annotated, {DELETE_MACHINE: ""})

    remove(site, owner, chosen)

    assert owner.names() == owner.kept() == {annotated, other}
    assert site.launched(GROUP) == 3


def test_machine_that_somebody_else_is_deleting_is_the_only_one_replaced(site, owner):
    deleting, chosen, other = sorted(owner.add_group(3))
    owner.delete(deleting, BEFORE_DRAIN)

    remove(site, owner, chosen)

    assert (owner.names(), owner.kept(), site.launched(GROUP)) == ({deleting, other}, {other}, 3)
    owner.annotate(deleting, {BEFORE_DRAIN: None})
    eventually(lambda: site.launched(GROUP) == 4)
    assert len(owner.kept()) == 2


def test_machine_that_ends_while_the_chosen_one_is_held_is_replaced_only_afterwards(site, owner):
    deleting, chosen, other = owner.add_group(3)
    owner.delete(deleting, BEFORE_DRAIN)
    owner.delete(chosen, DELETE_MACHINE, BEFORE_DRAIN)
    owner.await_phase(chosen, "Deleting")
    owner.scale(2)

    owner.annotate(deleting, {BEFORE_DRAIN: None})

    eventually(lambda: owner.machine_set()["status"]["replicas"] == 2)
    assert owner.names() == {chosen, other}
    owner.annotate(chosen, {BEFORE_DRAIN: None})
    eventually(lambda: site.launched(GROUP) == 4)
    assert len(owner.kept()) == 2


@pytest.mark.parametrize("mode", ["no-capacity", "stall"])
def test_pre_terminate_hook_serves_for_a_machine_that_never_joined(site, owner, mode):
    others = owner.add_group(1)
    site.set_launch_mode(GROUP, mode)
    chosen = owner.grow()
    owner.await_phase(chosen, "Provisioned" if mode == "stall" else "Pending")
    launched = site.launched(GROUP)

    remove(site, owner, chosen, BEFORE_END)

    assert (owner.names(), site.launched(GROUP)) == (set(others), launched)


def test_pre_drain_hook_does_not_keep_a_machine_that_never_joined_from_being_recreated(site, owner):
    owner.add_group(0)
    site.set_launch_mode(GROUP, "stall")
    chosen = owner.grow()
    owner.await_phase(chosen, "Provisioned")

    owner.delete(chosen, DELETE_MACHINE, BEFORE_DRAIN)

    eventually(lambda: site.launched(GROUP) == 2)
    assert not owner.get(chosen)


def test_decrement_that_somebody_made_earlier_for_a_machine_still_deleting_costs_no_bystander(site, owner):
    earlier, chosen, other = owner.add_group(3)
    owner.annotate(earlier, {DELETE_MACHINE: "", BEFORE_DRAIN: ""})
    owner.scale(2)

    owner.delete(chosen, DELETE_MACHINE, BEFORE_DRAIN)
    owner.await_phase(chosen, "Deleting")
    owner.scale(1)
    for name in (chosen, earlier):
        owner.annotate(name, {BEFORE_DRAIN: None})

    eventually(lambda: owner.machine_set()["status"]["replicas"] == 1)
    assert (owner.kept(), site.launched(GROUP)) == ({other}, 3)
