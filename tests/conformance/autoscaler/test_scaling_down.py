"""Which nodes are removed, and how."""

import orjson

from orchestrator.kube.objects.kinds import DAEMON_SET, NODE
from orchestrator.kube.objects.meta import version_of
from orchestrator.kube.objects.nodes import has_taint, is_cordoned
from orchestrator.sandbox.providers.autoscaler.stand_in import REMOVAL_TAINT
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.autoscaler.cluster import SAFE_TO_EVICT


def last_state(api, name, since):
    """Of a Node that has been deleted."""
    query = {"watch": "true", "resourceVersion": since, "fieldSelector": f"metadata.name={name}"}
    with api.open("GET", NODE.path(), query=query) as response:
        events = map(orjson.loads, response)
        return next(event["object"] for event in events if event["type"] == "DELETED")


def test_empty_nodes_are_tainted_and_removed_whatever_daemons_or_expendable_pods_they_have(site, cluster, fleet):
    busy, bare, cordoned, expendable, finished = site.add_group("a", 5)
    since = version_of(fleet.node(bare))
    fleet.workload("agent", 5, DAEMON_SET, {SAFE_TO_EVICT: "false"}, needs={"cpu": "500m"})
    cluster.cordon(cordoned)

    cluster.pod("busy", nodeName=busy)
    cluster.pod("expendable", priority=-11, metadata={"annotations": {SAFE_TO_EVICT: "false"}}, nodeName=expendable)
    fleet.pod("finished", finished, {PREFIX + "duration": "1ms"}, restartPolicy="Never")
    cluster.await_removal(bare, cordoned, expendable, finished)

    assert (site.size("a"), len(site.machines("a"))) == (1, 1)
    assert fleet.node(busy)
    removed = last_state(cluster.api, bare, since)
    assert has_taint(removed, REMOVAL_TAINT)
    assert is_cordoned(removed)


def test_node_is_kept_by_its_annotation_by_that_of_a_pod_or_by_the_minimum_size(site, cluster, fleet):
    (pinned,) = site.add_group("pinned", 1)
    # It asks for nothing, so the real program would move it to another node, were it allowed to.
    fleet.workload("web", annotations={SAFE_TO_EVICT: "false"}, needs={"cpu": "0"})
    (guarded,) = site.add_group("guarded", 1)
    cluster.guard(guarded)
    used, *_ = site.add_group("floor", 4, minimum=2)

    cluster.pod("expendable", priority=-11, nodeName=guarded)
    cluster.pod("first", priority=-11, nodeName=used)
    eventually(lambda: site.size("floor") == 2)
    cluster.await_scale_down()

    assert [site.size(group) for group in ("guarded", "pinned", "floor")] == [1, 1, 2]
    assert fleet.homes("web") == [pinned]


def test_first_nodes_of_a_group_stay_until_a_workload_has_run_in_it(site, cluster, fleet):
    nodes = site.add_group("a", 2)
    fleet.workload("agent", 2, DAEMON_SET, pod={"nodeSelector": {GROUP_LABEL: "a"}})

    cluster.await_scale_down()

    assert all(map(fleet.node, nodes))
