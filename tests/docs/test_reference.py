"""The reference pages keep up with the models."""

import re
from typing import get_args

import pytest

from orchestrator.api.disruption.command import Command
from orchestrator.api.disruption.gate import (
    GateResult,
    GateSpec,
    GateState,
    HttpCheck,
    JobCheck,
    Point,
    PrometheusCheck,
)
from orchestrator.api.disruption.notifier import EventType, NotifierSpec
from orchestrator.api.disruption.options import Check
from orchestrator.api.disruption.policy import PolicyPhase, PolicyReason, PolicySpec, Rule
from orchestrator.api.disruption.rollout import Hold, RolloutNode, RolloutPhase, RolloutSpec, RolloutStatus, Stage
from orchestrator.api.disruption.status import NodeState, Phase, Reason
from tests.support.tools import ROOT


def fields(*models):
    return [field.alias for model in models for field in model.model_fields.values()]


NAMES = {
    "concepts.md": [*Phase],
    "how-to/checks.md": get_args(Check),
    "reference/command.md": [*fields(Command), *Reason, *NodeState],
    "reference/gate.md": [*fields(GateSpec, HttpCheck, PrometheusCheck, JobCheck, GateResult), *Point, *GateState],
    "reference/policy.md": [*fields(PolicySpec, Rule), *PolicyPhase, *PolicyReason],
    "how-to/notifications.md": [*fields(NotifierSpec), *get_args(EventType)],
    "reference/rollout.md": [*fields(RolloutSpec, RolloutStatus, RolloutNode), *RolloutPhase, *Stage, *Hold],
}


@pytest.mark.parametrize("page", NAMES)
def test_every_field_and_value_is_documented(page):
    documented = re.findall(r"`([\w-]+)`", (ROOT / "docs" / page).read_text())

    assert [name for name in NAMES[page] if name not in documented] == []
