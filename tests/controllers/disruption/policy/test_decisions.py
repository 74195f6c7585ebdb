"""Which nodes meet a rule, and what holds a policy back."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import InvalidInput
from orchestrator.api.disruption.policy import PolicyRun, PolicySpec, PolicyStatus
from orchestrator.controllers.disruption.nodes.cached_nodes import NODES
from orchestrator.controllers.disruption.policy import limits
from orchestrator.controllers.disruption.policy.matching import survey

NOW = datetime(2027, 3, 27, 12, tzinfo=UTC)
DEADLOCK = {"conditions": [{"type": "KernelDeadlock", "for": "5m"}]}


def node(name="a", days=1, deadlocked_minutes=None, annotations=None, kernel="6.1.0", labels=None):
    since = (NOW - timedelta(minutes=deadlocked_minutes or 0)).isoformat()
    condition = {"type": "KernelDeadlock", "status": str(deadlocked_minutes is not None), "lastTransitionTime": since}
    metadata = {"name": name, "uid": name, "creationTimestamp": (NOW - timedelta(days=days)).isoformat()}
    metadata |= {"labels": labels or {"pool": "a"}, "annotations": annotations}
    return NODES.trim(
        {"metadata": metadata, "spec": {}, "status": {"conditions": [condition], "nodeInfo": {"kernelVersion": kernel}}}
    )


def policy(**fields):
    return PolicySpec.parse({"selector": "pool in (a, b), !spare", **fields})


@pytest.mark.parametrize(
    ("when", "meets", "misses"),
    [
        ({"olderThan": "14d"}, {"days": 14}, {"days": 13}),
        ({"olderThan": "1d"}, {}, {"labels": {"pool": "a", "spare": ""}}),
        (DEADLOCK, {"deadlocked_minutes": 5}, {"deadlocked_minutes": 4}),
        (DEADLOCK | {"olderThan": "2d"}, {"deadlocked_minutes": 9, "days": 2}, {"deadlocked_minutes": 9}),
        ({"nodeInfo": {"kernelVersion": "5.*"}}, {"kernel": "5.4"}, {}),
        ({"nodeInfo": {"kernelVersion": "!6.8.*"}}, {}, {"kernel": "6.8.1"}),
        ({"nodeInfo": {"kernelVersion": "!6.8.*"}}, {}, {"kernel": ""}),
        ({"annotation": "a.io/boot"}, {"annotations": {"a.io/boot": "today"}}, {"annotations": {"a.io/boot": "False"}}),
        ({"drifted": True}, {}, {}),
    ],
)
def test_node_must_meet_all_of_the_rule(when, meets, misses):
    found = survey(policy(when=when), [node("meets", **meets), node("misses", **misses)], drifted={"meets"})

    assert [each.name for each in found.due(NOW)] == ["meets"]


def test_policy_wakes_when_the_next_node_comes_due():
    found = survey(policy(when=DEADLOCK), [node("a", deadlocked_minutes=1), node("b", deadlocked_minutes=3)], ())

    assert found.changes_at(NOW) == NOW + timedelta(minutes=2)


@pytest.mark.parametrize(("sick", "is_halted"), [(2, False), (3, True)])
def test_breaker_counts_conditions_that_have_not_lasted_yet(sick, is_halted):
    spec = policy(when=DEADLOCK)
    nodes = [
        node("first", deadlocked_minutes=6),
        *(node(str(n), deadlocked_minutes=0 if n < sick else None) for n in range(1, 10)),
    ]

    assert bool(limits.halt(spec, PolicyStatus(), survey(spec, nodes, ()), NOW)) == is_halted


def test_condition_from_the_end_of_time_matches_nothing_and_breaks_nothing():
    broken = node(deadlocked_minutes=1)
    broken["status"]["conditions"][0]["lastTransitionTime"] = "9999-12-31T23:59:59Z"

    assert survey(policy(when=DEADLOCK), [broken], ()).matches == []


def test_cap_frees_for_the_next_night_although_that_is_an_hour_short():
    spec = policy(schedule="0 4 * * *", timeZone="Europe/Berlin", maxPerDay=3)
    status = PolicyStatus(runs=[PolicyRun(rollout="r", at=datetime(2027, 3, 27, 3, 0, 2, tzinfo=UTC), nodes=3)])
    next_night = limits.next_firing(spec, NOW)

    assert next_night == datetime(2027, 3, 28, 2, tzinfo=UTC)
    assert [limits.room(spec, status, next_night + timedelta(seconds=each)) for each in (-1, 0)] == [0, 3]


@pytest.mark.parametrize(("late_minutes", "is_due"), [(0, True), (59, True), (61, False)])
def test_missed_time_is_made_up_for_within_an_hour_and_once(late_minutes, is_due):
    spec, now = policy(schedule="0 12 * * *"), NOW + timedelta(minutes=late_minutes)

    assert limits.due_firing(spec, NOW - timedelta(days=3), now) == (NOW if is_due else None)
    assert limits.due_firing(spec, NOW, now) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "give `when`"),
        ({"when": {}}, "give conditions"),
        ({"when": {"olderThan": "1d"}, "rollout": {"action": "reboot"}}, "only `replace` cures"),
        ({"when": DEADLOCK, "selector": "pool in a"}, "not a term of a label selector"),
        ({"when": DEADLOCK, "rollout": {"selector": "a=b"}}, "unknown field"),
    ],
)
def test_policy_that_could_not_work_is_malformed(fields, words):
    with pytest.raises(InvalidInput, match=words):
        policy(**fields)
