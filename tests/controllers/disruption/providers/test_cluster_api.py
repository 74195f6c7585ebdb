"""What is particular to Cluster API: its hooks, pauses and owners, and a management cluster of its own."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.cluster_api import api as capi
from orchestrator.controllers.disruption.providers.cluster_api import replicas
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, is_deleting
from orchestrator.kube.objects.pods import is_finished
from orchestrator.sandbox.providers.cluster_api.api import (
    CLUSTER,
    CLUSTER_NAME,
    DRAIN_LABEL,
    MACHINE,
    MACHINE_DEPLOYMENT,
)
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.providers.crashes import Crashes
from tests.controllers.disruption.providers.groups import NAME
from tests.support.servers.proxy import Proxy

pytestmark = pytest.mark.providers("cluster-api")


def machine_of(fleet, node):
    return annotations_of(fleet.node(node))[capi.MACHINE_ANNOTATION]


def test_no_pod_is_evicted_until_another_pre_drain_hook_has_finished(group, fleet, proxy, stepper):
    machine, hook = machine_of(fleet, group.start().old), f"{capi.PRE_DRAIN_HOOK}/backup"
    fleet.annotate(MACHINE, machine, {hook: "theirs"}, "default")
    group.submit()

    group.until(lambda status: hook in status.message)
    assert is_deleting(fleet.api.get(MACHINE, machine, "default"))
    assert not proxy.evictions() and group.old in fleet.homes("web")

    fleet.annotate(MACHINE, machine, {hook: None}, "default")
    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()
    assert replicas.SCALED not in annotations_of(fleet.api.get(MACHINE_DEPLOYMENT, NAME, "default"))


def test_command_ends_only_once_a_pre_terminate_hook_has_let_the_machine_go(group, fleet, stepper):
    machine, hook = machine_of(fleet, group.start().old), f"{capi.PRE_TERMINATE_HOOK}/detach"
    fleet.annotate(MACHINE, machine, {hook: "theirs"}, "default")
    group.submit()

    group.until(lambda status: hook in status.message)
    assert group.old_machine in group.site.machines(NAME)

    fleet.annotate(MACHINE, machine, {hook: None}, "default")
    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


@pytest.mark.parametrize("prefix", [capi.PRE_DRAIN_HOOK, capi.PRE_TERMINATE_HOOK])
def test_command_that_gives_up_on_a_hook_has_lowered_the_replicas_once_whatever_crashes(
    group, fleet, stepper, monkeypatch, prefix
):
    machine, hook = machine_of(fleet, group.start().old), f"{prefix}/slow"
    fleet.annotate(MACHINE, machine, {hook: "theirs"}, "default")
    group.submit(launch=False, placement=False)
    group.until(lambda status: hook in status.message)
    stepper.advance(hours=2)
    Crashes(stepper, monkeypatch, "after")

    assert stepper.finish().reason == "StuckAfterCommit"

    fleet.annotate(MACHINE, machine, {hook: None}, "default")
    eventually(lambda: set(group.site.machines(NAME)) == group.first_machines - {group.old_machine})
    assert (group.site.size(NAME), group.site.launched(NAME)) == (1, 2)


def test_machine_that_somebody_else_has_marked_for_deletion_does_not_go_in_its_place(group, fleet, stepper):
    fleet.annotate(MACHINE, machine_of(fleet, group.start().nodes[0]), {capi.DELETE_FIRST: "yes"}, "default")
    group.submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    group.assert_replaced()


def test_completed_pod_that_cluster_api_would_wait_for_does_not_keep_its_machine(site, fleet, stepper):
    (old,) = site.add_group(NAME, 1)
    fleet.pod("report", old, labels={DRAIN_LABEL: "wait-completed"}, restartPolicy="Never")
    fleet.annotate(POD, "report", {PREFIX + "exit-code": "0"}, "default")
    eventually(lambda: is_finished(fleet.api.get(POD, "report", "default")))

    stepper.start(candidates=[old])

    assert (stepper.finish().phase, site.machines(NAME)) == (Phase.SUCCEEDED, [])


def test_machine_set_without_a_deployment_is_scaled_itself(site, fleet, stepper):
    (old,) = site.add_machine_set("bare", 1)

    stepper.client.submit(id="c", candidates=[old], launch=True)

    assert (stepper.finish().phase, site.size("bare"), site.launched("bare")) == (Phase.SUCCEEDED, 1, 2)
    assert fleet.node(old) is None


def test_pauses_the_control_plane_and_a_forged_annotation_are_refused(site, fleet, stepper):
    old, other = site.add_group(NAME, 2)
    control_plane = site.add_control_plane_node()

    reason, message = stepper.refusal("1", candidates=[control_plane], launch=True)
    assert (reason, "is a control-plane machine" in message) == ("CannotTerminate", True)

    fleet.plain("forger")
    fleet.annotate(NODE, "forger", {capi.MACHINE_ANNOTATION: machine_of(fleet, other)})
    reason, message = stepper.refusal("2", candidates=["forger"], provider=None)
    assert (reason, "has none for it" in message) == ("CannotTerminate", True)

    fleet.annotate(MACHINE_DEPLOYMENT, NAME, {capi.PAUSED: ""}, "default")
    assert stepper.refusal("3", candidates=[old]) == (
        "Blocked",
        f"{old} cannot be removed while default/{NAME} is paused",
    )

    fleet.annotate(MACHINE_DEPLOYMENT, NAME, {capi.PAUSED: None}, "default")
    fleet.patch(CLUSTER, CLUSTER_NAME, {"spec": {"paused": True}}, "default")
    assert "Cluster default/sandbox is paused" in stepper.refusal("4", candidates=[old], launch=True)[1]


def test_machines_are_changed_through_the_management_clusters_kubeconfig(
    group, plane, proxy, stepper, tmp_path, monkeypatch
):
    (tmp_path / "management").mkdir()
    management = Proxy(plane, tmp_path / "management")
    monkeypatch.setenv("ORCHESTRATOR_CLUSTER_API_KUBECONFIG", str(management.kubeconfig))
    own, other = (each.on(".* /apis/cluster.x-k8s.io", before=lambda _: None) for each in (proxy, management))
    group.start().submit()

    assert stepper.finish().phase is Phase.SUCCEEDED
    management.close()
    assert (own.hits, other.hits > 0) == (0, True)
    group.assert_replaced()


def test_without_its_management_cluster_only_the_node_can_be_deleted_and_that_must_be_asked_for(
    fleet, stepper, monkeypatch
):
    fleet.plain("a")
    fleet.annotate(NODE, "a", {capi.MACHINE_ANNOTATION: "a"})
    monkeypatch.setattr(capi, "GROUP", "absent.x-k8s.io")

    reason, message = stepper.refusal(candidates=["a"], launch=True)
    assert (reason, "ORCHESTRATOR_CLUSTER_API_KUBECONFIG" in message) == ("CannotLaunch", True)

    reason, message = stepper.refusal("delete", candidates=["a"], provider=None)
    assert (reason, "cluster-api cannot reach" in message, "--provider none" in message) == (
        "CannotTerminate",
        True,
        True,
    )

    assert "only its Node is deleted" in stepper.start(candidates=["a"], provider="none").warnings[0]
    stepper.repeat(lambda: stepper.settle("c").phase is Phase.SUCCEEDED)


def owner(count, note=None):
    return {
        "metadata": {"name": "o", "annotations": {replicas.SCALED: note} if note else {}},
        "spec": {"replicas": count},
    }


def applied(obj, patch, by_others=0):
    note = patch["metadata"]["annotations"][replicas.SCALED] if patch else annotations_of(obj).get(replicas.SCALED)
    return owner((patch or {}).get("spec", obj["spec"])["replicas"] + by_others, note)


@pytest.mark.parametrize(("by_others", "ends_at"), [(0, 3), (2, 5), (-1, 3), (-2, 2)])
def test_replica_is_added_once_and_taken_back_once_unless_somebody_else_has_taken_it(by_others, ends_at):
    grown = applied(owner(3), replicas.add(owner(3), "key"), by_others)
    assert replicas.add(grown, "key") is None

    shrunk = applied(grown, replicas.take_back(grown, "key"))

    assert shrunk["spec"]["replicas"] == ends_at
    assert (replicas.take_back(shrunk, "key"), replicas.add(shrunk, "key")) == (None, None)
    assert applied(shrunk, replicas.forget(shrunk, "key")) == owner(ends_at)


# As release 6eb06fa wrote it.
TWO_LAUNCHES = '{"version":1,"replicas":5,"added":["a","b"],"settled":[]}'


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("without_room", ["a", "b", None])
def test_replica_that_somebody_else_has_taken_counts_for_the_launch_that_finds_no_room(order, without_room):
    group = owner(4, TWO_LAUNCHES)

    for launch in order:
        group = applied(group, replicas.take_back(group, launch, lower=launch != without_room))

    assert group["spec"]["replicas"] == 3


def test_launch_that_is_forgotten_leaves_no_taken_replica_to_another():
    group = owner(4, TWO_LAUNCHES)

    group = applied(group, replicas.forget(group, "b"))

    assert replicas.take_back(group, "a")["spec"] == {"replicas": 3}


def test_replica_that_was_taken_for_a_machine_with_no_replacement_counts_for_no_launch():
    group = applied(owner(3), replicas.add(owner(3), "a"), by_others=-1)

    group = applied(group, replicas.lower_for(group, "machine", lower=False))

    assert replicas.take_back(group, "a")["spec"] == {"replicas": 2}
