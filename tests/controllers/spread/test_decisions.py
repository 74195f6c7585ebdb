"""A spread's pure decisions."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator import InvalidInput
from orchestrator.api.spread import SpreadSpec
from orchestrator.controllers.spread import workloads
from orchestrator.controllers.spread.decisions import adoption, costs
from orchestrator.controllers.spread.decisions.adaptive import plan_reschedule
from orchestrator.controllers.spread.pods import version_of
from orchestrator.controllers.spread.validation import check_rules
from orchestrator.kube.objects.meta import timestamp
from orchestrator.kube.objects.spread_injection import injected
from orchestrator.kube.objects.spreads import MARK, Mark, Spread, mark_of
from tests.support.manifests.spreads import adaptive, in_zone, spread, subset

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
RECOVERY = timedelta(minutes=5)


def ago(seconds):
    return timestamp(NOON - timedelta(seconds=seconds))


def pod(name="p", subset="a", age=60, phase="Pending", node=None, reason="Unschedulable", ready_for=None, restarts=0):
    conditions = [{"type": "PodScheduled", "status": "False", "reason": reason}]
    if ready_for is not None:
        conditions.append({"type": "Ready", "status": "True", "lastTransitionTime": ago(ready_for)})
    metadata = {
        "name": name,
        "uid": name,
        "creationTimestamp": ago(age),
        "annotations": {MARK: Mark("ws", subset).text()},
    }
    status = {"phase": phase, "conditions": conditions, "containerStatuses": [{"restartCount": restarts}]}
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": status}


def plan(*pods, closed_for=None, strategy=adaptive(5)):  # noqa: B008
    obj = spread(5, None, scheduleStrategy=strategy)
    if closed_for is not None:
        closed = {"type": "Schedulable", "status": "False", "lastTransitionTime": ago(closed_for)}
        obj["status"] = {"subsetStatuses": [{"name": name, "conditions": [closed]} for name in "ab"]}
    return plan_reschedule(Spread.parse(obj), pods, RECOVERY, NOON)


def states(result):
    return [(each["status"], each["lastTransitionTime"]) for each in result.conditions.values()]


@pytest.mark.parametrize("strategy", [{"type": "Fixed"}, {}, adaptive(0), {"type": "Adaptive"}])
def test_without_adaptive_and_its_seconds_there_is_no_condition_and_no_stuck_pod(strategy):
    result = plan(pod(), closed_for=10, strategy=strategy)

    assert (result.conditions, result.stuck, result.wake_at) == ({}, [], None)


def test_stuck_pods_close_their_subset_and_further_ones_do_not_extend_the_wait():
    pods = [pod("p"), pod("q")]

    assert (states(plan(*pods)), plan(*pods).stuck) == ([("False", ago(0)), ("True", ago(0))], pods)
    assert states(plan(*pods, closed_for=400))[0] == ("False", ago(400))


@pytest.mark.parametrize(("closed_for", "wait"), [(240, 60), (300, 0)])
def test_closed_subset_stays_so_until_strictly_after_its_recovery_time(closed_for, wait):
    result = plan(closed_for=closed_for)

    assert states(result) == [("False", ago(closed_for)), ("True", ago(0))]
    assert (result.recovered, result.wake_at) == ([], NOON + timedelta(seconds=wait))
    assert plan(closed_for=301).recovered == ["a"]


@pytest.mark.parametrize(("age", "wait"), [(3, 2), (5, 0)])
def test_waiting_pod_is_kept_until_strictly_after_its_deadline(age, wait):
    result = plan(pod(age=age), pod(subset="b"), pod(node="n"), pod(reason="SchedulingGated"))

    assert (result.stuck, result.wake_at) == ([], NOON + timedelta(seconds=wait))


def test_pods_beyond_the_cap_are_the_least_loss_first():
    running = {"phase": "Running", "node": "n"}
    ranked = [
        pod("unscheduled"),
        pod("pending", node="n"),
        pod("unknown", phase="Unknown", node="n"),
        pod("unready", **running),
        pod("just-ready", ready_for=1, **running),
        pod("restarted", ready_for=9, restarts=2, **running),
        pod("newer", ready_for=9, age=10, **running),
        pod("best", ready_for=9, **running),
    ]
    for excess in range(len(ranked)):
        result = costs.costs(reversed(ranked), "ws", {"a": len(ranked) - excess}, ())

        assert [result[each["metadata"]["uid"]] for each in ranked] == [-100] * excess + [100] * (len(ranked) - excess)


@pytest.mark.parametrize(
    ("text", "mark"),
    [
        ('{"Name": "s", "SUBSET": "a", "Uid": "t"}', Mark("s", "a", "t")),
        *(
            (text, None)
            for text in ("", "{", "[]", "1", '{"subset": "a"}', '{"name": 1}', '{"name": "s", "subset": [1]}')
        ),
    ],
)
def test_mark_is_read_in_any_case_and_nonsense_is_no_mark(text, mark):
    assert mark_of({"metadata": {"annotations": {MARK: text}}}) == mark


@pytest.mark.parametrize(
    ("kind", "labels", "version"),
    [
        ("ReplicaSet", {"pod-template-hash": "x", "controller-revision-hash": "a-y"}, "x"),
        ("ReplicaSet", {"controller-revision-hash": "a-b-y"}, "y"),
        ("ReplicaSet", {}, "versionIgnored"),
        ("StatefulSet", {"controller-revision-hash": "a-y"}, "versionIgnored"),
    ],
)
def test_only_a_replica_sets_pods_have_versions(kind, labels, version):
    owners = [{"apiVersion": "apps/v1", "kind": kind, "controller": True}]

    assert version_of({"metadata": {"labels": labels, "ownerReferences": owners}}) == version


SPOT = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
PREFERS = {"preferredNodeSelectorTerms": [{"weight": 1, "preference": in_zone("a")}]}
HAS_PATCH = {"patch": {"metadata": {"labels": {"pool": "x"}, "annotations": {"new": "1"}}}}


@pytest.mark.parametrize(
    ("first", "second", "taints", "with_room", "winner"),
    [
        ({}, {}, [], "12", "1"),
        ({}, {}, [], "2", "2"),
        ({"zone": "b"}, {}, [], "1", "2"),
        ({}, HAS_PATCH, [], "1", "2"),
        ({}, {"patch": {"metadata": {"labels": {"pool": "y"}}}}, [], "12", "1"),
        (HAS_PATCH, PREFERS, [], "1", "2"),
        ({}, {"tolerations": [{"key": "spot", "value": "yes"}]}, [SPOT], "1", "2"),
        ({"tolerations": [{"key": "spot", "value": "no"}]}, {}, [SPOT], "12", None),
        ({}, {}, [{**SPOT, "effect": "PreferNoSchedule"}], "", "1"),
    ],
)
def test_pod_is_adopted_by_the_subset_that_fits_its_node_best(first, second, taints, with_room, winner):
    subsets = SpreadSpec.parse(
        spread(subset("1", **{"zone": "a", **first}), subset("2", **{"zone": "a", **second}))["spec"]
    ).subsets
    node = {"metadata": {"name": "n", "labels": {"zone": "a"}}, "spec": {"taints": taints}}

    best = adoption.best({"metadata": {"labels": {"pool": "x"}}, "spec": {}}, node, subsets, with_room)

    assert (best and best.name) == winner


@pytest.mark.parametrize(("patch", "left"), [({}, {}), ({"preemptionPolicy": "Never"}, {"preemptionPolicy": "Never"})])
def test_new_priority_class_drops_what_was_derived_from_the_old(patch, left):
    (chosen,) = SpreadSpec.parse(
        spread({"name": "a", "patch": {"spec": {"priorityClassName": "new", **patch}}})["spec"]
    ).subsets
    spec = {"priorityClassName": "old", "priority": 1, "preemptionPolicy": "PreemptLowerPriority"}

    assert injected({"metadata": {}, "spec": spec}, chosen, Mark("ws", "a"))["spec"] == {
        "priorityClassName": "new",
        **left,
    }


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (spread(), "subsets: List should have at least 1"),
        (spread(-1), "a number from 0"),
        (spread(True), "a number from 0"),
        (spread(1, target=""), "targetRef.name"),
        (spread(None, scheduleStrategy={"adaptive": {}}), "needs the type Adaptive"),
        (spread(1, None, scheduleStrategy=adaptive(-1)), "rescheduleCriticalSeconds"),
        (spread(1, None, scheduleStrategy=adaptive(296)), "at most 295 with 2"),
        (spread(subset("a", zone="not a value")), "cannot be a label's value"),
        (
            spread({"name": "a", "requiredNodeSelectorTerm": {"matchExpressions": [{"key": "k", "operator": "In"}]}}),
            "In takes at least one",
        ),
        (
            spread(
                {
                    "name": "a",
                    "requiredNodeSelectorTerm": {"matchExpressions": [{"key": "k", "operator": "Gt", "values": ["x"]}]},
                }
            ),
            "one whole number",
        ),
        (spread(subset("a", preferredNodeSelectorTerms=[{"weight": 0, "preference": {}}])), "weight"),
        (spread(subset("a", tolerations=[{"value": "x"}])), "it must be Exists"),
        (spread(subset("a", tolerations=[{"key": "k", "tolerationSeconds": 1}])), "NoExecute"),
        (spread(None, targetFilter={"selector": {"matchLabels": {"a b": "c"}}}), "cannot be a label's key"),
        (
            spread(subset("a", patch={"spec": {"containers": [{"image": "x"}]}})),
            r"subsets\[0\].patch.spec.containers: each item needs its name",
        ),
        (spread(subset("a", patch={"spec": []})), r"patch.spec: must be a mapping"),
    ],
)
def test_each_rule_refuses_something(manifest, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_rules(SpreadSpec.parse(manifest["spec"]), 300)


def test_longer_recovery_allows_a_longer_wait_before_rescheduling():
    spec = SpreadSpec.parse(spread(1, 1, None, scheduleStrategy=adaptive(600))["spec"])

    check_rules(spec, 1205)
    with pytest.raises(InvalidInput, match="at most 599"):
        check_rules(spec, 1204)


@pytest.mark.parametrize("path", ["spec.absent", "spec.name", "spec.roles.2.n", "spec.roles.x", "spec.flag"])
def test_replica_paths_are_summed_and_each_must_lead_to_a_whole_number(path):
    workload = {"spec": {"name": "x", "flag": True, "roles": [{"n": 1}, {"n": 4}]}}

    assert workloads.total_of(workload, ["spec.roles.0.n", "spec.roles.1.n"]) == 5
    with pytest.raises(InvalidInput, match="no whole number"):
        workloads.total_of(workload, [path])
