"""What our own drain must not do: chase pods, cut off volumes and traffic, or run a pod twice."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.nodes.markers import NO_TRAFFIC
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.kinds import DAEMON_SET, PDB, POD, SERVICE, VOLUME_ATTACHMENT
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.sandbox.manifests import node_pool
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY
from tests.support.manifests import rules

CLINGING = {"tolerations": [{"operator": "Exists"}], **rules.prefers("a")}


@pytest.mark.parametrize("pod", [CLINGING, {"nodeName": "a"}], ids=["tolerates all", "names its node"])
def test_pod_that_comes_back_past_the_cordon_is_named_and_not_chased(fleet, proxy, stepper, pod):
    fleet.plain("a")
    fleet.workload("limpet", pod=pod, annotations={STOP_DELAY: "1h"})
    (first,) = fleet.pods("limpet")
    assert "may come back to this node" in stepper.plan(candidates=["a"], action="drain").plan.pods[0].fate

    stepper.start(candidates=["a"], action="drain", placement=False)
    stepper.until(lambda _: proxy.evictions() and fleet.homes("limpet") == ["a"])
    fleet.annotate(POD, name_of(first), {STOP_DELAY: None}, "default")

    status = stepper.finish()
    assert (status.phase, proxy.evictions()) == (Phase.SUCCEEDED, ["limpet"])
    assert "which came back past the cordon" in status.nodes[0].message


def test_delete_of_a_dead_node_does_not_chase_such_a_pod_either(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("limpet", pod=CLINGING | {"terminationGracePeriodSeconds": 1})
    fleet.set_ready("a", "False")

    stepper.start(candidates=["a"], skip_wait_for_delete_timeout="1s")

    # Past the grace of a pod that is evicted about now, and the wait after that.
    stepper.advance(seconds=5)
    status = stepper.finish()
    assert (status.phase, proxy.evictions(), fleet.node("a")) == (Phase.SUCCEEDED, ["limpet"], None)
    assert "which had come back past the cordon" in status.nodes[0].message


def test_drain_that_an_earlier_release_committed_does_not_take_its_pods_for_ones_that_came_back(fleet, stepper):
    fleet.plain("a")
    fleet.workload("limpet", pod=CLINGING)
    fleet.pdb("limpet", minAvailable=1)
    stepper.start(candidates=["a"], placement=False, surge=False)
    record = fleet.record("c")
    del record["status"]["nodes"][0]["tolerating"]
    fleet.api.set_status(DISRUPTION, record, record["status"])

    assert "cannot evict pod" in stepper.settle("c").message


def attach(fleet, volume, node):
    spec = {"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": volume}}
    return fleet.api.create(VOLUME_ATTACHMENT, VOLUME_ATTACHMENT.new({"name": volume}, spec=spec))


def test_node_is_deleted_only_once_its_volumes_have_detached_but_for_those_of_pods_that_stay(fleet, stepper):
    fleet.plain("a", zone="a")
    fleet.workload("agent", kind=DAEMON_SET, pod={"volumes": fleet.volume("kept", "zone", "a")})
    attach(fleet, "kept", "a")
    attach(fleet, "elsewhere", "b")
    attachment = attach(fleet, "disk", "a")

    assert stepper.start(candidates=["a"]).message == "a is waiting for volume disk to detach"

    fleet.api.delete(VOLUME_ATTACHMENT, attachment)
    assert (stepper.finish().phase, fleet.node("a")) == (Phase.SUCCEEDED, None)


def test_node_leaves_load_balancers_first_and_critical_pods_leave_last(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.pod("dns", "a", priorityClassName="system-cluster-critical")
    fleet.pod("web", "a", {STOP_DELAY: "1h"})
    labels_at_eviction = {}
    proxy.on("POST .*/eviction", times=1, before=lambda _: labels_at_eviction.update(labels_of(fleet.node("a"))))

    stepper.start(candidates=["a"], action="drain", force=True)
    stepper.settle("c")
    assert proxy.evictions() == ["web"] and NO_TRAFFIC in labels_at_eviction

    fleet.annotate(POD, "web", {STOP_DELAY: None}, "default")
    assert (stepper.finish().phase, proxy.evictions()) == (Phase.SUCCEEDED, ["web", "dns"])
    assert NO_TRAFFIC in labels_of(fleet.node("a"))
    stepper.start("back", candidates=["a"], action="release")
    assert NO_TRAFFIC not in labels_of(fleet.node("a"))


@pytest.mark.parametrize(
    ("policy", "is_ready", "is_excluded"), [("Local", True, False), ("Local", False, False), ("Cluster", True, True)]
)
def test_node_stays_in_load_balancers_while_only_it_can_pass_traffic_to_a_pod(
    fleet, stepper, policy, is_ready, is_excluded
):
    fleet.plain("a")
    fleet.workload("ingress", annotations=None if is_ready else {PREFIX + "runs-only-on": "b"}, wait=is_ready)
    eventually(lambda: [each["status"]["phase"] for each in fleet.pods("ingress")] == ["Running"])
    fleet.pdb("ingress", minAvailable=1)
    fleet.plain("b")
    spec = {"type": "LoadBalancer", "externalTrafficPolicy": policy, "selector": {"app": "ingress"}}
    spec |= {"ports": [{"port": 80}]}
    service = fleet.api.create(SERVICE, SERVICE.new({"name": "ingress", "namespace": "default"}, spec=spec))
    try:
        stepper.start(candidates=["a"], action="drain", surge=False)
        stepper.until(lambda status: "cannot evict pod" in status.message)
        assert (NO_TRAFFIC in labels_of(fleet.node("a"))) == is_excluded

        fleet.api.delete(PDB, fleet.api.get(PDB, "ingress", "default"))
        assert stepper.finish().phase == Phase.SUCCEEDED
    finally:
        fleet.api.delete(SERVICE, service)
    assert NO_TRAFFIC in labels_of(fleet.node("a"))


def test_exclusion_from_load_balancers_that_is_not_ours_stays(fleet, stepper):
    fleet.plain("a", **{NO_TRAFFIC: ""})

    stepper.start(candidates=["a"], action="drain")
    stepper.start("back", candidates=["a"], action="release")

    assert labels_of(fleet.node("a"))[NO_TRAFFIC] == ""


@pytest.mark.parametrize(
    "proof", ["node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown", None]
)
def test_unreachable_node_is_deleted_only_with_proof_that_it_is_off_or_an_override(fleet, stepper, proof):
    fleet.plain("a")
    fleet.set_ready("a", "Unknown")
    eventually(lambda: fleet.taints("a"))

    reason, message = stepper.refusal(candidates=["a"])
    assert reason == "Blocked" and "may still be running its pods" in message

    if proof:
        fleet.add_taint("a", proof)
    stepper.start(candidates=["a"], override=None if proof else ["unreachable"])
    assert (stepper.finish().phase, fleet.node("a")) == (Phase.SUCCEEDED, None)


def test_node_that_becomes_unreachable_during_its_drain_is_not_deleted(fleet, stepper):
    fleet.plain("a")
    fleet.pod("db", "a", {STOP_DELAY: "1h"}, terminationGracePeriodSeconds=1)
    stepper.start(candidates=["a"], force=True, skip_wait_for_delete_timeout="1s")

    fleet.set_ready("a", "Unknown")

    # Past the grace of a pod that is evicted about now, and the wait after that.
    stepper.advance(seconds=5)
    stepper.repeat(lambda: "is kept, because a is unreachable" in stepper.settle("c").message)
    assert fleet.node("a")


def test_cancel_stops_a_drain_and_says_what_had_moved(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.pod("free", "a")
    fleet.pod("held", "a", labels={"app": "held"})
    fleet.pdb("held", minAvailable=1)
    assert stepper.start(candidates=["a"], action="drain", force=True).committed_at

    stepper.client.cancel("c", timeout=0)
    proxy.requests.clear()
    status = stepper.finish()

    assert (status.phase, proxy.evictions()) == (Phase.CANCELLED, [])
    assert "Pods already evicted: 1 (default/free)" in status.message
    assert (fleet.cordoned(), fleet.marked()) == ([], []) and NO_TRAFFIC not in labels_of(fleet.node("a"))
    assert stepper.client.cancel("c").phase is Phase.CANCELLED


def test_deletion_can_be_cancelled_while_its_node_is_being_drained(fleet, stepper):
    fleet.plain("a")
    fleet.block_drain("a")
    assert stepper.start(candidates=["a"], force=True).committed_at

    stepper.client.cancel("c", timeout=0)

    assert stepper.finish().phase is Phase.CANCELLED
    assert fleet.node("a") and (fleet.cordoned(), fleet.marked()) == ([], [])


def test_advice_for_an_unready_pod_names_the_policy_that_would_free_it(fleet, stepper):
    fleet.plain("a")
    fleet.nodes("b")
    for node in "ab":
        fleet.pod(f"sick{node}", node, labels={"app": "sick"})
        unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        fleet.patch(POD, f"sick{node}", unready, "default", "status")
    fleet.pdb("sick", minAvailable=1)

    assert "unhealthyPodEvictionPolicy" in stepper.start("delete", candidates=["b"], force=True).message
    assert "unhealthyPodEvictionPolicy" in stepper.start(candidates=["a"], action="drain", force=True).message


def test_budget_keeps_a_node_from_karpenter_and_is_named_even_if_it_is_overridden(fleet, stepper):
    fleet.nodes("a")
    fleet.pod("db", "a", labels={"app": "db"})
    fleet.pdb("db", minAvailable=1)

    message = stepper.start(candidates=["a"], force=True, override=["pdb"]).message

    assert "cannot evict pod default/db" in message and "disruption budget db needs 1" in message
    assert fleet.is_alive("a") and fleet.homes("db") == ["a"]


def test_plan_for_a_node_of_karpenters_follows_our_rules_whatever_its_own_drain_would_do(fleet, stepper):
    fleet.pool(
        template={
            "metadata": {},
            "spec": node_pool("any")["spec"]["template"]["spec"] | {"terminationGracePeriod": "1h"},
        }
    )
    fleet.nodes("a")
    fleet.workload("limpet", pod=CLINGING)

    plan = stepper.plan(candidates=["a"]).plan

    assert plan.pods[0].fate == "moves, new pod first, may come back to this node, and is then left there"
    assert not any("past PodDisruptionBudgets" in each for each in plan.warnings)


def test_daemon_set_pod_that_has_failed_stays_too(fleet, proxy, stepper):
    fleet.plain("a")
    fleet.workload("agent", kind=DAEMON_SET)
    (pod,) = fleet.pods("agent")
    # The finalizer keeps it there after its controller has deleted it.
    fleet.patch(POD, name_of(pod), {"metadata": {"finalizers": ["example.com/keep"]}}, "default")
    fleet.annotate(POD, name_of(pod), {PREFIX + "exit-code": "1"}, "default")
    eventually(lambda: fleet.api.get(POD, name_of(pod), "default")["status"]["phase"] == "Failed")

    assert {each.fate for each in stepper.plan(candidates=["a"], action="drain").plan.pods} == {"stays with the node"}
    assert (stepper.start(candidates=["a"], action="drain").phase, proxy.evictions()) == (Phase.SUCCEEDED, [])
