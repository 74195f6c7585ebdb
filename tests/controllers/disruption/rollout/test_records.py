"""A rollout's record is true, and an edit is either honoured or refused."""

import os
from datetime import UTC, datetime

import orjson
import pytest

from orchestrator import Phase, Refused
from orchestrator.api.disruption.rollout import MAX_ROLLOUT_NODES, RolloutRequest, RolloutStatus
from orchestrator.controllers.disruption.nodes.markers import QUEUED_TAINT
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install import policies
from orchestrator.kube.objects.kinds import NODE
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.accounts import Account
from tests.support.clients import kube_transport
from tests.support.rollouts import Rollout


def is_settling(status):
    return status["nodes"][0]["stage"] == "Settling"


def test_record_that_a_user_applied_is_never_deleted_and_never_runs_again(fleet, stepper):
    fleet.plain("a", "b")
    fleet.api.create(DISRUPTION, DISRUPTION.new({"name": "theirs"}, spec={"candidates": ["a"], "action": "drain"}))
    stepper.start("ours", candidates=["b"], action="drain")
    for name in ("theirs", "ours"):
        stepper.finish(name)
    stepper.advance(days=8)
    for name in ("theirs", "ours"):
        stepper.rest(name)

    assert fleet.record("ours") is None
    assert fleet.record("theirs")["status"]["phase"] == stepper.client.get("theirs").phase == "Succeeded"


@pytest.mark.parametrize("fate", ["hangs", "vanishes", "dies in a pool"])
def test_machine_that_never_comes_back_from_a_drain_rollout_is_a_failure(fleet, rollout, fate, stepper):
    fleet.nodes("a", "b") if "pool" in fate else fleet.plain("a", "b")
    rollout.start(nodes=["a", "b"], action="drain")
    stepper.advance(hours=5)
    assert rollout.advance()["a"] == "Drained"

    if fate != "vanishes":
        fleet.set_ready("a", "Unknown")
        rollout.advance()
    if fate != "hangs":
        fleet.remove("a") if "pool" in fate else fleet.api.delete(NODE, fleet.node("a"))
        rollout.advance()
    stepper.advance(minutes=11)

    assert (rollout.finish(), rollout.stages) == ("Failed", {"a": "Failed", "b": "Skipped"})


def test_new_node_that_takes_a_chosen_nodes_name_is_left_alone(fleet, stepper, rollout):
    fleet.plain("a")
    fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodes": ["a"], "action": "drain"}))
    (command,) = eventually(lambda: stepper.step("rollout/r") and stepper.client.list())
    assert command.phase is Phase.PENDING

    fleet.api.delete(NODE, fleet.node("a"))
    fleet.plain("a")

    assert rollout.finish() == "Succeeded"
    assert (rollout.status["nodes"][0]["message"], fleet.cordoned()) == ("retired by something else", [])


def test_node_that_refuses_the_advisory_taint_holds_nothing_up(fleet, rollout):
    fleet.plain("a", "b")
    rule = f"object.metadata.name != 'b' || !object.spec.?taints.orValue([]).exists(t, t.key == '{QUEUED_TAINT}')"
    guard = policies.validating("no-taints", NODE, "UPDATE", {}, [{"expression": rule}])
    policies.install(fleet.api, guard)

    def is_enforced():
        patch = {"spec": {"taints": [{"key": QUEUED_TAINT, "effect": "PreferNoSchedule"}]}}
        try:
            fleet.api.request("PATCH", NODE.path("b"), patch, {"dryRun": "All"}, "application/merge-patch+json")
        except KubeError as error:
            return error.status == 403

    try:
        eventually(is_enforced)
        rollout.start(nodes=["a", "b"], action="reboot")
        assert rollout.finish() == "Succeeded" and rollout.status["nodes"][1]["isUntainted"]
    finally:
        for each in guard:
            fleet.api.request("DELETE", policies.kind_of(each).path("no-taints"))
        eventually(lambda: not is_enforced())


def test_cancelled_record_says_what_was_done_by_whom_and_what_was_never_begun(fleet, plane, rollout, tmp_path):
    fleet.nodes("a", "b")
    fleet.annotate(NODE, "a", {PREFIX + "boot": "again", PREFIX + "kernel": "5.4.0"})
    eventually(lambda: fleet.node("a")["status"]["nodeInfo"]["kernelVersion"] == "5.4.0")
    rollout.start(nodePool="default", settle="1h")
    rollout.until(is_settling)

    operator = Account(plane, "read", "cancel")
    kube_transport(KubeApi(Credentials.discover(kubeconfig=operator.kubeconfig(tmp_path)))).change_rollout("r", "pause")
    rollout.advance()
    rollout.change(cancelled=True)

    assert (rollout.finish(), rollout.stages) == ("Cancelled", {"a": "Done", "b": "Skipped"})
    status, administrator = rollout.status, kube_transport(fleet.api).rollout("r").requested_by
    first = status["nodes"][0]
    assert (status["progress"], status["message"]) == ("1/2", "cancelled; 1 left")
    assert [(each["change"], each["by"]) for each in status["history"]] == [
        ("paused", operator.user),
        ("cancelled", administrator),
    ]
    assert (first["before"]["kernel"], first["after"]["kernel"]) == ("5.4.0", "6.1.0")
    assert fleet.node(first["newNodes"][0])


def test_edit_is_honoured_or_else_refused_when_it_is_applied(fleet, rollout):
    def refusal(**spec):
        with pytest.raises(KubeError) as caught:
            rollout.change(**spec)
        return caught.value.answer

    fleet.plain("a", "b", "c")
    rollout.start(nodes=["a", "b"], action="reboot", settle="1h")
    rollout.until(is_settling)

    assert "unknown field spec.maxParalel" in refusal(maxParalel=2)
    assert "unknown field spec.command.timout" in refusal(command={"timout": "1m"})
    assert "spec.settle" in refusal(settle="soon")
    assert "keeps its choice of nodes" in refusal(selector="a=b")
    assert "keeps its choice of nodes" in refusal(command={"gates": ["g"]})
    assert "only be taken off" in refusal(nodes=["a", "b", "c"])
    assert "only be taken off" in refusal(nodes=["c"])
    rollout.change(nodes=["a"], settle="1ms")

    assert (rollout.finish(), rollout.stages) == ("Succeeded", {"a": "Done", "b": "Skipped"})
    assert "has ended" in refusal(maxParallel=2)


def test_rollout_of_nothing_is_refused_unless_that_is_allowed_and_a_misspelt_node_is_named(fleet, rollout):
    fleet.plain("a")
    rollouts = kube_transport(fleet.api)
    with pytest.raises(Refused, match="--allow-empty"):
        rollouts.start_rollout(RolloutRequest(older_than="14d"))
    with pytest.raises(Refused, match="there is no Node b"):
        rollouts.start_rollout(RolloutRequest(nodes=["a", "b"], action="drain"))

    rollout.start(olderThan="14d", allowEmpty=True)

    assert (rollout.status["phase"], rollout.status["progress"]) == ("Succeeded", "0/0")


def test_retry_takes_the_failed_nodes_alone(fleet, stepper, rollout):
    fleet.plain("a", "b")
    fleet.annotate(NODE, "a", {PREFIX + "next-kernel": "9.0"})
    rollout.start(nodes=["a", "b"], action="reboot", maxFailures=1, command={"expect": {"kernelVersion": "9.*"}})
    assert (rollout.finish(), rollout.stages) == ("Failed", {"a": "Done", "b": "Failed"})

    fleet.annotate(NODE, "b", {PREFIX + "next-kernel": "9.0"})
    rollouts = kube_transport(fleet.api)
    again = Rollout(fleet, stepper, rollouts.start_rollout(rollouts.retrial("r")).name)

    assert (again.name, again.finish(), again.stages, fleet.cordoned()) == ("r-retry-1", "Succeeded", {"b": "Done"}, [])
    with pytest.raises(Refused, match="no node of rollout r-retry-1 has failed"):
        rollouts.retrial(again.name)


def test_full_record_of_the_most_nodes_fits_in_the_cluster_beside_their_list(fleet):
    def name():
        return f"ip-10-{'-'.join(map(str, os.urandom(3)))}.eu-central-1.compute.internal"

    def node(index):
        times = {
            f"{each}At": datetime.fromtimestamp(1.8e9 + index * 61.123, UTC)
            for each in ("started", "committed", "finished")
        }
        versions = {
            "kubelet": "v1.34.1-eks-113cf36",
            "kernel": "6.12.46-66.121.amzn2023.x86_64",
            "osImage": "Linux 2023",
        }
        fields = {"stage": "Done", "command": f"r-abcdef-{index}-1", "attempts": 1, "nodePool": "default"}
        return {
            "name": name(),
            "uid": os.urandom(16).hex(),
            "newNodes": [name()],
            "before": versions,
            "after": versions,
            **fields,
            **times,
        }

    status = RolloutStatus.parse({"startedAt": datetime.now(UTC), "nodes": list(map(node, range(MAX_ROLLOUT_NODES)))})
    spec = {"nodes": [f"{each.name}@{each.uid}" for each in status.nodes]}
    record = fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec=spec))

    fleet.api.set_status(NODE_ROLLOUT, record, status.stored())

    assert len(orjson.dumps(status.document())) > 1.5 * 2**20
    assert kube_transport(fleet.api).rollout("r").nodes == status.nodes
