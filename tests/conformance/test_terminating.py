"""What happens after a NodeClaim is deleted."""

from contextlib import suppress

import pytest

from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT, DO_NOT_DISRUPT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM
from orchestrator.kube.client.errors import NotFound
from orchestrator.kube.objects.kinds import DAEMON_SET, NODE, POD, VOLUME_ATTACHMENT
from orchestrator.kube.objects.meta import condition, is_deleting, labels_of, name_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.fleet import STOP_DELAY

CRITICAL = {"priorityClassName": "system-cluster-critical"}


@pytest.fixture
def node(peer):
    """In a pool that launches no other for the evicted pods."""
    peer.pool(limits={"cpu": "0"})
    return peer.nodes()[0]


def pod(fleet, name):
    return fleet.api.get(POD, name, "default")


def test_drain_evicts_one_group_of_pods_after_another_and_leaves_some(peer, fleet, node):
    slow = {STOP_DELAY: "200ms"}
    fleet.workload("critical-daemon", kind=DAEMON_SET, annotations=slow, pod=CRITICAL)
    fleet.pod("critical", node, slow, {}, {"app": "critical"}, **CRITICAL)
    fleet.workload("daemon", kind=DAEMON_SET, annotations=slow)
    fleet.pod("ordinary", node, slow, {}, {"app": "ordinary"})
    fleet.pod("tolerant", node, tolerations=[{"operator": "Exists"}])
    peer.node_owned_pod("static", node)
    pods, nodes = peer.history(POD), peer.history(NODE)

    fleet.remove(node)

    # Only an eviction gives this reason. Kubernetes itself removes the pods that are left on a Node that is gone.
    steps = [
        (labels_of(each).get("app", name_of(each)), is_gone)
        for each, is_gone in list(pods.changes)
        if condition(each, "DisruptionTarget").get("reason") == "EvictionByEvictionAPI"
    ]
    groups = ("ordinary", "daemon", "critical", "critical-daemon")
    assert list(dict.fromkeys(steps)) == [(group, is_gone) for group in groups for is_gone in (False, True)]
    (last,) = nodes.latest().values()
    assert labels_of(last)["node.kubernetes.io/exclude-from-external-load-balancers"] == "karpenter"
    assert DISRUPTED_TAINT in [each["key"] for each in last["spec"]["taints"]]


def test_drain_waits_for_guards_and_budgets_and_then_for_volumes(peer, fleet, node, request):
    fleet.pod("guarded", node, {DO_NOT_DISRUPT: "true"})
    fleet.pod("guarded-for-now", node, {DO_NOT_DISRUPT: "1h"})
    fleet.pod("budgeted", node, labels={"app": "budgeted"})
    fleet.pdb("budgeted", minAvailable=1)
    fleet.pod("no-longer-guarded", node, {DO_NOT_DISRUPT: "1ms"})
    spec = {"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": "data"}}
    attachment = fleet.api.create(VOLUME_ATTACHMENT, VOLUME_ATTACHMENT.new({"name": "data"}, spec=spec))

    def detach():
        with suppress(NotFound):
            fleet.api.delete(VOLUME_ATTACHMENT, attachment)

    request.addfinalizer(detach)

    fleet.api.delete(NODE_CLAIM, fleet.claim(node))

    eventually(lambda: not pod(fleet, "no-longer-guarded"))
    eventually(lambda: condition(fleet.claim(node), "Drained").get("reason") == "Draining")
    held = [each for each in fleet.api.items(POD) if not is_deleting(each)]
    assert list(map(name_of, held)) == ["budgeted", "guarded", "guarded-for-now"]

    for each in held:
        fleet.api.delete(POD, each)
    eventually(lambda: condition(fleet.claim(node), "VolumesDetached").get("reason") == "AwaitingVolumeDetachment")
    assert fleet.node(node)

    detach()
    eventually(lambda: not fleet.node(node) and not fleet.claim(node))


def test_termination_grace_period_overrides_guards_and_budgets(peer, fleet):
    # Each pod is deleted early enough to get its own grace period, which for the first two is at once.
    peer.pool(limits={"cpu": "0"}, template={"terminationGracePeriod": "10m"})
    (node,) = peer.nodes()
    fleet.pod("guarded", node, {DO_NOT_DISRUPT: "true"}, terminationGracePeriodSeconds=900)
    fleet.pod("budgeted", node, labels={"app": "budgeted"}, terminationGracePeriodSeconds=900)
    fleet.pod("not-yet", node, {DO_NOT_DISRUPT: "true"})
    fleet.pdb("budgeted", minAvailable=1)

    fleet.api.delete(NODE_CLAIM, fleet.claim(node))

    eventually(lambda: not pod(fleet, "guarded") and not pod(fleet, "budgeted"))
    assert not is_deleting(pod(fleet, "not-yet"))
