"""No node of a rollout gets past a gate unjudged, or is reported as if it had."""

import pytest

from orchestrator.api.disruption.gate import ApprovalSpec
from orchestrator.api.disruption.rollout import ExpectedGate
from orchestrator.cli.views.report import as_markdown
from orchestrator.controllers.disruption.gates.expected_gates import lapse
from orchestrator.controllers.disruption.gates.record import GATE
from orchestrator.controllers.disruption.storage.rollouts import NODE_ROLLOUT
from orchestrator.sdk.testing.waiting import eventually
from tests.support.clients import kube_transport

METAL = {"matchLabels": {"role": "metal"}}
AS_IT_WAS = {"at": "beforeCommit", "selector": METAL, "approval": {}}


@pytest.mark.parametrize(
    ("now", "labels", "why"),
    [
        (AS_IT_WAS, {"role": "metal"}, None),
        (None, {"role": "metal"}, "was deleted"),
        (None, {"role": "other"}, None),
        (AS_IT_WAS | {"selector": {}}, {"role": "metal"}, None),
        (AS_IT_WAS | {"selector": None}, {"role": "metal"}, "no longer selects"),
        (AS_IT_WAS | {"selector": {"matchLabels": {"role": "db"}}}, {"role": "metal"}, "no longer selects"),
        (AS_IT_WAS | {"at": "beforeRollout"}, {"role": "metal"}, "is no longer at beforeCommit"),
        (AS_IT_WAS | {"approval": None, "http": {"url": "https://example.com"}}, {"role": "metal"}, "of the kind"),
        (AS_IT_WAS | {"timeout": "soon"}, {"role": "metal"}, "malformed"),
    ],
)
def test_change_of_a_gate_matters_if_a_node_that_is_left_would_go_without_it(now, labels, why):
    expected = ExpectedGate.parse({"name": "dba", "at": "beforeCommit", "kind": "approval", "selector": METAL})

    found = lapse([expected], [GATE.new({"name": "dba"}, spec=now)] if now else [], lambda _: [labels])

    assert why in found if why else found is None


def approve(fleet, rollout):
    rollout.until(lambda status: "approve" in status.get("remedy", ""))
    kube_transport(fleet.api).decide(ApprovalSpec(subject=rollout.name, gate="dba", approved=True))


def test_rollout_stands_still_while_a_gate_that_selected_its_nodes_is_deleted(fleet, stepper, rollout):
    fleet.plain("a", "b", role="metal")
    fleet.gate("dba", "beforeCommit", approval={"allowRequester": True}, selector=METAL)
    rollout.start(selector="role=metal", action="reboot", settle="1h")
    approve(fleet, rollout)
    rollout.until(lambda _: rollout.stages["a"] == "Settling")

    fleet.api.delete(GATE, fleet.api.get(GATE, "dba"))
    rollout.change(settle="1ms")

    status = rollout.until(lambda status: status["progress"] == "1/2")
    assert (rollout.advance()["b"], len(stepper.client.list())) == ("Queued", 1)
    assert status["message"].startswith("Gate dba was deleted; put it back, or cancel")
    assert (status["hold"], status["remedy"]) == ("Gates", "orchestrator rollout cancel r")

    fleet.gate("dba", "beforeCommit", approval={"allowRequester": True}, selector=METAL)
    approve(fleet, rollout)
    assert rollout.finish() == "Succeeded"


def test_command_is_not_admitted_without_a_gate_that_went_after_the_rollout_had_chosen_its_node(
    fleet, stepper, rollout
):
    fleet.plain("a", role="metal")
    fleet.gate("dba", "beforeCommit", approval={"allowRequester": True}, selector=METAL)
    fleet.api.create(NODE_ROLLOUT, NODE_ROLLOUT.new({"name": "r"}, spec={"nodes": ["a"], "action": "reboot"}))
    (command,) = eventually(lambda: stepper.step("rollout/r") and stepper.client.list())

    fleet.patch(GATE, "dba", {"spec": {"selector": {"matchLabels": {"role": "db"}}}})

    assert stepper.finish(command.id).phase == "Refused"
    assert rollout.advance() == {"a": "Queued"} and "no longer selects" in rollout.status["message"]


def test_node_whose_last_gate_was_cut_short_by_a_cancel_is_not_reported_as_done(fleet, rollout):
    fleet.plain("a")
    fleet.gate("dba", "afterNode", approval={})
    rollout.start(nodes=["a"], action="reboot", gates=["dba"])
    rollout.until(lambda status: "approve" in status.get("remedy", ""))

    rollout.change(cancelled=True)

    assert (rollout.finish(), rollout.status["progress"]) == ("Cancelled", "0/1")
    row = as_markdown(kube_transport(fleet.api).rollout("r")).splitlines()[-1]
    assert "| Failed (Cancelled) |" in row and "gate dba never passed" in row
