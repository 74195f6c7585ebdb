"""The race's figures are only as good as its fleet and its observer."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.race.observer import Observer
from benchmarks.race.workloads import VARIANTS, Workload
from orchestrator.kube.objects.kinds import STATEFUL_SET


def meta(name, version=1, **fields):
    return {"name": name, "uid": name, "resourceVersion": str(version), **fields}


def pod(name, node, is_ready=True, namespace="team-1", **fields):
    return {
        "metadata": meta(name, namespace=namespace, labels={"app": name.partition("-")[0]}, **fields),
        "spec": {"nodeName": node},
        "status": {"conditions": [{"type": "Ready", "status": str(is_ready)}]},
    }


def node(name, version):
    return {"metadata": meta(name, version), "spec": {}}


def machine(name, version):
    return {"metadata": meta(f"{name}-claim", version), "status": {"nodeName": name}}


@pytest.fixture
def observer():
    workloads = [Workload("web", 1, namespace="team-1"), Workload("db", 1, kind=STATEFUL_SET, namespace="team-1")]
    observer = Observer(workloads, ["a", "b"])
    for name, app in (("a", "web"), ("b", "db")):
        observer.note_machine(machine(name, 1), False, 0)
        observer.note_pod(pod(f"{app}-old", name), False, 0)
    observer.begin(100)
    return observer


@pytest.mark.parametrize(("variant", "nodes", "pods"), [("plain", 12, 5), ("plain", 100, 5), ("statefulsets", 60, 6)])
def test_seed_alone_mixes_the_pods_and_fills_every_node(variant, nodes, pods):
    fleet = replace(VARIANTS[variant], nodes=nodes)

    places = fleet.places(range(nodes), seed=1)

    assert Counter(each for slots in places.values() for each in slots) == dict.fromkeys(range(nodes), pods)
    assert places == fleet.places(range(nodes), seed=1) != fleet.places(range(nodes), seed=2)


def test_race_ends_when_old_nodes_are_gone_and_workloads_are_whole(observer):
    observer.note_pod(pod("web-helper", "c", namespace="kube-system"), False, 101)
    observer.note_pod(pod("web-new", "c"), False, 102)
    for app, name in (("web", "a"), ("db", "b")):
        observer.note_pod(pod(f"{app}-old", name, deletionTimestamp="now"), False, 103)
        observer.note_node(node(name, 2), True, 105)
    observer.note_pod(pod("db-new", "c", is_ready=False), False, 106)
    assert observer.ended is None

    observer.note_pod(pod("db-new", "c"), False, 110)

    figures = observer.figures(200)
    assert [figures[each] for each in ("seconds", "outage_doubled", "outage_other", "moves_per_pod")] == [10, 0, 7, 1]


@pytest.mark.parametrize(("bought_at_version", "peak"), [(4, 1), (2, 2)])
def test_machines_overlap_only_if_they_did_in_the_cluster(observer, bought_at_version, peak):
    observer.note_machine(machine("c", 1), False, 100)
    observer.note_machine(machine("d", bought_at_version), False, 110)
    observer.note_node(node("a", 3), True, 110)

    figures = observer.figures(120)

    assert (figures["peak_extra"], figures["machine_seconds"]) == (peak, 20)
