"""Which pods get a new node. Each case has a group of its own, so that one wait serves them all."""

from orchestrator.kube.objects.kinds import DAEMON_SET
from orchestrator.kube.objects.nodes import HOSTNAME, provider_id_of
from orchestrator.sandbox.providers.autoscaler.stand_in import NOT_READY_TAINT, SCALE_UP_DELAY
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node_affinity(key, value):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def test_no_node_is_added_for_a_pod_that_is_expendable_delayed_gated_or_would_not_fit_it(site, cluster, fleet):
    empty = ["expendable", "delayed", "gated", "large", "elsewhere", "daemons"]
    for group in empty:
        site.add_group(group, 0)
    (pinned,) = site.add_group("pinned", 1, minimum=1)
    (tainted,) = site.add_group("tainted", 1)
    cluster.taint(tainted, "example.com/dedicated")
    cluster.age(tainted)
    cluster.pod("resident", nodeName=pinned)
    fleet.workload(
        "agent", kind=DAEMON_SET, pod={"nodeSelector": {GROUP_LABEL: "daemons"}}, needs={"cpu": "2"}, wait=False
    )

    cluster.pod("gated", "gated", schedulingGates=[{"name": "example.com/gate"}])
    cluster.await_refusal(
        cluster.pod("expendable", "expendable", priority=-11),
        cluster.pod("delayed", "delayed", metadata={"annotations": {SCALE_UP_DELAY: "8760h"}}),
        cluster.pod("large", "large", cpu="5"),
        cluster.pod("elsewhere", "elsewhere", affinity=node_affinity("rack", "r9")),
        cluster.pod("beside-daemon", "daemons"),
        cluster.pod("pinned", affinity=node_affinity(HOSTNAME, pinned)),
        cluster.pod("intolerant", "tainted"),
    )
    cluster.await_scale_up()

    assert [group for group in empty if site.launched(group)] == []
    assert (site.launched("pinned"), site.launched("tainted")) == (1, 1)


def test_groups_grow_by_as_many_nodes_as_their_pods_need_up_to_the_maximum(site, cluster):
    expected = {"lowest": 1, "sought": 1, "shared": 1, "large": 2, "apart": 2, "capped": 1}
    for group in expected:
        site.add_group(group, 0, maximum=1 if group == "capped" else 100)
    apart = {"podAntiAffinity": {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"a": "b"}}}]}}

    pods = [
        cluster.pod("lowest", "lowest", priority=-10),
        cluster.pod("sought", affinity=node_affinity(GROUP_LABEL, "sought")),
        cluster.pod("capped", "capped"),
    ]
    for n in range(2):
        pods += [
            cluster.pod(f"shared-{n}", "shared", cpu="1"),
            cluster.pod(f"large-{n}", "large"),
            cluster.pod(f"apart-{n}", "apart", cpu="1", metadata={"labels": {"a": "b"}}, affinity=apart),
        ]
    for pod in pods:
        cluster.home(pod)
    cluster.await_refusal(cluster.pod("one-too-many", "capped"))
    cluster.await_scale_up()

    assert {group: site.launched(group) for group in expected} == expected


def test_node_on_its_way_is_not_asked_for_again(site, cluster, fleet):
    modes = ["no-capacity", "stall"]
    for mode in modes:
        site.add_group(mode, 0)
        site.set_launch_mode(mode, mode)
    site.add_group("slow", 0, boot_seconds=3600)
    # A young Node that is not Ready counts as still starting, even if it has been Ready.
    fleet.set_ready(*site.add_group("unready", 1), "False")
    eventually(lambda: NOT_READY_TAINT in fleet.taints("unready-1"))
    groups = [*modes, "slow", "unready"]

    pods = {group: cluster.pod(group, group) for group in groups}
    eventually(lambda: all(map(site.size, groups)))
    cluster.await_scale_up()

    assert [(site.size(group), len(site.machines(group))) for group in groups] == [(1, 0), (1, 1), (1, 1), (1, 1)]
    for mode in modes:
        site.set_launch_mode(mode, "join")
    for mode in modes:
        node = fleet.node(cluster.home(pods[mode]))
        assert site.machines(mode) == [provider_id_of(node)]
