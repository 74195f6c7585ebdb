"""Fleets, on real workers, from the command line."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from orchestrator import Client, Phase
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.markers import QUEUED_TAINT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_POOL
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.watch import ListWatch
from orchestrator.kube.objects.kinds import NODE, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import is_deleting, is_true, labels_of, name_of
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.sandbox.simulation import PREFIX, Cache
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY
from tests.support.watching import start_watches


@contextmanager
def measuring(fleet, kind, measure):
    """Yields the list of `measure(objects)` after every single change, as a watch shows them."""
    readings = []

    class Sink(Cache):
        def apply(self, changes, version):
            for change in changes:
                super().apply([change], version)
                list(self.take_in())
                readings.append(measure(self.objects.values()))

    watch = ListWatch(fleet.api, kind, Sink(threading.Event()))
    start_watches(watch)
    try:
        yield readings
    finally:
        watch.stop()


def serving(pods, app):
    return sum(labels_of(pod).get("app") == app and is_true(pod, "Ready") and not is_deleting(pod) for pod in pods)


def disrupted(nodes):
    return [node for node in nodes if is_deleting(node) or any(t["key"] == markers.TAINT for t in taints_of(node))]


def start(stack, *flags):
    result = stack.cli("rollout", "start", "--name=r", *flags)
    assert result.returncode == 0, result.stderr


def status(fleet):
    return fleet.api.get(NODE_ROLLOUT, "r").get("status", {"nodes": []})


def at(fleet, *stages):
    return [node["name"] for node in status(fleet)["nodes"] if node["stage"] in stages]


def message(fleet, name):
    return next((node.get("message", "") for node in status(fleet)["nodes"] if node["name"] == name), "")


def ended(fleet, timeout=90):
    eventually(lambda: "finishedAt" in status(fleet), timeout)
    return status(fleet)["phase"], status(fleet)["reason"]


def reboot(fleet, node, **knobs):
    fleet.annotate(NODE, node, {PREFIX + name: value for name, value in {"boot": "again", **knobs}.items()})


@pytest.mark.timeout(480)
@pytest.mark.parametrize("count", [5, pytest.param(30, marks=pytest.mark.thorough)])
def test_nodes_are_replaced_once_each_within_budget_and_without_downtime_though_a_worker_dies(
    count, fleet, proxy, stack
):
    names = [f"n{index:02}" for index in range(count)]
    fleet.pool(budgets=[{"nodes": "3"}])
    fleet.nodes(*names)
    slow = {PREFIX + "start-delay": "400ms", STOP_DELAY: "300ms"}
    fleet.workload("web", replicas=3, annotations=slow)
    fleet.workload("solo", annotations=slow)
    fleet.pdb("web", minAvailable=2)
    fleet.pdb("solo", minAvailable=1)
    stack.start()

    with (
        measuring(fleet, POD, lambda pods: (serving(pods, "web"), serving(pods, "solo"))) as ready,
        measuring(fleet, NODE, lambda nodes: len(disrupted(nodes))) as at_once,
    ):
        flags = ["--name=r", "--selector=karpenter.sh/nodepool=default", "--max-parallel=5", "--wait"]
        following = stack.spawn("rollout", "start", *flags)
        eventually(lambda: len(proxy.seen("DELETE .*/nodeclaims/")) >= count * 0.4, timeout=200)
        stack.workers[0].kill()
        assert following.wait(240) == 0

    assert f"Succeeded  {count}/{count}" in stack.log(following)
    assert (min(web for web, _ in ready), min(solo for _, solo in ready)) == (3, 1)
    assert 2 <= max(at_once) <= 3
    survivors = [name_of(node) for node in fleet.api.items(NODE)]
    assert len(survivors) == len(fleet.claim_names()) == len(proxy.seen("POST .*/nodeclaims")) == count
    assert not set(survivors) & set(names)
    assert fleet.marked() == []


def test_budget_holds_against_concurrent_submissions(fleet, stack, redis_server):
    names = [f"n{index}" for index in range(11)]
    fleet.pool(launch="stall", budgets=[{"nodes": "10%"}])
    fleet.nodes(*names)
    fleet.set_ready("n0", "False")
    stack.start()

    with Client(redis_server.url) as client, ThreadPoolExecutor(10) as pool:
        ids = list(pool.map(lambda node: client.submit(candidates=[node], launch=True).id, names[1:]))
        verdicts = [client.verdict(each, timeout=60) for each in ids]

    assert [each.reason for each in verdicts if each.phase is not Phase.WAITING] == ["BudgetExceeded"] * 9


@pytest.mark.parametrize("count", [5, pytest.param(50, marks=pytest.mark.thorough)])
def test_drains_blocked_by_pdbs_hold_no_worker_and_one_more_goes_through(count, fleet, stack):
    names = [f"n{index}" for index in range(count)]
    fleet.plain(*names, "free")
    for name in (*names, "free"):
        fleet.pod(f"on-{name}", name, labels={"app": "free" if name == "free" else "db"}, wait=False)
    fleet.pdb("db", minAvailable=count)
    fleet.await_pdb("db", lambda status: status["currentHealthy"] == count)
    stack.env["ORCHESTRATOR_CONCURRENCY"] = "1"
    stack.start(workers=1)
    for name in names:
        stack.client.submit(id=name, candidates=[name], action="drain", force=True)
    for name in names:
        stack.until(name, lambda status: "disruption budget" in status.message)

    assert stack.cli("drain", "free", "--force", "--ignore-daemonsets", "--wait").returncode == 0
    assert len(stack.client.list(only_open=True)) == count


@pytest.mark.thorough
def test_drain_rollout_takes_one_rack_at_a_time_and_holds_each_slot_until_reboot_or_release(fleet, stack):
    fleet.plain("a1", "a2", rack="a")
    fleet.plain("b1", "b2", rack="b")
    stack.start()
    with measuring(
        fleet, NODE, lambda nodes: {labels_of(n)["rack"] for n in nodes if n["spec"].get("unschedulable")}
    ) as racks:
        start(stack, "-l", "rack", "--action=drain", "--group-by=rack", "--max-parallel=3")
        eventually(lambda: at(fleet, "Drained") == ["a1", "a2"])
        assert fleet.taints("b1") == {QUEUED_TAINT: "r"}

        reboot(fleet, "a1")
        eventually(lambda: at(fleet, "Done") == ["a1"])
        stack.redis.flushall()
        stack.await_synced()
        assert (fleet.cordoned(), at(fleet, "Queued")) == (["a2"], ["b1", "b2"])
        assert "waiting for a reboot" in stack.cli("rollout", "status").stdout

        assert stack.cli("release", "a2").returncode == 0
        eventually(lambda: at(fleet, "Drained") == ["b1", "b2"])
        reboot(fleet, "b1")
        reboot(fleet, "b2")
        assert ended(fleet) == ("Succeeded", "Completed")

    assert max(map(len, racks)) == 1
    assert (fleet.cordoned(), fleet.marked()) == ([], [])


def test_drain_rollout_stops_at_a_node_that_comes_back_with_the_wrong_kernel(fleet, stack):
    fleet.plain("a", "b", "c", role="metal")
    stack.start(workers=1)
    start(stack, "-l", "role=metal", "--action=drain", "--expect=kernelVersion=6.8.*")

    eventually(lambda: at(fleet, "Drained") == ["a"])
    reboot(fleet, "a", kernel="6.8.1")
    eventually(lambda: at(fleet, "Drained") == ["b"])
    reboot(fleet, "b")

    assert ended(fleet) == ("Failed", "NodeFailed")
    assert "kernelVersion 6.1.0" in status(fleet)["message"]
    assert (fleet.cordoned(), fleet.marked(), at(fleet, "Skipped")) == (["b"], [], ["c"])


def test_first_failure_stops_a_rollout_and_leaves_nothing(fleet, stack):
    fleet.nodes("a", "b", "c")
    stack.start(workers=1)

    result = stack.cli(
        "rollout", "start", "--name=r", "--nodepool=default", "--expect=kernelVersion=7.*", "-w", "-o", "json"
    )

    assert result.returncode == 1
    assert [node["stage"] for node in json.loads(result.stdout)["nodes"]] == ["Failed", "Skipped", "Skipped"]
    assert fleet.claim_names() == ["a-claim", "b-claim", "c-claim"]
    eventually(lambda: fleet.marked() == [])


@pytest.mark.parametrize("how", ["cancel", pytest.param("delete", marks=pytest.mark.thorough)])
def test_cancelled_rollout_leaves_nothing(fleet, stack, how):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b", "c")
    stack.start(workers=1)
    start(stack, "--nodepool=default", "--max-parallel=2")
    eventually(lambda: len(fleet.claim_names()) == 5)

    if how == "cancel":
        assert stack.cli("rollout", "cancel").returncode == 0
        assert ended(fleet) == ("Cancelled", "Cancelled")
    else:
        fleet.api.delete(NODE_ROLLOUT, fleet.api.get(NODE_ROLLOUT, "r"))
        eventually(lambda: fleet.api.get(NODE_ROLLOUT, "r") is None)

    assert (fleet.claim_names(), fleet.cordoned()) == (["a-claim", "b-claim", "c-claim"], [])
    eventually(lambda: fleet.marked() == [])


@pytest.mark.thorough
def test_rollout_waits_for_a_budget_pauses_returns_to_a_blocked_node_and_skips_one_that_is_gone(fleet, stack):
    fleet.pool(budgets=[{"nodes": "0"}])
    fleet.nodes("a", "b", "c")
    fleet.pod("precious", "a", {DO_NOT_DISRUPT: "true"})
    stack.start()
    start(stack, "--nodepool=default", "--force")
    eventually(lambda: "budget" in message(fleet, "b"))
    plan = stack.cli("rollout", "start", "--nodepool=default", "--dry-run")
    assert (plan.returncode, "BudgetExceeded" in plan.stdout) == (3, True)

    assert "Paused" in stack.cli("rollout", "pause").stdout
    fleet.patch(NODE_POOL, "default", {"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})
    fleet.nodes("latecomer")
    fleet.remove("c")
    eventually(lambda: at(fleet, "Done") == ["c"])
    assert stack.client.list() == []

    stack.cli("rollout", "resume", "r")
    eventually(lambda: at(fleet, "Done") == ["b", "c"])
    assert "pod default/precious" in message(fleet, "a")
    fleet.annotate(POD, "precious", {DO_NOT_DISRUPT: None}, "default")

    assert ended(fleet) == ("Succeeded", "Completed")
    assert fleet.is_alive("latecomer")
    assert [each.phase for each in stack.client.list()] == [Phase.SUCCEEDED] * 2


def test_nodes_that_share_a_pdbs_last_disruption_commit_together_and_move_their_pods_in_turn(fleet, stack):
    fleet.pool(launch="hold")
    fleet.nodes("a", "b")
    fleet.workload("db", replicas=2, kind=STATEFUL_SET, annotations={PREFIX + "start-delay": "400ms"})
    fleet.pdb("db", minAvailable=1)
    fleet.await_pdb("db", lambda status: status["disruptionsAllowed"] == 1)
    assert fleet.homes("db") == ["a", "b"]
    stack.start(workers=1)
    start(stack, "--nodepool=default", "--max-parallel=2")
    held = eventually(lambda: len(fleet.claim_names()) == 4 and set(fleet.claim_names()) - {"a-claim", "b-claim"})
    # Whichever goes first, it takes the last disruption until it is let go.
    for pod in fleet.pods("db"):
        fleet.annotate(POD, name_of(pod), {STOP_DELAY: "1h"}, "default")

    with measuring(fleet, POD, lambda pods: serving(pods, "db")) as ready:
        for claim in held:
            fleet.initialize(claim)
        eventually(lambda: any("disruption budget" in each.message for each in stack.client.list()))
        assert [each.phase for each in stack.client.list()] == [Phase.TERMINATING] * 2
        for name in ("db-0", "db-1"):
            fleet.annotate(POD, name, {STOP_DELAY: None}, "default")
        assert ended(fleet) == ("Succeeded", "Completed")

    assert min(ready) == 1


@pytest.mark.thorough
def test_rollout_waits_for_moved_workloads_and_begins_nothing_once_its_time_is_up(fleet, stack):
    fleet.nodes("a")
    fleet.workload("web", pod={"nodeSelector": {"kubernetes.io/hostname": "a"}})
    fleet.nodes("b")
    stack.start()
    start(stack, "--nodepool=default", "--settle=1s", "--until=1h", "--no-placement")

    eventually(lambda: "is not Ready" in message(fleet, "a"))
    assert at(fleet, "Queued") == ["b"]
    fleet.patch(NODE_ROLLOUT, "r", {"spec": {"until": "2020-01-01T00:00:00Z"}})
    eventually(lambda: status(fleet)["phase"] == "Stopping")
    fleet.patch(NODE, "b", {"metadata": {"labels": {"kubernetes.io/hostname": "a"}}})

    assert ended(fleet) == ("Failed", "OutOfTime")
    assert (at(fleet, "Done"), at(fleet, "Skipped"), fleet.marked()) == (["a"], ["b"], [])


@pytest.mark.thorough
def test_rollout_that_cannot_start_says_why(fleet, stack):
    fleet.plain("plain", role="metal")
    fleet.nodes("a")
    stack.start(workers=1)

    for flags, code, text in [
        ([], 2, "choose nodes by"),
        (["-l", "a in b"], 2, "--selector"),
        (["--older-than=30d"], 3, "no node matches"),
        (["--nodepool=default", "--group-by=rack"], 3, "none of the nodes has the label rack"),
        (["-l", "role=metal"], 3, "--action drain"),
        (["--nodepool=default", "--action=resize"], 2, "'replace', 'drain' or 'reboot'"),
    ]:
        result = stack.cli("rollout", "start", *flags)
        assert (result.returncode, text in result.stderr, result.stderr.count("\n")) == (code, True, 1)

    with pytest.raises(KubeError, match="maxParalel"):
        fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodePool": "default", "maxParalel": 2}))
    fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"selector": "a in b"}))
    assert ended(fleet) == ("Refused", "Malformed")
    assert fleet.is_alive("a")


@pytest.mark.thorough
def test_node_that_was_blocked_gets_another_look_before_its_group_is_left(fleet, stack):
    fleet.plain("a1", "a2", rack="a")
    fleet.plain("b1", rack="b")
    fleet.annotate(NODE, "a1", {DO_NOT_DISRUPT: "true"})
    stack.start()
    start(stack, "-l", "rack", "--action=drain", "--group-by=rack")
    eventually(lambda: at(fleet, "Drained") == ["a2"])

    fleet.annotate(NODE, "a1", {DO_NOT_DISRUPT: None})
    reboot(fleet, "a2")

    assert eventually(lambda: at(fleet, "Done") and at(fleet, "Drained")) == ["a1"]
