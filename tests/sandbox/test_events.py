"""The stand-ins tell a pod that room is coming, as the real autoscalers do."""

from orchestrator.kube.objects.kinds import EVENT, POD
from orchestrator.kube.objects.meta import name_of, uid_of
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.karpenter.pools import PROVISION
from orchestrator.sandbox.providers import sites
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually


def told(fleet, name, reason):
    selector = f"involvedObject.uid={uid_of(fleet.api.get(POD, name, 'default'))},reason={reason}"
    return [each["message"] for each in fleet.api.items(EVENT, "default", fieldSelector=selector)]


def test_karpenter_nominates_the_pods_for_which_a_machine_is_starting(fleet):
    fleet.pool()
    fleet.patch(
        NODE_POOL, "default", {"spec": {"template": {"metadata": {"annotations": {PREFIX + "boot-delay": "1h"}}}}}
    )
    fleet.annotate(NODE_POOL, "default", {PROVISION: "true"})
    fleet.pod("huge", None, requests={"cpu": "999"}, wait=False)

    for name in ("first", "later"):
        fleet.pod(name, None, wait=False)
        eventually(lambda name=name: told(fleet, name, "Nominated"))

    (claim,) = fleet.api.items(NODE_CLAIM)
    for name in ("first", "later"):
        assert told(fleet, name, "Nominated") == [f"Pod should schedule on: nodeclaim/{name_of(claim)}"]
    assert told(fleet, "huge", "Nominated") == []


def test_cluster_autoscaler_tells_the_pods_that_made_it_scale_up(fleet, plane):
    with sites.running(plane, "autoscaler") as site:
        site.add_group("workers", 0, maximum=1)
        fleet.pod("huge", None, requests={"cpu": "999"}, wait=False)

        fleet.pod("work", None)

        assert told(fleet, "work", "TriggeredScaleUp") == ["pod triggered scale-up"]
        assert told(fleet, "huge", "TriggeredScaleUp") == []
