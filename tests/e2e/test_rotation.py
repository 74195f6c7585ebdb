"""Replacing nodes under applications that are being called."""

import pytest

from orchestrator.kube.objects.kinds import EVENT, NODE
from orchestrator.kube.objects.meta import name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.e2e import applications
from tests.e2e.applications import Caller

pytestmark = [pytest.mark.e2e, pytest.mark.timeout(1800)]


def callers(cluster):
    return Caller(single=applications.deploy(cluster, "single", 1), triple=applications.deploy(cluster, "triple", 3))


def test_four_nodes_with_our_own_pods_are_replaced_and_no_request_fails(cluster, release, report):
    old = cluster.add_nodes(4)
    release.install()
    release.await_healthy()
    release.redis("set", "orchestrator:witness", "kept")

    with callers(cluster) as caller:
        rollout = release.json("rollout", "start", "--selector=pool=e2e", "--provider=webhook", "--wait")

    report(f"orchestrator rollout: {caller}")
    assert (rollout["phase"], caller.failures) == ("Succeeded", {"single": 0, "triple": 0})
    nodes = sorted(map(name_of, cluster.api.items(NODE)))
    assert nodes == cluster.provider.running() and len(nodes) == 4 and not {*nodes} & {*old}
    assert not any("Observed a panic" in each.kubelet_log() for each in cluster.provider.machines.values())
    assert release.redis("get", "orchestrator:witness") == "kept\n"
    ours = ("placeholder-", "guide-")
    events = [each for each in cluster.api.items(EVENT) if each["involvedObject"]["name"].startswith(ours)]
    assert [(each["reason"], each["message"]) for each in events if each["type"] == "Warning"] == []
    started = [each["involvedObject"] for each in events if each["reason"] == "Started"]
    assert any(each["name"].startswith("guide-") for each in started)
    assert any("pull-0" in each["fieldPath"] for each in started)
    moves = {each["name"]: each["moves"] for each in rollout["account"] if each["namespace"] == "default"}
    assert moves == {"single": 1, "triple": 3}


def test_the_same_client_sees_the_outage_of_a_kubectl_drain_loop(cluster, report):
    old = cluster.add_nodes(4)

    with callers(cluster) as caller:
        for name in old:
            cluster.add_nodes(1)
            cluster.kubectl("drain", name, "--ignore-daemonsets")
            cluster.provider.terminate(name)
            cluster.kubectl("delete", "node", name)
        eventually(lambda: len(cluster.pods("default")) == 4, timeout=180)

    report(f"kubectl drain loop: {caller}")
    assert caller.failures["single"] > 0


def test_replacement_on_which_the_application_crashes_is_given_up(cluster, release, report):
    (ours,) = cluster.add_nodes(1)
    release.install()
    cluster.kubectl("cordon", ours)
    (home,) = cluster.add_nodes(1)
    cluster.provider.prefix = applications.FAULTY

    with Caller(single=applications.deploy(cluster, "single", 1)) as caller:
        status = release.json("replace", home, "--provider=webhook", "--timeout=2m", "--wait", expect=1)

    report(f"crashing replacement: {caller}; {status['message']}")
    assert (status["phase"], status["reason"], caller.failures) == ("Failed", "SuccessorNotReady", {"single": 0})
    assert cluster.provider.running() == [ours, home] and cluster.is_ready(home)
    assert [pod["spec"]["nodeName"] for pod in cluster.pods("default")] == [home]
