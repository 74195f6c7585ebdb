"""The installation outlives the nodes that it runs on."""

import time

import pytest

from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import applications

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]
REPAIR = {
    "apiVersion": "orchestrator.dev/v1alpha1",
    "kind": "NodePolicy",
    "metadata": {"name": "repair"},
    "spec": {
        "selector": "pool=e2e",
        "when": {"conditions": [{"type": "Ready", "status": "Unknown", "for": "1m"}]},
        "rollout": {"command": {"provider": "webhook"}},
    },
}


def seconds_until_a_verdict(release, began):
    """On a command that was accepted meanwhile."""
    assert release.json("drain", "no-such-node", "--id=probe")["phase"] == "Pending"
    assert release.json("wait", "probe", expect=3)["reason"] == "UnknownNode"
    return time.monotonic() - began


def node_with_only_redis(cluster, release):
    """It stays cordoned. The other processes have moved to a second node, and are connected to it."""
    (first,) = cluster.add_nodes(1)
    release.install()
    cluster.kubectl("cordon", first)
    cluster.add_nodes(1)
    cluster.kubectl("rollout", "restart", "deployment", "-norchestrator", "-lapp.kubernetes.io/component!=redis")
    cluster.kubectl("rollout", "status", "deployment", "-norchestrator")
    release.await_healthy()
    return first


def test_work_resumes_after_the_loss_of_a_node_that_had_all_our_pods(cluster, release, report):
    (doomed,) = cluster.add_nodes(1)
    release.install()
    release.await_healthy()
    cluster.add_nodes(1)

    cluster.provider.machines[doomed].power_off()
    delay = seconds_until_a_verdict(release, time.monotonic())

    report(f"the node of all our pods powered off: work resumed after {delay:.0f} s")
    assert delay < 90


def test_rollout_outlives_the_node_of_redis_which_a_policy_then_repairs(cluster, release, report):
    doomed = node_with_only_redis(cluster, release)
    spare, candidates = cluster.provider.running()[1], cluster.add_nodes(2)
    applications.deploy(cluster, "triple", 3)
    cluster.kubectl("uncordon", doomed)
    release.cli("rollout", "start", *(f"--node={each}" for each in candidates), "--name=patch", "--provider=webhook")
    eventually(lambda: len(cluster.provider.running()) == 5)

    cluster.provider.machines[doomed].power_off()
    delay = seconds_until_a_verdict(release, time.monotonic())

    report(f"Redis's node powered off: work resumed after {delay:.0f} s")
    assert release.json("rollout", "status", "patch", "--wait")["phase"] == "Succeeded"
    assert len(cluster.provider.running()) == 3 and spare in cluster.provider.running()
    assert not any(cluster.api.get(NODE, each) for each in candidates)
    cluster.apply(REPAIR)
    eventually(lambda: cluster.api.get(NODE, doomed) is None, timeout=400)
    eventually(lambda: {each["phase"] for each in release.json("rollout", "list")} == {"Succeeded"}, interval=1)
    assert sorted(map(name_of, cluster.api.items(NODE))) == cluster.provider.running()
    assert (len(cluster.provider.running()), len(cluster.pods("default"))) == (4, 3)
    release.await_healthy()
    assert delay < 90


def test_redis_that_runs_on_after_its_kubelet_has_died_gives_way(cluster, release):
    first = node_with_only_redis(cluster, release)

    cluster.provider.machines[first].stop_kubelet()
    eventually(lambda: release.redis_pod()["spec"]["nodeName"] != first, timeout=180)

    eventually(lambda: release.redis("zcard", "orchestrator:v1:disruption:workers") == "2\n", interval=1)
    release.await_healthy()
    assert release.json("drain", "no-such-node", "--wait", expect=3)["reason"] == "UnknownNode"
