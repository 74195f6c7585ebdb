"""The checker of workloads proves nothing unless it fails on harm. Here the harm is done by hand."""

from contextlib import closing

import pytest

from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.objects.kinds import DEPLOYMENT, JOB, NODE, POD, STATEFUL_SET
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.faults import workloads
from tests.faults.reading import HOSTNAME, controller, holds, name
from tests.faults.witness import Witness

HARM = {
    "outage: Deployment pair had no Ready pod",
    "outage: Deployment lone had no Ready pod",
    "two down: Deployment pair had two pods down",
    "two down: StatefulSet members had two pods down",
}
LOSSES = {
    "destroyed: the bare Pod bare",
    "destroyed: the emptyDir of Pod scratch-0",
    "destroyed: the local volume disk",
    "destroyed: Job training failed for the loss of its pod",
}


@pytest.fixture
def witness(fleet):
    with closing(Witness(fleet.api)) as witness:
        yield witness


def found(history):
    return {each.partition(" (revision")[0] for each in workloads.violations(history)}


def under(history, **spec):
    """The same history, had a command with that spec been open for node `a` throughout."""
    command = DISRUPTION.new({"name": "c", "uid": "c"}, spec={"candidates": ["a"], **spec})
    return [history[0]._replace(kind="Disruption", obj=command, deleted=False), *history]


def add_job(fleet, job, backoff_limit):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "simulated"}]}
    spec = {"backoffLimit": backoff_limit, "template": {"metadata": {"labels": {"app": job}}, "spec": pod}}
    fleet.api.create(JOB, JOB.new({"name": job, "namespace": "default"}, spec=spec))
    eventually(lambda: ready(fleet, job))


def ready(fleet, app):
    return [each for each in fleet.pods(app) if holds(each, "Ready")]


def release(fleet, pod, owners):
    metadata = {"labels": {workloads.HASH: None}, "annotations": {workloads.RELEASED: "c"}, "ownerReferences": owners}
    fleet.patch(POD, name(pod), {"metadata": metadata}, "default")


def test_deleting_a_node_claim_under_its_pods_breaks_each_rule_unless_the_caller_asked(fleet, witness):
    """Release 6eb06fa deleted the NodeClaim once the replacement was ready, and left the drain to Karpenter."""
    fleet.nodes("a")
    fleet.workload("pair", 2)
    fleet.workload("lone")
    fleet.workload("members", 2, STATEFUL_SET, podManagementPolicy="Parallel")
    fleet.workload("scratch", 1, STATEFUL_SET, pod={"volumes": [{"name": "data", "emptyDir": {}}]})
    fleet.workload("local", 1, STATEFUL_SET, pod={"volumes": fleet.volume("disk", HOSTNAME, "a")})
    fleet.pod("bare", "a")
    add_job(fleet, "training", backoff_limit=0)
    # No rule protects these.
    fleet.workload("recreated", strategy={"type": "Recreate"})
    fleet.workload("in-memory", 1, STATEFUL_SET, pod={"volumes": [{"name": "data", "emptyDir": {"medium": "Memory"}}]})
    fleet.workload("budgeted", 2, STATEFUL_SET)
    fleet.pdb("budgeted", maxUnavailable=2)
    add_job(fleet, "retried", backoff_limit=6)
    assert found(witness.history()) == set()

    fleet.remove("a")

    eventually(lambda: holds(witness.get("Job", "training"), "Failed"))
    history = witness.history()
    assert found(history) == found(under(history)) == HARM | LOSSES
    assert found(under(history, terminateFirst=True)) == found(under(history, placement=False)) == LOSSES
    assert found(under(history, surge=False)) == LOSSES | {each for each in HARM if each.startswith("two down")}
    assert found(under(history, force=True, deleteEmptydirData=True, override=["local-data", "job"])) == HARM


def test_dead_node_excuses_all_but_the_loss_of_a_local_volume(fleet, witness):
    fleet.nodes("a")
    fleet.workload("pair", 2)
    fleet.workload("local", 1, STATEFUL_SET, pod={"volumes": fleet.volume("disk", HOSTNAME, "a")})
    fleet.pod("bare", "a")
    fleet.set_ready("a", "Unknown")

    fleet.remove("a")

    assert found(witness.history()) == {"destroyed: the local volume disk"}


def test_reboot_is_an_outage_for_pods_that_could_have_moved(fleet, witness):
    fleet.plain("a")
    fleet.workload("free")
    fleet.workload("tied", pod={"nodeSelector": {HOSTNAME: "a"}})

    fleet.annotate(NODE, "a", {PREFIX + "boot": "2"})

    eventually(lambda: fleet.pods("free")[0]["status"]["containerStatuses"][0]["restartCount"])
    assert found(under(witness.history(), action="reboot")) == {"outage: Deployment free had no Ready pod"}


def test_surge_passes_unless_the_successor_then_crashes(fleet, witness):
    fleet.plain("a")
    fleet.workload("web")
    (old,) = fleet.pods("web")

    release(fleet, old, [DEPLOYMENT.reference(fleet.api.get(DEPLOYMENT, "web", "default"))])
    eventually(lambda: len(ready(fleet, "web")) == 2)
    assert found(witness.history()) == {f"unowned: Pod {name(old)} of Deployment web is still released"}
    fleet.api.evict(old)
    assert found(witness.history()) == set()

    fleet.annotate(NODE, "a", {PREFIX + "crashes": "web"})
    eventually(lambda: not ready(fleet, "web"))
    assert found(witness.history()) == {"outage: Deployment web had no Ready pod"}


def test_moment_without_an_owner_counts_though_the_pod_is_taken_back(fleet, witness):
    fleet.plain("a")
    fleet.workload("web", annotations={PREFIX + "start-delay": "1s"})
    (old,) = fleet.pods("web")

    release(fleet, old, None)
    metadata = {"labels": old["metadata"]["labels"], "annotations": {workloads.RELEASED: None}}
    fleet.patch(POD, name(old), {"metadata": metadata}, "default")

    eventually(lambda: all(map(controller, fleet.pods("web"))))
    assert found(witness.history()) == {f"orphan: Pod {name(old)} of Deployment web had no owner"}
