"""What a spread does, as its user sees it. Each scenario has a namespace of its own, and they run side by side."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.controllers.spread.decisions.injection import PREFERRED, REQUIRED
from orchestrator.controllers.spread.pods import COST, MARK, is_active, is_waiting, mark_of
from orchestrator.controllers.spread.spreads import SPREAD
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, PDB, POD, REPLICA_SET, STATEFUL_SET, Kind
from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of, timestamp, uid_of
from orchestrator.sandbox import manifests
from tests.support import waiting
from tests.support.manifests.spreads import adaptive, in_zone, spread, subset

TRAINING = Kind("example.com/v1", "Training", "trainings")
CONTAINERS = [{"name": "main", "image": "simulated"}]
OF_JOB = {"kind": "Job", "api_version": "batch/v1"}
RELABEL = {"metadata": {"labels": {"app": "else"}}}
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def eventually(check):
    """Many of these poll at once."""
    return waiting.eventually(check, timeout=150, interval=0.3)


class Site:
    def __init__(self, space):
        self.space, self.api = space, space.api

    def spread(self, *subsets, **spec):
        self.made = self.space.create(SPREAD, spread(*subsets, **spec))

    def deploy(self, replicas, kind=DEPLOYMENT, pod=None, **spec):
        workload = manifests.deployment("web", replicas) | {"apiVersion": kind.api_version, "kind": kind.name}
        workload["spec"]["template"]["spec"] = {"containers": CONTAINERS, **(pod or {})}
        workload["spec"] |= spec
        return self.space.create(kind, workload)

    def scale(self, replicas, kind=DEPLOYMENT):
        self.space.patch(kind, "web", {"spec": {"replicas": replicas}})

    def job(self):
        """A target that makes no pods itself, so that the scenario can."""
        template = {"spec": {"restartPolicy": "Never", "containers": CONTAINERS}}
        self.owner = (
            JOB,
            self.space.create(
                JOB, JOB.new({"name": "web"}, spec={"managedBy": "example.com/nobody", "template": template})
            ),
        )

    def pod(self, name="", labels=None, query=None, **spec):
        metadata = self.owner[0].child_metadata(self.owner[1], name) | {"generateName": "p-", "labels": labels}
        return self.api.request(
            "POST",
            POD.path(namespace=self.space.name),
            POD.new(metadata, spec={"containers": CONTAINERS, **spec}),
            query,
        )

    def pods(self):
        return [pod for pod in self.space.items(POD) if is_active(pod)]

    def tally(self, fact=lambda _: None):
        """Pods by their subset, and by some other fact if one is asked for."""
        pairs = (((mark := mark_of(pod)) and mark.subset, fact(pod)) for pod in self.pods())
        return dict(Counter(name if other is None else (name, other) for name, other in pairs))

    def holds(self, expected, fact=lambda _: None):
        with suppress(AssertionError):
            eventually(lambda: self.tally(fact) == expected)
        assert self.tally(fact) == expected

    def status(self):
        return self.space.get(SPREAD, "ws").get("status", {})

    def counted(self, name):
        return next((each for each in self.status().get("subsetStatuses", []) if each["name"] == name), {})

    def condition(self, name):
        return next(iter(self.counted(name).get("conditions", [])), {})

    def close(self, name, ago):
        """Makes a subset unschedulable since then."""
        eventually(lambda: self.condition(name))
        since = timestamp(datetime.now(UTC) - ago)
        closed = {"type": "Schedulable", "status": "False", "reason": "PodUnschedulable", "lastTransitionTime": since}
        self.space.patch(
            SPREAD, "ws", [{"op": "add", "path": "/status/subsetStatuses/0/conditions", "value": [closed]}], "status"
        )
        # The controller has then heard of it, and so has the webhook, which reads the same cache.
        self.space.patch(SPREAD, "ws", [{"op": "add", "path": "/status/observedGeneration", "value": 0}], "status")
        eventually(lambda: self.status()["observedGeneration"])
        return since

    def warned(self, reason):
        return eventually(lambda: self.space.events(self.made, reason))


def cost(pod):
    return int(annotations_of(pod).get(COST, 0))


def node(pod):
    return pod["spec"].get("nodeName", "") if pod["status"]["phase"] == "Running" else "waiting" * is_waiting(pod)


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
    eventually(lambda: site.counted("b").get("replicas") == 1 and is_waiting(site.space.get(POD, "last")))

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
def fifty_creates_at_once_fill_a_cap_exactly(site):
    site.spread(2, None, **OF_JOB)
    site.job()

    with ThreadPoolExecutor(50) as pool:
        made = list(pool.map(lambda _: site.pod(schedulerName="none"), range(50)))

    assert Counter(mark_of(pod).subset for pod in made) == {"a": 2, "b": 48}
    assert all(bool(mark_of(pod).ticket) == (mark_of(pod).subset == "a") for pod in made)


@scenario
def each_percentage_is_rounded_up_alone(site):
    site.spread("34%", "33%", "33%")
    site.deploy(4)

    site.holds({"a": 2, "b": 2})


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
def percentages_follow_a_scale_up_at_once(site):
    site.spread("50%", "50%")
    site.deploy(2)
    site.holds({"a": 1, "b": 1})

    site.scale(10)

    site.holds({"a": 5, "b": 5})
    assert not site.space.events(site.made, "PodNotSpread")


@scenario
def place_of_a_pod_that_never_appears_is_freed(site):
    site.spread(1, None, **OF_JOB)
    site.job()
    with pytest.raises(KubeError, match="422"):
        site.pod("invalid", restartPolicy="Sometimes")
    eventually(lambda: list(site.counted("a").get("creatingPods", {})) == ["invalid"])
    assert (site.counted("a")["missingReplicas"], mark_of(site.pod()).subset) == (0, "b")

    site.warned("CreatePodFailed")

    assert (site.counted("a")["missingReplicas"], mark_of(site.pod()).subset) == (1, "a")


@scenario
def place_of_a_pod_whose_eviction_is_refused_is_taken_back(site):
    site.spread(1, None)
    site.deploy(1)
    site.space.create(PDB, PDB.new({"name": "web"}, spec={"minAvailable": 1, "selector": {}}))
    site.holds({("a", "a"): 1}, node)
    with pytest.raises(KubeError, match="429"):
        site.api.evict(site.pods()[0])
    eventually(lambda: site.counted("a").get("deletingPods") and site.counted("a")["missingReplicas"] == 1)

    site.warned("DeletePodFailed")

    assert site.counted("a") == {"name": "a", "replicas": 1, "missingReplicas": 0}


@scenario
def replacement_takes_the_place_of_a_deleted_or_evicted_pod(site):
    site.spread(1, None)
    site.deploy(2)
    for remove in (lambda pod: site.api.delete(POD, pod), site.api.evict):
        site.holds({("a", "a"): 1, ("b", "b"): 1}, node)
        (old,) = (pod for pod in site.pods() if mark_of(pod).subset == "a")

        remove(old)

        assert uid_of(old) not in map(uid_of, site.pods())
    site.holds({("a", "a"): 1, ("b", "b"): 1}, node)


@scenario
def dry_runs_neither_take_nor_free_a_place(site):
    site.spread(2, None, **OF_JOB)
    site.job()
    pod, dry = site.pod("kept", nodeName="dead"), {"dryRun": "All"}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "kept"}}

    assert mark_of(site.pod(query=dry)) is None
    site.api.delete(POD, pod, dryRun=["All"])
    site.api.request("POST", POD.path_of(pod, "eviction"), eviction, dry)
    site.api.request("POST", POD.path_of(pod, "eviction"), {**eviction, "deleteOptions": {"dryRun": ["All"]}})

    assert [mark_of(site.pod()).subset for _ in range(2)] == ["a", "b"]
    assert json.loads(annotations_of(pod)[MARK]) == {"name": "ws", "subset": "a"}


@scenario
def subset_narrows_every_required_term_and_its_patch_keeps_what_it_does_not_name(site):
    patch = {
        "spec": {
            "priorityClassName": "system-cluster-critical",
            "containers": [{"name": "main", "env": [{"name": "NEW", "value": "1"}]}],
        }
    }
    preferred, tolerations = [{"weight": 5, "preference": in_zone("b")}], [{"key": "spot", "operator": "Exists"}]
    site.spread(subset("a", patch=patch, tolerations=tolerations, preferredNodeSelectorTerms=preferred), **OF_JOB)
    site.job()
    terms = [in_zone("x"), {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]
    containers = [{"name": "main", "image": "i", "env": [{"name": "OLD"}]}, {"name": "other", "image": "i"}]

    spec = site.pod(
        affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}, containers=containers, hostUsers=False
    )["spec"]

    (ours,) = in_zone("a")["matchExpressions"]
    assert spec["affinity"]["nodeAffinity"] == {
        REQUIRED: {
            "nodeSelectorTerms": [
                {"matchExpressions": [*in_zone("x")["matchExpressions"], ours]},
                {**terms[1], "matchExpressions": [ours]},
            ]
        },
        PREFERRED: preferred,
    }
    assert [(each["name"], [env["name"] for env in each.get("env", [])]) for each in spec["containers"]] == [
        ("main", ["NEW", "OLD"]),
        ("other", []),
    ]
    assert (spec["hostUsers"], spec["priority"], spec["tolerations"][-1]) == (False, 2_000_000_000, tolerations[0])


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


@scenario
def filter_leaves_other_pods_of_a_custom_workload_alone_and_counts_by_its_path(site):
    roles = [{"replicas": 1}, {"replicas": 4}]
    site.owner = TRAINING, site.space.create(TRAINING, TRAINING.new({"name": "web"}, spec={"roles": roles}))
    wanted = {"selector": {"matchLabels": {"role": "worker"}}, "replicasPathList": ["spec.roles.1.replicas"]}
    site.spread("25%", None, kind="Training", api_version="example.com/v2", targetFilter=wanted)

    made = [site.pod(labels={"role": role}, nodeName="a") for role in ("leader", *["worker"] * 4)]

    assert [(mark := mark_of(pod)) and mark.subset for pod in made] == [None, "a", "b", "b", "b"]
    eventually(lambda: (site.counted("a").get("replicas"), site.counted("b").get("replicas")) == (1, 3))
    assert mark_of(site.space.get(POD, name_of(made[0]))) is None


@scenario
def invalid_spreads_are_refused_with_their_cause(site):
    site.deploy(0)
    site.spread(1, None, target="taken")
    mount = {"spec": {"containers": [{"name": "web", "volumeMounts": [{"name": "absent", "mountPath": "/a"}]}]}}
    for manifest, cause in (
        (spread(1, "50%", None), "all numbers or all percentages"),
        (spread("60%", "60%"), "add up to 120"),
        (spread("40%", "40%"), "add up to 80"),
        (spread("50%", None, kind="StatefulSet"), "takes no percentage"),
        (spread(subset("a"), subset("a")), "'a' appears twice"),
        (spread(1, target="taken"), "ws already has this target"),
        (spread(1, 1, scheduleStrategy=adaptive(5)), "last subset must take any number"),
        (spread(1, 1, None, scheduleStrategy=adaptive(148)), "at most 147"),
        (spread("50", None), "without quotes"),
        (spread(1, kind="DaemonSet"), "not built in"),
        (spread(1, kind="deployment"), "apiVersion apps/v1 and kind Deployment"),
        (spread(subset("a", patch=RELABEL)), "selects its pods by"),
        (spread(subset("a", patch={"metadata": {"labels": {"spot": True}}}), target="later"), "put it in quotes"),
        (spread(subset("a", patch=mount)), r"subsets\[0\].patch: it makes an invalid pod"),
    ):
        with pytest.raises(KubeError, match=cause):
            site.space.create(SPREAD, {**manifest, "metadata": {"name": "other"}})
    with pytest.raises(KubeError, match="cannot be changed"):
        site.space.patch(SPREAD, "ws", {"spec": {"targetRef": {"name": "else"}}})
    site.space.create(SPREAD, spread(1, 1, None, name="fine", scheduleStrategy=adaptive(147)))


@scenario
def patch_that_would_orphan_the_pods_of_a_later_workload_is_not_applied_and_is_warned_of(site):
    site.spread(subset("a", patch=RELABEL))
    in_a = {"nodeSelector": {"zone": "a"}}

    site.deploy(2, pod=in_a)

    site.holds({("a", "web"): 2}, lambda pod: labels_of(pod)["app"])
    assert "selects its pods by" in site.warned("InvalidSpread")[0]["message"]


@scenario
def pods_of_an_earlier_target_hold_no_place(site):
    site.spread(1, None, **OF_JOB)
    site.job()
    assert mark_of(site.pod(schedulerName="none")).subset == "a"
    eventually(lambda: site.counted("a").get("replicas") and not site.counted("a").get("creatingPods"))
    site.space.delete(SPREAD, "ws")

    site.spread(1, None)
    site.deploy(2)

    site.holds({("a", ""): 1, ("a", "a"): 1, ("b", "b"): 1}, node)
