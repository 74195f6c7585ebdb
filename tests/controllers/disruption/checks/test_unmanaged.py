"""Nodes whose machines no provider can end."""

import pytest

from orchestrator import Phase
from orchestrator.controllers.disruption import diagnosis
from orchestrator.controllers.disruption.checks.unmanaged import MACHINE_API_ANNOTATION
from orchestrator.kube.objects.kinds import NODE

ON_AWS = {"spec": {"providerID": "aws:///eu-west-1a/i-0123"}}


def listed(stepper):
    stepper.sync()
    (node,) = stepper.client.nodes()
    return node


def test_node_without_a_provider_is_deleted_only_when_told_that_its_machine_stays(fleet, stepper):
    fleet.plain("a")

    reason, message = stepper.refusal(candidates=["a"], provider=None)

    assert (reason, "--provider none" in message) == ("CannotTerminate", True)
    assert [each.message for each in stepper.plan(candidates=["a"], provider=None).plan.blockers] == [message]
    assert stepper.refusal("replace", candidates=["a"], launch=True) == ("CannotLaunch", message)
    assert listed(stepper).blockers == [message]
    stepper.start(candidates=["a"], provider="none")
    assert (stepper.finish().phase, fleet.node("a")) == (Phase.SUCCEEDED, None)


def test_rollout_that_would_delete_such_a_node_does_not_begin(fleet, rollout):
    fleet.plain("a", role="metal")

    rollout.start(selector="role=metal", command={"waitForNewNodes": {"selector": "role=metal"}})

    assert (rollout.status["phase"], "--provider none" in rollout.status["message"]) == ("Refused", True)
    assert rollout.stepper.client.list() == []


def test_node_whose_provider_the_workers_are_not_set_up_for_can_be_drained_but_not_deleted(fleet, stepper):
    fleet.restore_default_budgets()
    fleet.plain("a")
    fleet.patch(NODE, "a", ON_AWS)

    reason, message = stepper.refusal(candidates=["a"], provider=None)

    assert (reason, "no AWS credentials" in message, "--provider none" in message) == ("CannotTerminate", True, True)
    assert stepper.start(candidates=["a"], action="drain").phase is Phase.SUCCEEDED


@pytest.mark.parametrize("spec", [{}, ON_AWS], ids=["metal", "aws"])
def test_node_of_the_machine_api_is_refused_with_the_way_that_works_there(fleet, stepper, spec):
    fleet.plain("a")
    fleet.patch(NODE, "a", spec | {"metadata": {"annotations": {MACHINE_API_ANNOTATION: "openshift-machine-api/a"}}})

    _, message = stepper.refusal(candidates=["a"], provider=None)

    assert "Machine API" in message and "`orchestrator drain a`" in message and "no provider that" not in message
    assert stepper.refusal("replace", candidates=["a"], launch=True)[1] == message
    assert ((node := listed(stepper)).provider, node.blockers) == ("machine-api", [message])
    assert f"provider machine-api for a: {message}" in diagnosis.warnings(fleet.api)
    assert stepper.start(candidates=["a"], action="drain").phase is Phase.SUCCEEDED
