"""What a replacement needs of the autoscaler, step by step."""

import pytest

from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import POD, Kind
from orchestrator.kube.objects.meta import labels_of
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually
from tests.conformance.autoscaler.cluster import DISRUPTING, SAFE_TO_EVICT

OWNER = Kind("example.com/v1", "PlaceholderOwner", "placeholderowners")


@pytest.fixture
def placeholder(cluster):
    crds.install(cluster.api, [crds.cluster_scoped(OWNER, crds.ANYTHING, crds.ANYTHING, {})])
    owner = cluster.api.create(OWNER, OWNER.new({"generateName": "owner-"}, spec={}))
    metadata = {
        "namespace": "kube-system",
        "annotations": {SAFE_TO_EVICT: "false"},
        "ownerReferences": [{**OWNER.reference(owner), "controller": True}],
    }
    yield lambda group, cpu="3": cluster.pod("placeholder", group, cpu, -10, metadata, "placeholder.invalid/none")
    cluster.api.delete(OWNER, owner)


def test_placeholder_brings_a_node_and_the_drained_one_goes_once_its_guard_is_lifted(site, cluster, fleet, placeholder):
    (old,) = site.add_group("a", 1)
    fleet.workload("web", needs={"cpu": "1"})
    cluster.guard(old)
    cluster.age(old)
    cluster.taint(old, DISRUPTING)

    # With no request, only what the pod is can keep its node.
    pod = placeholder("a", cpu="0")
    new = cluster.home(pod)
    assert new != old
    assert labels_of(fleet.node(new))[GROUP_LABEL] == "a"

    cluster.cordon(old)
    cluster.await_scale_down()
    assert fleet.node(new)
    assert cluster.api.get(POD, "placeholder", "kube-system")["status"]["phase"] == "Pending"

    cluster.api.evict(fleet.pods("web")[0])
    eventually(lambda: fleet.homes("web") not in ([], [None], [old]))
    cluster.guard(old, None)
    cluster.await_removal(old)
    assert (site.size("a"), site.launched("a")) == (1, 2)


@pytest.mark.parametrize("site", [{"status_taints": ()}], indirect=True, ids=["no_status_taint"])
def test_unknown_taint_on_the_only_node_of_a_group_blocks_its_growth(site, cluster, placeholder):
    (old,) = site.add_group("a", 1)
    cluster.age(old)
    cluster.taint(old, DISRUPTING)

    cluster.await_refusal(placeholder("a"))
    cluster.await_scale_up()

    assert site.size("a") == 1
