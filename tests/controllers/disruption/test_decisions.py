from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import Command, Phase, Status
from orchestrator.api.disruption.status import NodeResult, NodeState, Requester
from orchestrator.controllers.disruption.errors import ReplacementLost
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.nodes.autoscalers import DISRUPTED_TAINT, DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.readiness import assess, judge
from orchestrator.controllers.disruption.providers.karpenter.claims import as_instance
from orchestrator.engine.backoff import Backoff, Position, next_position
from orchestrator.engine.outcomes import Poll, Retry, Throttled

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
BACKOFF = Backoff(1, 10)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def waiting_for(*states):
    status = Status.submitted("c", Command(candidates=["a"]), NOON, Requester("ann", "cli"))
    status.enter(Phase.WAITING, "WaitingForReplacements", "", NOON)
    status.nodes = [NodeResult(role="replacement", name=f"r{n}", state=state) for n, state in enumerate(states)]
    return status


def test_missing_replacement_is_looked_for_when_its_grace_ends_which_for_ours_runs_from_the_create():
    status = waiting_for(NodeState.PENDING)
    assert judge(status).look_by == at(5)

    status.nodes[0].launched_at = at(30)
    assert judge(status).look_by == at(35)


@given(st.lists(st.sampled_from(["Pending", "Launching", "Ready", "Lost"])))
def test_command_is_ready_exactly_when_every_replacement_is_and_fails_if_any_is_lost(states):
    if "Lost" in states:
        with pytest.raises(ReplacementLost):
            judge(waiting_for(*states))
    else:
        assert (judge(waiting_for(*states)) is None) == all(state == "Ready" for state in states)


@pytest.mark.parametrize(
    ("spec", "state"),
    [({}, "Ready"), ({"unschedulable": True}, "Launching"), ({"taints": [{"key": DISRUPTED_TAINT}]}, "Launching")],
)
def test_initialized_replacement_is_ready_only_if_pods_can_go_there(spec, state):
    node = {"metadata": {}, "spec": spec, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    claim = as_instance({"metadata": {}, "status": {"conditions": [{"type": "Initialized", "status": "True"}]}})

    assert (
        assess(NodeResult(role="replacement", name="r", node_claim="r"), Machine(node, claim), in_grace=False)[0]
        == state
    )


def test_cap_on_healthy_waits_stretches_with_the_crowd_but_not_the_cap_on_failures():
    late = Position("step", waits=20, failures=20)

    assert [next_position(Poll(), late, BACKOFF, crowd, NOON)[1] for crowd in (1, 300, 3000)] == [10, 10, 100]
    assert next_position(Retry(ValueError()), late, BACKOFF, 3000, NOON)[1] == 10


def test_failing_past_the_deadline_still_backs_off_and_throttling_outranks_the_deadline():
    throttled = Throttled()
    throttled.retry_after = 20

    assert next_position(Retry(ValueError(), until=at(-1)), Position("step", failures=2), BACKOFF, 1, NOON)[1] == 4
    assert next_position(Retry(throttled, until=at(1)), Position("step"), BACKOFF, 1, NOON)[1] == 20


def patched(node, patch):
    annotations = node["metadata"]["annotations"] | (patch or {}).get("metadata", {}).get("annotations", {})
    return {
        "metadata": {"annotations": {key: value for key, value in annotations.items() if value is not None}},
        "spec": node["spec"] | (patch or {}).get("spec", {}),
    }


@given(
    st.dictionaries(st.sampled_from([DO_NOT_DISRUPT, "other"]), st.sampled_from(["true", "false", ""])),
    st.lists(st.sampled_from([{"key": "theirs", "effect": "NoSchedule"}, {"key": DISRUPTED_TAINT}]), max_size=2),
    st.lists(st.sampled_from(["first", "second"]), min_size=1),
)
def test_unmarking_restores_a_node_even_when_one_command_inherited_anothers_markers(annotations, taints, commands):
    node = original = {"metadata": {"annotations": annotations}, "spec": {"taints": taints}}

    for command in commands:
        node = patched(node, markers.taint_and_guard(node, command))

    assert markers.commands_marking(node) == {commands[-1]}
    assert markers.taint_and_guard(node, commands[-1]) is None
    assert markers.unmark(node, "someone-else") is None
    assert patched(node, markers.unmark(node, commands[-1])) == original


@pytest.mark.parametrize("text", ["garbage", "[]", '{"version": 2, "command": "c", "guard": true}'])
def test_marker_that_we_cannot_read_is_left_alone(text):
    node = {"metadata": {"annotations": {markers.MARKER: text, DO_NOT_DISRUPT: "true"}}}

    assert markers.commands_marking(node) == set()
    assert markers.unmark(node, "c") is None
