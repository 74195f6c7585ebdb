"""Before the commit: the real scheduler must have a place for every pod. The candidate is `old` throughout."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes.autoscalers import NO_SCALE_DOWN
from orchestrator.kube.objects.kinds import DAEMON_SET, DEPLOYMENT, NAMESPACE, NODE, POD
from orchestrator.kube.objects.meta import annotations_of, name_of, pick, uid_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests import rules

MOVE = {"candidates": ["old"], "wait_for_nodes": ["new"]}
THREE_CPUS = {"cpu": "3"}


def refused_by_scheduler(stepper, command_id="c"):
    return stepper.repeat(lambda: "has no place" in (message := stepper.settle(command_id).message) and message)


def assert_rolls_back(fleet, stepper, app, words):
    before = list(map(uid_of, fleet.pods(app)))
    stepper.start(**MOVE)
    refused_by_scheduler(stepper)
    stepper.advance(seconds=16)

    status = stepper.finish()

    assert (status.phase, status.reason, status.committed_at) == (Phase.FAILED, "NoPlace", None)
    assert f"pod default/{app}-" in status.message and words in status.message
    assert list(map(uid_of, fleet.pods(app))) == before
    assert (fleet.marked(), fleet.placeholders()) == ([], [])


def assert_moves(fleet, stepper, app, homes, **fields):
    stepper.start(**MOVE | fields)

    status = stepper.finish()

    assert status.phase is Phase.SUCCEEDED, status.message
    assert fleet.homes(app) == homes
    assert (fleet.node("old"), fleet.marked(), fleet.placeholders()) == (None, [], [])
    return status


def test_pods_go_to_the_new_node_and_the_result_counts_them(fleet, stepper):
    fleet.plain("old")
    fleet.workload("web", 3)
    fleet.workload("api")
    fleet.plain("new", "other")

    stepper.start(**MOVE)
    status = stepper.finish()

    assert status.phase is Phase.SUCCEEDED
    assert "replacements are ready and all 4 pods have a place" in status.history[-2].message
    api, web = status.workloads
    assert (api.title, api.ready, api.ready_now) == ("Deployment default/api", 1, 1)
    assert (web.title, web.ready, web.ready_now) == ("Deployment default/web", 3, 3)
    assert set(fleet.homes("web")) <= {"new", "other"} and status.unproved is None


def test_pod_too_large_for_every_node_keeps_its_old_one(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "16"})
    fleet.workload("big", needs={"cpu": "12"})
    fleet.plain("new")

    assert_rolls_back(fleet, stepper, "big", "0/2 nodes are available: 1 Insufficient cpu")


def test_extended_resource_that_the_new_node_lacks_is_no_place(fleet, stepper):
    fleet.plain("old", capacity={"example.com/gpu": "1"})
    fleet.workload("trainer", needs={"example.com/gpu": "1"})
    fleet.plain("new")

    assert_rolls_back(fleet, stepper, "trainer", "Insufficient example.com/gpu")


def test_taint_on_the_new_node_is_no_place(fleet, stepper):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    fleet.add_taint("new", "dedicated", "others")

    assert_rolls_back(fleet, stepper, "web", "untolerated taint")


def test_host_port_in_use_is_no_place(fleet, stepper):
    fleet.plain("old")
    fleet.workload("edge", pod=rules.listening_on(8443))
    fleet.plain("new")
    fleet.pod("squatter", "new", **rules.listening_on(8443))

    assert_rolls_back(fleet, stepper, "edge", "didn't have free ports")


def test_zone_of_a_volume_without_room_is_no_place(fleet, stepper):
    fleet.plain("old", zone="a")
    fleet.workload("db", pod={"volumes": fleet.volume("disk", "zone", "a")})
    fleet.plain("new", zone="b")
    fleet.plain("tiny", zone="a", capacity={"cpu": "100m"})

    assert_rolls_back(fleet, stepper, "db", "node affinity here includes its volumes")


def test_pod_follows_its_volume_to_a_node_that_stays_and_the_status_says_what_was_not_proved(fleet, stepper):
    fleet.plain("old", zone="a")
    fleet.workload("db", pod={"volumes": fleet.volume("disk", "zone", "a")})
    fleet.plain("new", zone="b")
    fleet.plain("other", zone="a")

    (line,) = assert_moves(fleet, stepper, "db", ["other"]).unproved
    assert "not how many a node can attach" in line


@pytest.mark.parametrize("tie", ["selector", "affinity", "local volume", "node name"])
def test_pod_that_no_other_node_could_ever_match_is_refused_at_admission(fleet, stepper, tie):
    fleet.plain("old", licence="held")
    spec = {
        "selector": lambda: {"nodeSelector": {"licence": "held"}},
        "affinity": lambda: rules.node_affinity("licence", "Exists"),
        "local volume": lambda: {"volumes": fleet.volume("disk", rules.HOST, "old")},
        "node name": lambda: {"nodeName": "old"},
    }[tie]()
    fleet.workload("tied", pod=spec)
    fleet.plain("new")
    # A deletion would be refused for the data first.
    command = MOVE | {"action": "drain" if tie == "local volume" else "delete"}

    reason, message = stepper.refusal(**command)

    assert reason == "NoPlace"
    assert "pod default/tied-" in message and "no node but old" in message
    assert stepper.start(**command, placement=False).committed_at


def test_anti_affinity_to_a_pod_on_the_new_node_is_no_place(fleet, stepper):
    fleet.plain("old")
    fleet.workload("web", pod=rules.apart_from("db"))
    fleet.plain("new")
    fleet.pod("db", "new", labels={"app": "db"})

    assert_rolls_back(fleet, stepper, "web", "includes its pod anti-affinity")


@pytest.mark.parametrize("cached", [False, True])
def test_anti_affinity_of_a_pod_in_another_namespace_is_no_place(fleet, space, stepper, cached):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    spec = {"nodeName": "new", **rules.listening_on(1), **rules.apart_from("web", namespaceSelector={})}
    eventually(lambda: fleet.api.get(NAMESPACE, space.name))
    fleet.api.create(POD, POD.new({"name": "hermit", "namespace": space.name}, spec=spec))
    if not cached:
        stepper.lose_cache()

    assert_rolls_back(fleet, stepper, "web", "includes another pod's anti-affinity")


def test_pod_is_not_kept_out_of_its_own_zone_by_itself(fleet, stepper):
    fleet.plain("old", zone="a")
    fleet.plain("other", zone="b")
    fleet.workload("web", 2, pod=rules.apart_from("web", "zone"))
    fleet.plain("new", zone="a")

    assert_moves(fleet, stepper, "web", ["new", "other"])


def test_pods_that_shun_each_other_cannot_share_one_new_node(fleet, stepper, clock):
    fleet.plain("old", "older")
    fleet.workload("web", 2, pod=rules.apart_from("web"))
    fleet.plain("new")
    clock.stop()
    stepper.start(candidates=["old", "older"], wait_for_nodes=["new"])

    assert "its pod anti-affinity" in refused_by_scheduler(stepper)

    fleet.plain("newer")
    stepper.until(lambda status: status.committed_at)
    # The successors become Ready after the moment at which it stopped.
    clock.resume()
    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.homes("web") == ["new", "newer"]


def test_pod_that_must_be_near_another_moves_with_it(fleet, stepper):
    fleet.plain("old")
    fleet.workload("db")
    fleet.workload("cache", pod=rules.near("db"))
    fleet.plain("new", "other")
    stepper.start(**MOVE)

    assert stepper.finish().phase is Phase.SUCCEEDED
    assert fleet.homes("cache") == fleet.homes("db") != [None]


def test_group_that_keeps_together_moves_within_its_zone_and_is_refused_another(fleet, stepper):
    fleet.plain("old", zone="a")
    fleet.workload("team", 2, needs={"cpu": "2"}, pod=rules.near("team", "zone"))
    fleet.plain("far", zone="b")

    reason, message = stepper.refusal(candidates=["old"], wait_for_nodes=["far"])
    assert reason == "NoPlace" and "pod default/team-" in message

    fleet.plain("new", "other", zone="a", capacity={"cpu": "2"})
    assert_moves(fleet, stepper, "team", ["new", "other"])


def test_arrangement_that_leaves_a_pod_out_is_made_again_before_the_command_gives_up(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "8"})
    fleet.workload("lead", needs={"cpu": "2"})
    fleet.workload("team", 2, needs={"cpu": "2"}, pod=rules.near("lead"))
    fleet.plain("new")
    fleet.plain("other", capacity={"cpu": "32"})

    assert assert_moves(fleet, stepper, "team", ["other"] * 2).proof.first


def test_pod_that_must_be_near_one_that_is_not_recreated_has_no_place(fleet, stepper):
    fleet.plain("old")
    fleet.pod("db", "old", labels={"app": "db"})
    fleet.workload("cache", pod=rules.near("db"))
    fleet.plain("new")
    stepper.start(**MOVE, force=True)

    assert "its pod affinity" in refused_by_scheduler(stepper)


def test_spread_that_needs_a_full_zone_is_no_place(fleet, stepper):
    fleet.plain("old", zone="a")
    fleet.plain("other", zone="b")
    fleet.workload("web", 2, pod=rules.spread("web", "zone"))
    fleet.plain("tiny", zone="a", capacity={"cpu": "100m"})
    fleet.plain("new", zone="b")

    assert_rolls_back(fleet, stepper, "web", "includes its topology spread")


def test_spread_that_has_a_place_only_once_the_old_node_is_gone_is_seen_through(fleet, stepper):
    fleet.plain("old", "other")
    fleet.workload("web", 4, pod=rules.spread("web"))
    fleet.plain("new")

    assert_moves(fleet, stepper, "web", ["new", "new", "other", "other"])


@pytest.mark.parametrize(("policy", "reason"), [("Ignore", "NoPlace"), ("Honor", "Completed")])
def test_spread_and_budget_that_would_wait_for_each_other_are_found_before_the_commit(fleet, stepper, policy, reason):
    fleet.plain("old", zone="a")
    fleet.plain("other", zone="b")
    fleet.workload("web", 4, pod=rules.spread("web", "zone", nodeTaintsPolicy=policy))
    fleet.pdb("web", maxUnavailable=1)
    fleet.plain("new", zone="b")
    stepper.start(**MOVE)

    status = stepper.finish()

    assert (status.reason, bool(status.committed_at)) == (reason, reason == "Completed")
    assert ("nodeTaintsPolicy: Honor" in status.message) == (reason == "NoPlace")


def test_command_whose_placeholders_would_be_rejected_is_refused_before_it_buys_a_machine(fleet, proxy, stepper):
    fleet.nodes("old")
    fleet.workload("web")
    proxy.on("POST .*/kube-system/pods", status=403)

    reason, message = stepper.refusal(candidates=["old"], launch=True)

    assert reason == "NoPlace" and "placeholder pods are rejected" in message


def test_room_that_a_daemon_set_takes_on_the_new_node_is_no_place(fleet, stepper):
    fleet.plain("old", capacity={"cpu": "8"})
    fleet.workload("big", needs=THREE_CPUS)
    fleet.workload("agent", kind=DAEMON_SET, needs={"cpu": "2"})
    fleet.plain("new")

    assert_rolls_back(fleet, stepper, "big", "Insufficient cpu")


def test_commit_waits_for_a_daemon_set_that_has_no_pod_on_the_new_node_yet(fleet, stepper):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    # Its controller cannot create a pod without the service account.
    fleet.workload("agent", None, DAEMON_SET, pod={"serviceAccountName": "missing"}, wait=False)
    stepper.start(**MOVE)

    stepper.repeat(lambda: stepper.settle("c").message == "DaemonSet default/agent has no pod on new yet")

    stepper.advance(seconds=16)
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_refusal_is_waited_out_while_a_daemon_that_may_bring_the_resource_is_starting(fleet, stepper):
    fleet.plain("old", capacity={"example.com/gpu": "1"})
    fleet.workload("trainer", needs={"example.com/gpu": "1"})
    fleet.plain("new")
    fleet.workload("plugin", None, DAEMON_SET, annotations={PREFIX + "start-delay": "1h"}, wait=False)
    eventually(lambda: fleet.homes("plugin") == ["new", "old"])
    stepper.start(**MOVE)
    refused_by_scheduler(stepper)
    stepper.advance(minutes=5)

    assert "is still starting on new" in stepper.settle("c").message

    gpu = {"example.com/gpu": "1"}
    fleet.patch(NODE, "new", {"status": {"capacity": gpu, "allocatable": gpu}}, None, "status")
    assert stepper.finish().phase is Phase.SUCCEEDED


def test_two_commands_cannot_count_on_the_same_free_room(fleet, stepper):
    fleet.plain("old", "older")
    fleet.workload("big", 2, needs=THREE_CPUS)
    fleet.pdb("big", maxUnavailable=0)
    fleet.plain("spare")
    stepper.start("first", candidates=["old"], surge=False)
    stepper.repeat(lambda: stepper.settle("first").committed_at)

    stepper.start("second", candidates=["older"], surge=False)

    assert "Insufficient cpu" in refused_by_scheduler(stepper, "second")
    assert stepper.client.get("second").committed_at is None


def test_room_that_another_pod_takes_before_the_commit_is_no_place(fleet, stepper):
    fleet.plain("old")
    fleet.workload("big", needs=THREE_CPUS)
    fleet.plain("new")
    stepper.start(**MOVE)
    eventually(lambda: fleet.placeholders()[0]["spec"].get("nodeName") == "new")

    fleet.workload("stranger", needs=THREE_CPUS)

    assert "Insufficient cpu" in refused_by_scheduler(stepper)
    assert NO_SCALE_DOWN in annotations_of(fleet.node("new"))


def test_place_on_a_node_that_another_command_then_retires_does_not_count(fleet, stepper):
    fleet.plain("old")
    fleet.workload("anywhere", pod={"tolerations": [{"operator": "Exists"}]})
    fleet.plain("spare")
    stepper.start(candidates=["old"], placement=True)
    eventually(lambda: fleet.placeholders()[0]["spec"].get("nodeName") == "spare")

    assert stepper.start("other", candidates=["spare"], action="drain").phase is Phase.SUCCEEDED

    refused_by_scheduler(stepper)


def test_replacement_that_cannot_take_pods_is_not_ready(fleet, stepper):
    fleet.plain("old")
    fleet.nodes("new")
    stepper.client.submit(id="c", candidates=["old"], replacements=["new-claim"], provider="none")

    for taint, why in {
        "ToBeDeletedByClusterAutoscaler": "is being removed by Cluster Autoscaler",
        "node.cilium.io/agent-not-ready": "still has the taint node.cilium.io/agent-not-ready",
        "node.cluster.x-k8s.io/uninitialized": "still has the taint node.cluster.x-k8s.io/uninitialized",
    }.items():
        fleet.patch(NODE, "new", {"spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}})
        assert why in stepper.settle("c").message


def test_what_cannot_be_proved_is_named(fleet, stepper):
    fleet.plain("old")
    fleet.workload("gang", None, pod={"schedulerName": "volcano"})
    (pod,) = eventually(lambda: fleet.pods("gang"))
    binding = {"metadata": {"name": name_of(pod)}, "target": {"name": "old"}}
    fleet.api.request("POST", POD.path_of(pod, "binding"), binding)
    fleet.plain("new")
    line = f"pod default/{name_of(pod)} is placed by volcano, and only the default scheduler was asked"

    assert stepper.plan(**MOVE).plan.warnings == [
        line,
        "old has no provider that can end its machine, so only its Node is deleted",
    ]
    stepper.start(**MOVE)
    assert stepper.repeat(lambda: stepper.settle("c").unproved) == [line]


def test_placeholder_passes_the_strictest_pod_security_and_host_ports_are_then_named_as_unproved(fleet, stepper):
    fleet.plain("old")
    fleet.workload("edge", pod=rules.listening_on(8443))
    fleet.plain("new")
    enforce = "pod-security.kubernetes.io/enforce"
    fleet.patch(NAMESPACE, "kube-system", {"metadata": {"labels": {enforce: "restricted"}}})
    try:
        status = assert_moves(fleet, stepper, "edge", ["new"])
    finally:
        fleet.patch(NAMESPACE, "kube-system", {"metadata": {"labels": {enforce: None}}})

    assert status.unproved == ["host ports were left out, since namespace kube-system forbids them"]


def test_drain_with_placement_off_proves_nothing_and_an_empty_node_costs_no_request(fleet, proxy, stepper):
    fleet.plain("old")
    fleet.workload("web")
    stepper.start("bare", candidates=["old"], action="drain", placement=False)
    assert stepper.finish("bare").phase is Phase.SUCCEEDED
    assert (fleet.homes("web"), proxy.seen("POST .*/pods$")) == ([None], [])
    fleet.api.delete(DEPLOYMENT, fleet.api.get(DEPLOYMENT, "web", "default"))
    eventually(lambda: not fleet.pods("web"))

    fleet.plain("a", "b", "new")
    counts = []
    for node, placement in (("a", False), ("b", True)):
        proxy.requests.clear()
        stepper.start(node, candidates=[node], wait_for_nodes=["new"], placement=placement)
        assert stepper.finish(node).phase is Phase.SUCCEEDED
        counts.append(len(proxy.seen("^(?!.*leases)")))
    assert counts[0] == counts[1]


def test_cancel_removes_the_placeholders_and_so_does_cleanup_for_one_that_is_created_late(fleet, stepper):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    stepper.start(**MOVE)
    (placeholder,) = fleet.placeholders()

    stepper.client.cancel("c", timeout=0)
    assert (stepper.finish().phase, fleet.placeholders()) == (Phase.CANCELLED, [])

    fleet.api.create(
        POD, POD.new(pick(placeholder["metadata"], "name", "namespace", "labels"), spec=placeholder["spec"])
    )
    stepper.settle("c")
    assert fleet.placeholders() == []


def test_dry_run_estimates_where_each_pod_goes_and_warns_of_one_with_no_place(fleet, proxy, stepper):
    fleet.plain("old", capacity={"cpu": "16"}, zone="a")
    for app in ("one", "two", "zonal"):
        fleet.workload(app, needs=THREE_CPUS, pod={"nodeSelector": {"zone": "a"}} if app == "zonal" else {})
    fleet.plain("new", zone="b")
    fleet.plain("other", zone="a")

    plan = stepper.plan(**MOVE).plan

    goes_to = {pod.owner.split()[1]: pod.destination for pod in plan.pods}
    assert (goes_to["zonal"], {goes_to["one"], goes_to["two"]}) == ("other", {"new", "no place found"})
    assert "seems to have no place; if the scheduler agrees, the command rolls back" in plan.warnings[0]
    assert proxy.writes() == []
