"""How kubelets and autoscalers see a placeholder, and what it cannot stand for."""

import pytest

from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.pods.needs import Needs, unproved
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.pods import tolerates
from orchestrator.sandbox.kubelet import MACHINE_LABEL
from orchestrator.sandbox.providers import sites
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sdk.testing.waiting import eventually

# Keeps a command, and its placeholders, from going on.
HELD = {"candidates": ["old"], "wait_for_nodes": ["new"], "gates": ["person"]}


@pytest.fixture
def fleet(fleet):
    fleet.gate("person", "beforeCommit", approval={})
    return fleet


def test_it_asks_for_all_of_a_guaranteed_pods_room_and_is_not_guaranteed_itself(fleet, stepper):
    needs = {"cpu": "3", "memory": "1073741824", "nvidia.com/gpu": "1"}
    fleet.plain("old", capacity={"nvidia.com/gpu": "1"})
    fleet.workload("pinned", needs=needs)
    fleet.plain("new", capacity={"nvidia.com/gpu": "1"})

    stepper.start(**HELD)

    (placeholder,) = stepper.repeat(lambda: stepper.settle("c") and fleet.placeholders())
    assert placeholder["spec"]["containers"][0]["resources"]["requests"] == needs
    assert [each["status"]["qosClass"] for each in (*fleet.pods("pinned"), placeholder)] == ["Guaranteed", "Burstable"]


def test_it_can_start_and_the_commit_waits_a_while_for_that(fleet, stepper, clock):
    fleet.plain("old")
    fleet.workload("web")
    fleet.plain("new")
    fleet.patch(NODE, "new", {"metadata": {"labels": {MACHINE_LABEL: None}}})

    stepper.start(candidates=["old"], action="drain")
    stepper.repeat(lambda: "placeholders to start" in stepper.settle("c").message)

    ((container,),) = (each["spec"]["containers"] for each in fleet.placeholders())
    assert (container["image"], container["command"][0]) == ("busybox:1.37-musl", "sleep")
    clock.advance(seconds=21)
    assert stepper.settle("c").committed_at


def test_drain_gets_a_node_from_an_autoscaler_that_takes_our_taint_for_part_of_the_group(plane, fleet, stepper):
    with sites.running(plane, "autoscaler") as site:
        (old,) = site.add_group("main", 1)
        fleet.workload("web")
        # Only a node that has long been Ready is taken as the pattern of the next.
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        fleet.patch(NODE, old, {"status": {"conditions": [ready]}}, subresource="status")

        stepper.start(candidates=[old], action="drain", gates=["person"])

        def hosts():
            stepper.settle("c")
            return [each["spec"]["nodeName"] for each in fleet.placeholders() if "nodeName" in each["spec"]]

        assert eventually(hosts) != [old]
        assert (site.launched("main"), list(fleet.taints(old))) == (2, [TAINT])


def test_cluster_autoscaler_keeps_the_node_that_holds_the_room_and_adds_none_unasked(plane, fleet, stepper):
    def run_on(node):
        """A group begins to shrink once a pod has run in it."""
        fleet.pod(f"on-{node}", node)
        return fleet.api.get(POD, f"on-{node}", "default")

    fleet.plain("old", capacity={"cpu": "8"})
    fleet.workload("web", 2, needs={"cpu": "3"})
    fleet.plain("new", capacity={"cpu": "1"})
    with sites.running(plane, "autoscaler") as site:
        (host,), (idle,) = site.add_group("host", 1), site.add_group("idle", 1, maximum=1)
        fleet.add_taint(idle, "reserved")
        residents = [run_on(host), run_on(idle)]
        stepper.start(**HELD)
        stepper.until(lambda status: "has no place" in status.message)
        assert sorted(each["spec"].get("nodeName", "") for each in fleet.placeholders()) == ["", host]

        for each in residents:
            fleet.api.delete(POD, each, gracePeriodSeconds=0)

        eventually(lambda: fleet.node(idle) is None)
        assert (fleet.node(host)["metadata"]["labels"][GROUP_LABEL], fleet.taints(host)) == ("host", {})
        assert (site.launched("host"), site.launched("idle")) == (1, 1)


@pytest.mark.parametrize(
    ("operator", "own", "taint", "expected"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "900", "1000", True),
        ("Gt", "900", "900", False),
        ("Gt", "900", "90", False),
        ("Lt", "900", "90", True),
        ("Lt", "900", "900", False),
        ("Lt", "900", "", False),
        ("Lt", "900", "090", False),
        ("Gt", "-1", "0", True),
        ("Gt", "900", str(2**63), False),
        ("Equal", "900", "900", True),
    ],
)
def test_toleration_compares_the_taints_value_with_its_own_as_integers(operator, own, taint, expected):
    pod = {"spec": {"tolerations": [{"key": "sla", "operator": operator, "value": own}]}}

    assert tolerates(pod, "sla", taint) == expected


@pytest.mark.parametrize(
    ("metadata", "spec", "words"),
    [
        ({}, {"schedulingGroup": {"podGroupName": "g"}}, "its pod group"),
        ({}, {"workloadRef": {"name": "w", "podGroup": "g"}}, "its pod group"),
        ({"annotations": {"scheduling.k8s.io/group-name": "g"}}, {}, "its pod group"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, {}, "its pod group"),
        ({"labels": {"kueue.x-k8s.io/pod-group-name": "g"}}, {}, "Kueue"),
    ],
)
def test_member_of_a_gang_is_named_as_unproved(metadata, spec, words):
    pod = {"metadata": {"name": "p", "namespace": "ml", **metadata}, "spec": spec}

    (line,) = unproved([Needs(pod, [{}])])

    assert line.startswith("pod ml/p ") and words in line
