"""The Adaptive strategy: pods that cannot be scheduled, and subsets that close and recover."""

from datetime import timedelta

from orchestrator.controllers.spread.pods import COST, is_unschedulable
from orchestrator.kube.objects.kinds import DEPLOYMENT, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of, uid_of
from orchestrator.kube.objects.spreads import SPREAD
from tests.controllers.spread.scenarios.registry import scenario
from tests.controllers.spread.site import OF_JOB, cost, eventually, node
from tests.support.manifests.spreads import adaptive, subset


@scenario
def only_adaptive_gives_conditions_and_a_closed_subset_recovers_after_five_minutes(site):
    site.spread(5, None)
    eventually(lambda: site.counted("b"))
    assert site.status()["subsetStatuses"] == [
        {"name": "a", "replicas": 0, "missingReplicas": 5},
        {"name": "b", "replicas": 0, "missingReplicas": -1},
    ]

    site.space.patch(SPREAD, "ws", {"spec": {"scheduleStrategy": adaptive(5)}})
    eventually(lambda: site.condition("a").get("status") == site.condition("b").get("status") == "True")
    since = site.close("a", timedelta(minutes=1))
    assert (site.condition("a")["status"], site.condition("a")["lastTransitionTime"]) == ("False", since)

    site.close("a", timedelta(minutes=10))
    assert site.condition("a")["status"] == "True" and len(site.warned("RecoverSchedulable")) == 1


@scenario
def pods_that_cannot_be_scheduled_wait_under_fixed_and_move_on_under_adaptive(site):
    site.spread(subset("a", 2, zone="nowhere"), None)
    site.deploy(5)
    site.holds({("a", ("waiting", 200)): 2, ("b", ("b", 100)): 3}, lambda pod: (node(pod), cost(pod)))

    site.space.patch(SPREAD, "ws", {"spec": {"scheduleStrategy": adaptive(1)}})
    site.holds({("b", "b"): 5}, node)
    assert [site.condition(name)["reason"] for name in "ab"] == ["PodUnschedulable", "Sufficient"]

    before = sorted(map(uid_of, site.pods()))
    site.close("a", timedelta(seconds=301))
    assert (site.condition("a")["status"], sorted(map(uid_of, site.pods()))) == ("True", before)


@scenario
def only_a_pod_that_the_scheduler_refuses_outside_the_last_subset_is_deleted_and_on_time(site):
    site.spread(subset("a", 3, zone="nowhere"), subset("b", zone="nowhere"), scheduleStrategy=adaptive(2), **OF_JOB)
    site.job()
    gate = [{"name": "a.b/c"}]
    for name, spec in {
        "gated": {"schedulingGates": gate},
        "late": {"schedulingGates": gate},
        "bound": {"nodeName": "dead"},
        "last": {},
    }.items():
        site.pod(name, **spec)
    eventually(lambda: site.counted("b").get("replicas") == 1 and is_unschedulable(site.space.get(POD, "last")))

    site.space.patch(POD, "late", {"spec": {"schedulingGates": None}})

    eventually(lambda: site.space.get(POD, "late") is None)
    assert (site.space.names(POD), site.condition("a")["status"]) == (["bound", "gated", "last"], "False")


@scenario
def new_version_skips_a_subset_that_is_closed(site):
    site.spread(5, None, scheduleStrategy=adaptive(100))
    site.deploy(2)
    site.holds({("a", "a"): 2}, node)
    site.close("a", timedelta(0))

    site.space.patch(DEPLOYMENT, "web", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})

    site.holds({("b", "2"): 2}, lambda pod: labels_of(pod).get("v", "1"))


@scenario
def stateful_set_is_spread_by_ordinal_and_skips_a_closed_subset(site):
    def ordinal(pod):
        return name_of(pod)[-1]

    site.spread(2, 2, None, kind="StatefulSet", scheduleStrategy=adaptive(100))
    site.deploy(5, STATEFUL_SET, podManagementPolicy="Parallel")
    site.holds(dict.fromkeys(zip("aabbc", "01234", strict=True), 1), ordinal)
    site.close("a", timedelta(0))

    for name in ("web-0", "web-1"):
        site.space.delete(POD, name)

    site.holds(dict.fromkeys(zip("bbbbc", "01234", strict=True), 1), ordinal)
    assert not any(COST in annotations_of(pod) for pod in site.pods())
