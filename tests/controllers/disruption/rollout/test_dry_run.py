"""The exit code of a rollout's dry run."""

import pytest
import typer

from orchestrator import Client
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.cli.commands.rollout import preview_rollout
from orchestrator.cli.flags.common import Format
from tests.support.clients import kube_transport


def test_it_exits_with_3_for_a_blocker_and_for_a_node_that_could_not_be_planned(fleet, stepper, capsys):
    fleet.plain("a", role="metal")

    def preview():
        transport = kube_transport(fleet.api)
        transport.plan = lambda command: stepper.plan(**command.document())
        preview_rollout(Client(transport=transport), RolloutRequest(selector="role=metal", action="drain"), Format.JSON)

    def refusal():
        with pytest.raises(typer.Exit) as raised:
            preview()
        assert raised.value.exit_code == 3
        return capsys.readouterr().out

    preview()

    with pytest.MonkeyPatch.context() as patch:
        step = stepper.step
        patch.setattr(stepper, "step", lambda key: stepper.advance(hours=2) or step(key))
        assert "a could not be planned: no worker could admit it" in refusal()

    fleet.pod("bare", "a")
    assert '"reason": "Blocked"' in refusal()
