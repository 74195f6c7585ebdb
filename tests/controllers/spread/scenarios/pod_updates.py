"""Adopting pods that have no subset, and deletion costs."""

from orchestrator.kube.objects.kinds import DEPLOYMENT, POD, REPLICA_SET
from orchestrator.kube.objects.meta import labels_of, name_of, uid_of
from orchestrator.kube.objects.spread_injection import REQUIRED
from orchestrator.kube.objects.spreads import SPREAD, mark_of
from tests.controllers.spread.scenarios.registry import scenario
from tests.controllers.spread.site import cost, eventually, node
from tests.support.manifests.spreads import spread, subset


@scenario
def pod_beyond_every_cap_is_admitted_unmarked_and_costs_least_until_it_is_adopted(site):
    site.spread(2, 2)
    site.deploy(5, pod={"schedulerName": "none"})
    site.holds({("a", 200): 2, ("b", 100): 2, (None, -300): 1}, cost)
    site.warned("PodNotSpread")

    (extra,) = (pod for pod in site.pods() if not mark_of(pod))
    site.api.request(
        "POST", POD.path_of(extra, "binding"), {"metadata": {"name": name_of(extra)}, "target": {"name": "b"}}
    )

    site.holds({("a", 200): 2, ("b", 100): 2, ("b", -200): 1}, cost)


@scenario
def pods_beyond_a_cap_cost_least(site):
    site.spread(20, 20, None)
    site.deploy(60, pod={"schedulerName": "none"})
    site.holds({"a": 20, "b": 20, "c": 20})

    site.space.patch(SPREAD, "ws", {"spec": {"subsets": spread(10, 10, None)["spec"]["subsets"]}})

    site.holds({("a", 300): 10, ("a", -100): 10, ("b", 200): 10, ("b", -200): 10, ("c", 100): 20}, cost)


@scenario
def rollout_with_surge_ends_at_the_same_split_and_old_pods_leave_the_first_subset_first(site):
    site.spread(2, 8)
    site.deploy(10, strategy={"rollingUpdate": {"maxSurge": 3, "maxUnavailable": 0}})
    site.holds({("a", "a"): 2, ("b", "b"): 8}, node)

    site.space.patch(
        DEPLOYMENT,
        "web",
        {"spec": {"template": {"metadata": {"labels": {"v": "2"}}, "spec": {"schedulerName": "none"}}}},
    )
    old, new = {("a", ("1", 100)): 2, ("b", ("1", 200)): 8}, {("a", ("2", 200)): 2, ("b", ("2", 100)): 1}
    site.holds(old | new, lambda pod: (labels_of(pod).get("v", "1"), cost(pod)))
    eventually(lambda: len(site.status()["versionedSubsetStatuses"]) == 2)

    site.space.patch(
        DEPLOYMENT, "web", {"spec": {"template": {"metadata": {"labels": {"v": "3"}}, "spec": {"schedulerName": None}}}}
    )
    site.holds({("a", "3"): 2, ("b", "3"): 8}, lambda pod: labels_of(pod).get("v", "1"))
    eventually(
        lambda: list(site.status()["versionedSubsetStatuses"]) == [labels_of(site.pods()[0])["pod-template-hash"]]
    )


@scenario
def running_pods_are_adopted_by_their_nodes_and_a_removed_subsets_pods_cost_least(site):
    either = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}
    evenly = {
        "maxSkew": 1,
        "topologyKey": "zone",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    site.deploy(
        4,
        REPLICA_SET,
        {
            "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [either]}}},
            "topologySpreadConstraints": [evenly],
        },
    )
    site.holds({(None, "a"): 2, (None, "b"): 2}, node)
    before = sorted(map(uid_of, site.pods()))

    site.spread(subset("a", 1, patch={"metadata": {"labels": {"pool": "first"}}}), None, kind="ReplicaSet")
    site.holds({("a", ("a", "first")): 2, ("b", ("b", None)): 2}, lambda pod: (node(pod), labels_of(pod).get("pool")))

    site.space.patch(SPREAD, "ws", {"spec": {"subsets": [subset("a")]}})
    site.holds({("a", 100): 2, ("b", -200): 2}, cost)
    assert sorted(map(uid_of, site.pods())) == before
