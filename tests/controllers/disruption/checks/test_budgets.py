from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator import InvalidInput
from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.rollout import RolloutNode, RolloutSpec, RolloutStatus, Stage
from orchestrator.cli.commands.rollout import parse_until
from orchestrator.controllers.disruption.nodes.autoscalers import DO_NOT_DISRUPT
from orchestrator.controllers.disruption.nodes.budgets import Tally, budget_quota, share
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.pods import marks, pdbs
from orchestrator.controllers.disruption.providers.karpenter.provider import binding_budgets
from orchestrator.controllers.disruption.rollout.pacing import next_in_line
from orchestrator.kube.objects.selectors import matches

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
OFFICE_HOURS = {"nodes": "0", "schedule": "0 9 * * *", "duration": "8h", "reasons": ["Drifted"]}


def pool(*budgets):
    return {"metadata": {"name": "p"}, "spec": {"disruption": {"budgets": list(budgets)}}}


@pytest.mark.parametrize(("time", "closed"), [("08:59:59", False), ("09:00", True), ("16:59", True), ("17:00", False)])
def test_scheduled_budget_holds_back_its_reason_only_inside_its_window(time, closed):
    now = datetime.fromisoformat(f"2030-01-01T{time}Z")

    assert bool(binding_budgets(pool(OFFICE_HOURS), Options(method="drift"), now)) == closed
    for other in ("manual", "emptiness", "consolidation"):
        assert binding_budgets(pool(OFFICE_HOURS), Options(method=other), now) == [{"nodes": "10%"}]


def test_window_can_span_midnight_and_be_named():
    nightly = pool({"nodes": "0", "schedule": "@daily", "duration": "13h0m0s"})

    assert binding_budgets(nightly, Options(), NOON)
    assert not binding_budgets(nightly, Options(), NOON + timedelta(hours=1))


def test_pool_has_ten_percent_unless_a_budget_covers_the_command():
    assert binding_budgets({"spec": {}}, Options(), NOON) == [{"nodes": "10%"}]
    no_drift = {"nodes": "0", "reasons": ["Drifted"]}
    for uncovered in (pool(), pool(no_drift)):
        assert binding_budgets(uncovered, Options(), NOON) == [{"nodes": "10%"}]
    assert binding_budgets(pool(no_drift, {"nodes": "100%"}), Options(), NOON) == []


@pytest.mark.parametrize(
    "broken", [{"nodes": "many"}, {"schedule": "61 * * * *", "duration": "1h"}, {"schedule": "@daily", "reasons": []}]
)
def test_budget_that_cannot_be_read_allows_nothing(broken):
    binding = binding_budgets(pool({"nodes": "5"}, broken), Options(), NOON)

    assert "allows 0 of" in budget_quota("scope", pool(), binding, Tally(), []).blocker.message


@pytest.mark.parametrize(("ready", "limit"), [("True", 1), ("False", None)])
def test_only_a_candidate_that_is_not_ready_now_is_free_whatever_the_cache_has(ready, limit):
    node = {"metadata": {"name": "a"}, "spec": {}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}

    quota = budget_quota("scope", pool(), [{"nodes": "1"}], Tally(10, busy=["a", "b"]), [Machine(node)])

    assert quota.limit == limit


@given(st.integers(0, 100), st.integers(0, 5000))
def test_percentage_is_rounded_up(percent, total):
    assert 0 <= share(f"{percent}%", total) * 100 - percent * total < 100


def pod(ready=True, phase="Running", annotations=None):
    status = {"phase": phase, "startTime": NOON.isoformat(), "conditions": [{"type": "Ready", "status": str(ready)}]}
    metadata = {"name": "p", "namespace": "default", "labels": {"app": "web"}, "annotations": annotations}
    return {"metadata": metadata, "spec": {"nodeName": "n"}, "status": status}


@pytest.mark.parametrize(
    ("value", "minutes", "blocks"),
    [("true", 999, True), ("30m", 29, True), ("30m", 30, False), ("87600h", 999, True), ("yes", 0, False)],
)
def test_guard_on_a_pod_is_true_or_a_duration_from_its_start(value, minutes, blocks):
    guarded = pod(annotations={DO_NOT_DISRUPT: value})

    assert bool(marks.guard_of(guarded, None, NOON + timedelta(minutes=minutes))) == blocks


@pytest.mark.parametrize(
    ("subject", "spec", "healthy", "blocks"),
    [
        (pod(), {}, 2, True),
        (pod(), {"selector": None}, 2, False),
        (pod(phase="Pending"), {}, 0, False),
        (pod(phase="Failed"), {}, 0, False),
        (pod(ready=False), {}, 2, False),
        (pod(ready=False), {}, 1, True),
        (pod(ready=False), {"unhealthyPodEvictionPolicy": "AlwaysAllow"}, 1, False),
    ],
)
def test_pdb_at_zero_holds_the_pods_that_the_eviction_api_would_keep(subject, spec, healthy, blocks):
    status = {"observedGeneration": 1, "disruptionsAllowed": 0, "desiredHealthy": 2, "currentHealthy": healthy}
    pdb = {
        "metadata": {"name": "b", "namespace": "default", "generation": 1},
        "spec": {"selector": {}} | spec,
        "status": status,
    }

    assert any(pdbs.is_held_by(subject, each) for each in pdbs.covering(subject, [pdb])) == blocks


def test_selector_needs_both_its_labels_and_its_expressions():
    selector = {"matchLabels": {"a": "1"}, "matchExpressions": [{"key": "b", "operator": "NotIn", "values": ["2"]}]}

    assert [matches(selector, labels) for labels in ({"a": "1"}, {"a": "1", "b": "2"}, {})] == [True, False, False]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(Stage), st.none() | st.integers(0, 9))), st.integers(1, 3)
)
def test_rollout_never_goes_past_its_slots_or_into_a_second_group(nodes, slots):
    status = RolloutStatus(started_at=NOON - timedelta(hours=1))
    for group, stage, blocked in nodes:
        blocked_at = None if blocked is None else NOON - timedelta(seconds=blocked)
        status.nodes.append(RolloutNode(name="n", uid="u", group=group, stage=stage, blocked_at=blocked_at))
    working = [node for node in status.nodes if node.stage.holds_slot]

    line = next_in_line(RolloutSpec(selector="x", max_parallel=slots), status, NOON)

    assert not line or len(working) < slots
    assert all(node.stage is Stage.QUEUED and (not working or node.group == working[0].group) for node in line)
    tried = [node.blocked_at is not None for node in line]
    assert tried == sorted(tried)


def test_until_is_a_duration_a_moment_or_the_next_such_time_of_day():
    assert parse_until("6h", NOON) == parse_until("2030-01-01T19:00+01:00", NOON) == NOON + timedelta(hours=6)
    assert timedelta() < parse_until("5:30", NOON) - NOON <= timedelta(days=1)
    for bad in ("25:00", "tomorrow", "2020-01-01"):
        with pytest.raises(InvalidInput, match="--until"):
            parse_until(bad, NOON)
