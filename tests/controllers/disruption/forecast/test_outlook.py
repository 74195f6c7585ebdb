"""What a forecast makes of pods' own times, and of nodes that could not be read."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import Command
from orchestrator.controllers.disruption.forecast.loads import Load, Loads, Pace, start_times
from orchestrator.controllers.disruption.forecast.outlook import Outlook
from orchestrator.controllers.disruption.forecast.schedule import Terms, play

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def at(seconds):
    return (NOON + timedelta(seconds=seconds)).isoformat()


MIGRATION = {"state": {"terminated": {"startedAt": at(2), "finishedAt": at(62)}}}
CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


@pytest.mark.parametrize(
    ("init", "volumes", "times"), [([], [], (65, 3)), ([MIGRATION], [], (5, 63)), ([], [CLAIM], (0, 68))]
)
def test_only_what_pulling_ahead_surely_saves_counts_as_a_pull(init, volumes, times):
    status = {
        "phase": "Running",
        "conditions": [
            {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(0)},
            {"type": "Ready", "status": "True", "lastTransitionTime": at(68)},
        ],
        "initContainerStatuses": init,
        "containerStatuses": [{"state": {"running": {"startedAt": at(65)}}}],
    }

    assert start_times({"metadata": {"name": "db"}, "spec": {"volumes": volumes}, "status": status}) == times


def test_unread_nodes_take_as_long_as_the_others_and_compete_for_no_workload():
    loads = Loads(nodes={"a": Load(pods={"db": 1})}, workloads={"db": Pace(limit=1, batch=1, starts=[30])})
    outlook = Outlook(Command(candidates=["a"]), loads, [])

    def forecast(*nodes):
        return outlook.forecast(play(list(map(outlook.job, nodes)), outlook.lanes, Terms(len(nodes))))

    assert forecast("b").seconds == forecast("a").seconds == forecast(*"abcdef").seconds > 30
    assert forecast(*"abc").unmeasured[-1] == "what the pods of b (and 1 more) have to wait for"
