"""After the commit: each pod gets the room that was held for it, or else keeps the node that it has."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.kube.objects.kinds import NODE, PDB, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY
from tests.support.manifests import rules

MOVE = {"candidates": ["old"], "wait_for_nodes": ["new"]}
THREE_CPUS = {"cpu": "3"}
CLINGING = {"tolerations": [{"operator": "Exists"}], **rules.prefers("old")}


def relax(fleet, pdb):
    fleet.api.delete(PDB, fleet.api.get(PDB, pdb, "default"))


def test_pod_that_fits_anywhere_does_not_take_the_only_place_of_another(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "8"}, disk="fast")
    fleet.workload("easy", needs=THREE_CPUS, pod=rules.prefers("new"))
    fleet.workload("picky", needs=THREE_CPUS, pod={"nodeSelector": {"disk": "fast"}})
    fleet.plain("new", disk="fast")
    fleet.plain("other")
    stepper.start(**MOVE)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (fleet.homes("picky"), fleet.homes("easy")) == (["new"], ["other"])


def test_room_is_held_until_a_successor_that_comes_late_has_arrived(fleet, stepper):
    fleet.plain("old")
    fleet.workload("db", kind=STATEFUL_SET, needs=THREE_CPUS, annotations={STOP_DELAY: "1h"})
    fleet.plain("new")
    stepper.start(**MOVE)

    stepper.repeat(lambda: stepper.settle("c").message == "waiting for pod default/db-0 to stop")
    assert [each["spec"]["nodeName"] for each in fleet.placeholders()] == ["new"]

    fleet.annotate(POD, "db-0", {STOP_DELAY: None}, "default")
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert (fleet.homes("db"), fleet.placeholders()) == (["new"], [])


def test_pod_whose_room_is_taken_after_the_commit_is_not_evicted_and_its_node_stays(fleet, stepper):
    fleet.plain("old")
    fleet.workload("big", kind=STATEFUL_SET, needs=THREE_CPUS)
    (pod,) = fleet.pods("big")
    fleet.pdb("big", maxUnavailable=0)
    fleet.plain("new")
    stepper.start(**MOVE)
    stepper.repeat(lambda: "cannot evict pod default/big-0" in stepper.settle("c").message)

    fleet.workload("stranger", needs=THREE_CPUS)
    relax(fleet, "big")
    stepper.repeat(lambda: "has no place" in stepper.settle("c").message)
    stepper.advance(seconds=16)

    status = stepper.finish()
    assert (status.phase, status.reason) == (Phase.FAILED, "NoPlace") and status.committed_at
    assert list(map(uid_of, fleet.pods("big"))) == [uid_of(pod)]
    assert (fleet.cordoned(), fleet.marked(), fleet.placeholders()) == ([], [], [])


@pytest.mark.parametrize(("surge", "first_request"), [(None, "PATCH .*/pods/big-"), (False, "POST .*/eviction")])
def test_successor_that_finds_no_place_after_all_gets_its_old_node_back(fleet, proxy, stepper, surge, first_request):
    fleet.nodes("old")
    fleet.workload("big", needs=THREE_CPUS)
    fleet.plain("new")
    proxy.on(first_request, times=1, before=lambda _: fleet.workload("stranger", needs=THREE_CPUS))
    stepper.start(**MOVE, surge=surge)
    stepper.repeat(lambda: "has no place" in stepper.settle("c").message)
    stepper.advance(seconds=16)

    status = stepper.finish()

    assert (status.phase, status.reason) == (Phase.FAILED, "NoPlace")
    assert "Insufficient cpu" in status.message
    assert ("Pods already evicted: 1" in status.message) == (surge is False)
    eventually(lambda: fleet.homes("big") == ["old"])
    assert fleet.is_alive("old")


def test_pods_under_one_budget_move_one_at_a_time_before_the_claim_is_deleted(fleet, proxy, stepper):
    fleet.nodes("old")
    fleet.workload("web", 3)
    fleet.pdb("web", maxUnavailable=1)
    homes_at_delete = []
    proxy.on("DELETE .*/nodeclaims", before=lambda _: homes_at_delete.extend(fleet.homes("web")))
    stepper.start(candidates=["old"], launch=True)

    status = stepper.finish()

    assert status.phase is Phase.SUCCEEDED
    assert homes_at_delete == [status.nodes[1].node] * 3
    assert len(status.nodes[0].evicted) == 3


def test_critical_pods_move_last(fleet, proxy, stepper):
    fleet.plain("old")
    fleet.workload("dns", pod={"priorityClassName": "system-cluster-critical"})
    fleet.workload("web")
    fleet.pod("bare", "old", {STOP_DELAY: "1h"})
    fleet.plain("new")
    stepper.start(**MOVE, force=True)

    stepper.repeat(lambda: "waiting for pod default/bare to stop" in stepper.settle("c").message)
    assert proxy.evictions() == ["web", "bare"]

    fleet.annotate(POD, "bare", {STOP_DELAY: None}, "default")
    assert (stepper.finish().phase, fleet.homes("dns")) == (Phase.SUCCEEDED, ["new"])


def test_pod_whose_guard_is_overridden_is_moved_before_karpenter_gets_the_node(fleet, proxy, stepper):
    fleet.nodes("old")
    fleet.workload("batch", annotations={DO_NOT_DISRUPT: "true"})
    homes_at_delete = []
    proxy.on("DELETE .*/nodeclaims", before=lambda _: homes_at_delete.extend(fleet.homes("batch")))
    stepper.start(candidates=["old"], launch=True, override=["do-not-disrupt"])

    status = stepper.finish()

    assert (status.phase, homes_at_delete) == (Phase.SUCCEEDED, [status.nodes[1].node])


def test_owner_that_wants_no_successor_does_not_hold_the_node(fleet, proxy, stepper):
    fleet.plain("old")
    fleet.workload("db", kind=STATEFUL_SET, annotations={STOP_DELAY: "1h"})
    fleet.plain("new")
    stepper.start(**MOVE)
    stepper.repeat(lambda: stepper.settle("c") and proxy.evictions())
    fleet.patch(STATEFUL_SET, "db", {"spec": {"replicas": 0}}, "default")
    fleet.annotate(POD, "db-0", {STOP_DELAY: None}, "default")

    status = stepper.finish()
    assert (status.phase, status.workloads[0].ready, status.workloads[0].ready_now) == (Phase.SUCCEEDED, 1, 0)


def test_second_member_keeps_its_node_and_its_room_while_the_first_is_not_ready_again(fleet, stepper):
    fleet.plain("old")
    fleet.workload("db", 2, STATEFUL_SET, updateStrategy={"type": "OnDelete"})
    before = set(map(uid_of, fleet.pods("db")))
    slow = {"spec": {"template": {"metadata": {"annotations": {PREFIX + "start-delay": "1h"}}}}}
    generation = fleet.patch(STATEFUL_SET, "db", slow, "default")["metadata"]["generation"]
    eventually(lambda: fleet.api.get(STATEFUL_SET, "db", "default")["status"]["observedGeneration"] == generation)
    fleet.plain("new")
    stepper.start(**MOVE)
    stepper.until(lambda status: "is not Ready on new" in status.message)

    stepper.advance(minutes=9)
    assert stepper.settle("c").phase is Phase.TERMINATING
    assert (fleet.homes("db"), len(fleet.placeholders())) == (["new", "old"], 1)

    stepper.advance(minutes=2)
    stepper.until(lambda _: fleet.homes("db") == ["old", "old"])
    # It is no quicker to start there.
    stepper.advance(minutes=2)
    assert stepper.finish().reason == "SuccessorNotReady"
    assert len(before & set(map(uid_of, fleet.pods("db")))) == 1


def test_successor_of_another_commands_pod_does_not_pass_for_ours(fleet, stepper):
    fleet.plain("old", "older")
    fleet.workload("db", 2, STATEFUL_SET, {STOP_DELAY: "1h"}, needs=THREE_CPUS, podManagementPolicy="Parallel")
    fleet.pdb("db", maxUnavailable=2)
    on = {pod["spec"]["nodeName"]: name_of(pod) for pod in fleet.pods("db")}
    fleet.plain("new", "newer")
    for command_id, old, new in (("a", "old", "new"), ("b", "older", "newer")):
        stepper.start(command_id, candidates=[old], wait_for_nodes=[new])
        stepper.repeat(lambda command_id=command_id: "to stop" in stepper.settle(command_id).message)

    fleet.annotate(POD, on["old"], {STOP_DELAY: None}, "default")

    assert stepper.finish("a").phase is Phase.SUCCEEDED
    assert stepper.settle("b").message == f"waiting for pod default/{on['older']} to stop"


def test_pod_that_comes_back_keeps_its_room_and_is_followed_past_the_end_of_its_node(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "16"}, disk="fast")
    fleet.workload("easy", needs=THREE_CPUS, pod=rules.prefers("new"))
    fleet.workload("limpet", needs=THREE_CPUS, pod={"nodeSelector": {"disk": "fast"}, **CLINGING})
    fleet.plain("new", disk="fast")
    fleet.plain("other")
    stepper.start(**MOVE, surge=False)

    stepper.repeat(lambda: "retired old, but Deployment default/limpet has no new pod" in stepper.settle("c").message)
    (orphan,) = fleet.pods("limpet")
    assert (orphan["spec"]["nodeName"], fleet.homes("easy"), len(fleet.placeholders())) == ("old", ["other"], 1)

    # As Kubernetes does itself within a minute.
    fleet.api.delete(POD, orphan, gracePeriodSeconds=0)
    status = stepper.finish()
    assert (status.phase, fleet.homes("limpet")) == (Phase.SUCCEEDED, ["new"])
    assert f"with it pod default/{name_of(orphan)}" in status.nodes[0].message


@pytest.mark.parametrize("fields", [MOVE, {"candidates": ["old"]}], ids=["placement", "bare delete"])
def test_node_is_not_deleted_with_more_pods_that_came_back_than_their_budget_can_spare(fleet, stepper, fields):
    fleet.plain("old")
    fleet.workload("limpet", 2, pod=CLINGING | {"topologySpreadConstraints": []})
    fleet.pdb("limpet", maxUnavailable=1)
    fleet.plain("new")
    stepper.start(**fields)

    stepper.repeat(lambda: "2 pods came back past the cordon" in stepper.settle("c").message)

    assert fleet.node("old")


def test_node_is_not_deleted_with_the_only_pod_of_a_deployment_that_came_back(fleet, stepper):
    fleet.plain("old")
    fleet.workload("limpet", pod=CLINGING | {"topologySpreadConstraints": []})
    fleet.plain("new")
    stepper.start(**MOVE)

    stepper.until(lambda status: "more than Deployment default/limpet can spare" in status.message)

    assert fleet.node("old") and fleet.homes("limpet") == ["old"]


@pytest.mark.parametrize(("surge", "placeholders"), [(None, 1), (False, 2)])
def test_eviction_that_keeps_being_denied_costs_no_more_placeholders_and_is_the_cause_given(
    fleet, proxy, stepper, surge, placeholders
):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    denials = proxy.on("POST .*/eviction", status=403)
    stepper.start(**MOVE, surge=surge)

    stepper.repeat(lambda: stepper.settle("c") and denials.hits >= 5)
    stepper.advance(hours=2)

    assert len(proxy.seen("POST .*/pods$")) == placeholders
    assert "cannot evict pod default/web-" in stepper.finish().message


def test_terminate_first_does_not_succeed_while_a_pod_has_no_place(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "16"})
    fleet.workload("big", needs={"cpu": "12"})
    stepper.start(**MOVE, terminate_first=True)
    stepper.repeat(lambda: stepper.settle("c") and fleet.api.get(NODE, "old") is None)
    fleet.plain("new")
    stepper.repeat(lambda: "has no place" in stepper.settle("c").message)

    stepper.advance(minutes=11)

    status = stepper.finish()
    assert (status.phase, status.reason) == (Phase.FAILED, "NoPlace")
    assert "only after the candidates are gone" in status.unproved[0]
