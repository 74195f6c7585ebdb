"""The replacements we build, as the API server and the Karpenter stand-in judge them."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.kube.objects.meta import annotations_of, condition, is_true, labels_of
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.sdk.testing.waiting import eventually
from tests.support.servers.proxy import WRITE

pytestmark = pytest.mark.both_crds


def test_replacement_of_a_drifted_node_follows_the_pool_and_is_not_drifted(fleet, stepper):
    requirements = [
        {"key": "example.com/team", "operator": "In", "values": ["red", "blue"]},
        {"key": INSTANCE_TYPE, "operator": "Exists", "minValues": 2},
    ]
    fleet.pool(requirements=requirements)
    fleet.nodes(
        "a",
        labels={"example.com/team": "blue", "karpenter.k8s.aws/instance-cpu": "4", ZONE: "zone-c"},
        annotations={"karpenter.k8s.aws/tagged": "true"},
        requests={"cpu": "1", "example.com/gpu": "2"},
    )
    fleet.pod("trainer", "a", requests={"cpu": "1500m", "example.com/gpu": "2"})
    fleet.patch(NODE_POOL, "default", {"spec": {"template": {"metadata": {"labels": {"example.com/os": "new"}}}}})
    eventually(lambda: is_true(fleet.claim("a"), "Drifted"))

    name = stepper.start(candidates=["a"], launch=True, force=True).nodes[1].name

    assert stepper.finish().phase is Phase.SUCCEEDED
    # Karpenter has judged the replacement by the time that it notices a later change.
    fleet.nodes("later", labels={"example.com/team": "green"})
    eventually(lambda: is_true(fleet.claim("later"), "Drifted"))
    assert condition(fleet.api.get(NODE_CLAIM, name), "Drifted") == {}
    claim, pool = fleet.api.get(NODE_CLAIM, name), fleet.api.get(NODE_POOL, "default")
    assert annotations_of(claim) == annotations_of(pool)
    assert labels_of(claim)["example.com/team"] == "blue"
    assert labels_of(claim)[ZONE] == "zone-c"
    assert "karpenter.k8s.aws/instance-cpu" not in labels_of(claim)
    assert claim["spec"]["resources"]["requests"] == {"example.com/gpu": "2"}


@pytest.mark.parametrize("launch", [None, "stall"])
def test_command_ends_the_same_way_when_every_write_first_loses_its_answer(fleet, proxy, stepper, launch):
    fleet.pool(launch=launch)
    fleet.nodes("a")
    stepper.client.submit(id="c", candidates=["a"], launch=True)
    lost = []

    def advance():
        proxy.heal()
        proxy.on(f"^({WRITE}) (?!.*(events|leases))", times=1, lose_answer=True, after=lost.append)
        status = stepper.settle("c")
        if launch and status.phase is Phase.WAITING and status.message.startswith("replacement"):
            stepper.advance(minutes=11)
        return status.phase.is_final

    eventually(advance)

    status = stepper.client.get("c")
    assert status.phase is (Phase.FAILED if launch else Phase.SUCCEEDED)
    assert len(lost) >= 5
    assert len(proxy.seen("POST .*/nodeclaims")) <= 1
    assert fleet.claim_names() == (["a-claim"] if launch else [status.nodes[1].name])
    assert (fleet.marked(), stepper.claims()) == ([], {})
    assert stepper.metric("disruption_commands") == 1
