"""A machine that joins while no worker runs."""

import pytest

from orchestrator import Phase
from orchestrator.sdk.testing.waiting import eventually
from tests.controllers.disruption.gates.test_arrivals import is_held
from tests.controllers.disruption.providers.groups import NAME


@pytest.mark.providers("aws-asg", "cluster-api", "webhook", "autoscaler")
@pytest.mark.quick_on("webhook", "autoscaler")
def test_new_machine_is_closed_from_its_birth_until_it_has_passed_its_gate(group, fleet, stepper, receiver):
    fleet.gate("test", "onNewNode", http={"url": receiver.url})
    group.start().site.set_launch_mode(NAME, "stall")
    group.submit(gates=["test"])
    group.until_grown()

    group.site.set_launch_mode(NAME, "join")
    (new,) = eventually(lambda: set(group.node_names()) - set(group.nodes))

    assert is_held(fleet, new)
    status = stepper.finish()
    assert (status.phase, status.gates[0].node) == (Phase.SUCCEEDED, new), status.message
    group.assert_replaced()
