from orchestrator.kube.objects.meta import annotations_of, name_of
from orchestrator.sandbox.providers.cluster_api.api import DELETE_MACHINE, MACHINE_DEPLOYMENT, MACHINE_SET, NAMESPACE
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.cluster_api.owner import BEFORE_END, GROUP, is_observed


def test_rolling_update_replaces_every_machine(site, owner):
    old = owner.add_group(2)

    owner.edit_template("v1.34.1", on_delete=False)

    eventually(lambda: owner.sizes() == [0, 2] and not owner.names() & set(old))
    assert site.launched(GROUP) == 4


def test_on_delete_replaces_a_machine_from_the_new_template_only_once_it_has_gone(site, owner):
    deleted, other = owner.add_group(2)
    owner.edit_template("v1.34.1")
    owner.await_condition(GROUP, "RollingOut", MACHINE_DEPLOYMENT, status="True")

    owner.delete(deleted, BEFORE_END)
    owner.await_deletion_at(deleted, "WaitingForPreTerminateHook")
    assert (owner.sizes(), site.launched(GROUP)) == ([2, 0], 2)

    owner.annotate(deleted, {BEFORE_END: None})
    (new,) = eventually(lambda: owner.names() - {deleted, other})
    assert (owner.sizes(), owner.get(new)["spec"]["version"]) == ([1, 1], "v1.34.1")


def test_on_delete_grows_the_new_set_and_shrinks_the_old_one_whichever_machine_is_being_deleted(owner):
    old = owner.add_group(2)
    owner.edit_template("v1.34.1")
    new = owner.grow()
    assert owner.sizes() == [2, 1]
    owner.delete(new, DELETE_MACHINE, BEFORE_END)
    owner.await_phase(new, "Deleting")

    owner.scale(2)

    assert (owner.sizes(), len(owner.kept() & set(old))) == ([1, 1], 1)


def test_on_delete_leaves_a_set_that_was_lowered_for_a_machine_still_deleting(site, fleet, owner):
    old = owner.add_group(2)
    owner.edit_template("v1.34.1")
    new = owner.grow()
    owner.delete(new, BEFORE_END)
    owner.await_deletion_at(new, "WaitingForPreTerminateHook")
    owner.let_controllers_work()

    fleet.patch(MACHINE_SET, name_of(owner.machine_sets()[-1]), {"spec": {"replicas": 0}}, NAMESPACE)
    eventually(lambda: is_observed(owner.machine_sets()[-1]))
    owner.annotate(GROUP, {"example.com/note": "x"}, MACHINE_DEPLOYMENT)
    eventually(lambda: all("example.com/note" in annotations_of(each) for each in owner.machine_sets()))
    assert owner.sizes() == [2, 0]

    owner.scale(2)
    owner.annotate(new, {BEFORE_END: None})
    owner.await_end(new)
    assert (owner.kept(), owner.sizes(), site.launched(GROUP)) == (set(old), [2, 0], 3)
