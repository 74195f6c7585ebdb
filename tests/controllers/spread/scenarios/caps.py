"""Filling subsets up to their caps, and reserving and freeing places."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.controllers.disruption.eviction import surge
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import PDB, POD
from orchestrator.kube.objects.meta import annotations_of, name_of, uid_of
from orchestrator.kube.objects.spreads import MARK, SPREAD, mark_of
from tests.controllers.spread.scenarios.registry import scenario
from tests.controllers.spread.site import OF_JOB, TRAINING, eventually, node


@scenario
def fifty_creates_at_once_fill_a_cap_exactly(site):
    site.spread(2, None, **OF_JOB)
    site.job()

    with ThreadPoolExecutor(50) as pool:
        made = list(pool.map(lambda _: site.pod(schedulerName="none"), range(50)))

    assert Counter(mark_of(pod).subset for pod in made) == {"a": 2, "b": 48}
    assert all(bool(mark_of(pod).reservation_id) == (mark_of(pod).subset == "a") for pod in made)


@scenario
def each_percentage_is_rounded_up_alone(site):
    site.spread("34%", "33%", "33%")
    site.deploy(4)

    site.holds({"a": 2, "b": 2})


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
def successor_takes_the_place_of_a_failed_pod_before_any_watch_tells_of_it(site):
    site.spread(1, None, **OF_JOB)
    site.job()
    for number in range(5):
        assert mark_of(site.pod(f"p{number}", schedulerName="none")).subset == "a"

        site.space.end_pod(f"p{number}", 1)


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
def successor_takes_the_place_of_a_pod_that_a_drain_has_released(site):
    site.spread(1, None)
    deployment = site.deploy(1)
    site.holds({("a", "a"): 1}, node)
    (old,) = site.pods()

    site.space.patch(POD, name_of(old), surge.release(old, deployment, "c"))

    site.holds({("a", "a"): 2}, node)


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
def pods_of_an_earlier_target_hold_no_place(site):
    site.spread(1, None, **OF_JOB)
    site.job()
    assert mark_of(site.pod(schedulerName="none")).subset == "a"
    eventually(lambda: site.counted("a").get("replicas") and not site.counted("a").get("creatingPods"))
    site.space.delete(SPREAD, "ws")

    site.spread(1, None)
    site.deploy(2)

    site.holds({("a", ""): 1, ("a", "a"): 1, ("b", "b"): 1}, node)
