"""New nodes that join while no worker looks."""

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.controllers.disruption.access import new_node_policies
from orchestrator.controllers.disruption.command import arrivals
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install import policies
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import is_true, labels_of
from orchestrator.sandbox import manifests
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport
from tests.support.manifests.rules import apart_from


def is_held(fleet, name):
    """Whether it is Ready and still tainted, and the write by which the controller manager would open it is denied."""
    eventually(lambda: is_true(fleet.node(name), "Ready"))
    patch, style = {"spec": {"taints": None}}, "application/merge-patch+json"
    try:
        fleet.api.request("PATCH", NODE.path(name), patch, {"dryRun": "All"}, style)
    except KubeError as error:
        return "test this node first" in error.answer
    return False


def join(fleet, name, **labels):
    fleet.api.create(NODE, manifests.plain_node(name, labels))


def is_guarded(status):
    return status.arrivals and status.arrivals.is_enforced


def test_no_pod_lands_on_a_new_node_before_a_worker_has_seen_it_and_a_stranger_is_let_go(fleet, stepper):
    fleet.plain("a")
    fleet.workload("web")
    fleet.workload("eager", pod=apart_from("web") | {"nodeSelector": {"role": "new"}}, wait=False)
    fleet.gate("test", "onNewNode", approval={})
    wanted = {"selector": "role=new", "count": 1}
    stepper.start(candidates=["a"], action="drain", wait_for_new_nodes=wanted, gates=["test"], placement=False)
    stepper.until(is_guarded)

    join(fleet, "stranger")
    assert is_held(fleet, "stranger")
    stepper.until(lambda _: fleet.taints("stranger") == {})
    join(fleet, "new", role="new")
    assert is_held(fleet, "new")

    stepper.until(lambda status: status.remedy == "orchestrator approve c test")
    assert (fleet.cordoned(), fleet.homes("eager")) == (["new"], [None])
    join(fleet, "later")
    stepper.until(lambda _: fleet.taints("later") == {})
    kube_transport(fleet.api).decide(ApprovalSpec(subject="c", gate="test", approved=True))
    assert stepper.finish().phase is Phase.SUCCEEDED
    eventually(lambda: fleet.homes("eager") == ["new"])
    assert arrivals.LABEL not in labels_of(fleet.record("c"))


def test_only_the_node_that_is_named_is_held_and_only_until_the_command_ends(fleet, stepper):
    fleet.plain("a")
    fleet.gate("first", "beforeLaunch", approval={})
    fleet.gate("test", "onNewNode", approval={})
    stepper.start(candidates=["a"], action="drain", wait_for_nodes=["new"], gates=["first", "test"])
    stepper.until(is_guarded)

    join(fleet, "new")
    fleet.plain("stranger")
    assert is_held(fleet, "new")

    stepper.client.cancel("c", 0)
    stepper.finish()
    assert fleet.cordoned() == ["new"]
    stepper.start("back", candidates=["new"], action="release")
    stepper.finish("back")
    stepper.repeat(lambda: stepper.settle("c") and fleet.taints("new") == {})


@pytest.fixture
def unguarded(fleet):
    binding = new_node_policies.manifests()[1]
    fleet.api.request("DELETE", policies.kind_of(binding).path(arrivals.POLICY))
    yield
    policies.install(fleet.api, [binding])


def test_command_changes_nothing_in_a_cluster_that_would_not_hold_its_new_node(fleet, stepper, unguarded):
    fleet.plain("a")
    fleet.gate("test", "onNewNode", approval={})

    def is_held_up(command_id):
        """The API server takes a moment to drop a policy."""
        stepper.start(command_id, candidates=["a"], action="drain", wait_for_nodes=["new"], gates=["test"])
        if not any(is_guarded(stepper.settle(command_id)) for _ in range(5)):
            return command_id
        stepper.client.cancel(command_id, 0)
        stepper.finish(command_id)
        return None

    ids = (f"c{number}" for number in range(1000))
    command_id = eventually(lambda: is_held_up(next(ids)))

    stepper.advance(minutes=1)
    assert (stepper.settle(command_id).remedy, fleet.marked()) == ("orchestrator install", [])
    stepper.advance(minutes=11)
    assert "policy orchestrator-new-nodes is not in effect" in stepper.finish(command_id).message
