"""Which node is next while replacements that have stayed take up the room."""

from datetime import UTC, datetime

from orchestrator.api.disruption.rollout import RolloutNode, RolloutSpec, RolloutStatus
from orchestrator.controllers.disruption.rollout import pacing

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def test_node_that_has_the_only_extra_machine_does_not_wait_for_those_that_need_one():
    spare = RolloutNode(name="x", uid="x", replacement="kept", question="digest")
    status = RolloutStatus(started_at=NOON, nodes=[RolloutNode(name="y", uid="y"), spare])
    one, two = (RolloutSpec(selector="a=b", max_parallel=count) for count in (1, 2))

    assert pacing.next_in_line(one, status, NOON) == [spare]
    assert pacing.is_turn_of_asked(one, status) and not pacing.is_turn_of_asked(two, status)
