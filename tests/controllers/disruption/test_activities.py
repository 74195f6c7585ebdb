"""What steps branch on is stored typed state. The first release stored only reasons and messages."""

from datetime import UTC, datetime

import pytest

from orchestrator import Status
from orchestrator.api.disruption.rollout import RolloutPhase, RolloutStatus
from orchestrator.controllers.disruption.rollout.pacing import phase_of

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def stored(**fields):
    return Status.model_validate({"id": "c", "submittedAt": NOON, "admittedAt": NOON, **fields})


def test_status_without_an_activity_is_known_to_be_over_its_limit_by_its_message():
    assert stored(phase="Waiting", reason="Admitted", message="not launching: 4 more cpu").over_limit
    assert not stored(phase="Waiting", reason="Admitted", message="its nodes are claimed").over_limit


def test_rollback_after_a_wait_at_the_limit_is_not_over_it():
    assert not stored(phase="RollingBack", reason="LimitExceeded", message="not launching: 4 more cpu").over_limit


def test_override_in_the_history_is_known_by_its_check_even_if_only_the_message_names_it():
    entry = {"at": NOON, "phase": "Pending", "reason": "Overridden"}
    history = [{**entry, "message": text} for text in ("overrides: budget", "overrode budget: it allows 0: wait")]

    assert [each.check for each in stored(history=history).history] == [None, "budget"]


def test_rollout_that_a_later_release_stopped_for_a_cause_of_its_own_can_be_read_and_stops():
    status = RolloutStatus.parse({"startedAt": NOON, "stopping": "Later", "nodes": [{"name": "a", "uid": "1"}]})

    assert phase_of(status, paused=False) is RolloutPhase.FAILED


@pytest.mark.parametrize(
    ("reason", "phase"),
    [(None, "Running"), ("Cancelled", "Cancelled"), ("NodeFailed", "Failed"), ("OutOfTime", "Failed")],
)
def test_rollout_that_has_only_a_reason_for_stopping_still_stops(reason, phase):
    status = RolloutStatus.parse({"startedAt": NOON, "reason": reason, "nodes": [{"name": "a", "uid": "1"}]})

    assert phase_of(status, paused=False) is RolloutPhase(phase)
