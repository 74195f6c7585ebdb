"""Every write of every scenario goes wrong, in every way. `make test` tries a sample, and `make soak` all."""

from collections import Counter
from contextlib import contextmanager
from random import Random

import pytest

from orchestrator.sdk.testing.waiting import eventually
from tests.faults import checker, crashes, scenarios
from tests.faults.crashes import Point

PER_CLUSTER = 80
# The points that were not reached get a second try in less of a crowd, where timing is more like the first run's.
AT_ONCE = (80, 20)
# For those whose short timeout must also cover their launch.
FEWER_AT_ONCE = (40, 20)
# For each scenario, a write that it makes whatever the timing. Those with a timeout to sit out come first.
SAMPLE = [
    Point(scenarios.UndoneSurge, ["PATCH pods", 1], "is unanswered"),
    Point(scenarios.MemberGoesBack, ["POST pods/eviction", 1], "stalls"),
    Point(scenarios.NeverYields, ["POST pods/eviction", 1], "dies"),
    Point(scenarios.CancelledMove, ["PATCH pods", 2], "dies"),
    Point(scenarios.Surge, ["PATCH pods", 1], "stalls"),
    Point(scenarios.Replace, ["POST nodeclaims", 1], "stalls to the end"),
    Point(scenarios.Rollback, ["PATCH disruptions/status", 2], "is unanswered"),
    Point(scenarios.Drain, ["DELETE nodes", 1], "dies"),
    Point(scenarios.Move, ["POST pods", 1], "is unanswered"),
    Point(scenarios.NoPlace, ["POST nodeclaims", 1], "is unanswered"),
    Point(scenarios.Static, ["PATCH nodepools", 1], "stalls"),
    Point(scenarios.Gated, ["POST jobs", 2], "is unanswered"),
    Point(scenarios.Reboot, ["POST jobs", 1], "stalls"),
    Point(scenarios.Rollout, ["finish", 1], "is repeated"),
    Point(scenarios.Repair, ["POST noderollouts", 1], "is unanswered"),
    Point(scenarios.Framework, ["POST pods", 1], "stalls to the end"),
    Point(scenarios.JobFlow, ["POST frameworks", 2], "dies"),
    Point(scenarios.Workflow, ["POST podchaos", 1], "is unanswered"),
    Point(scenarios.Spread, ["begin", 1], "is repeated"),
]
NEVER_REACHED = Point(scenarios.Framework, ["POST nodeclaims", 1], "dies")


def batches(points, size):
    return [points[start : start + size] for start in range(0, len(points), size)]


@pytest.mark.long
@pytest.mark.timeout(600)
def test_sample_of_crash_points_and_bad_watches_changes_no_outcome(tmp_path):
    assert {each.scenario for each in SAMPLE} == {*scenarios.EVERY, *scenarios.MOVES}
    with crashes.bench(tmp_path) as bench:
        with bench.bad_watches(Random(1)):
            runs = bench.play([*SAMPLE, NEVER_REACHED])

        assert bench.violations() == []
        assert bench.missed(runs) == [NEVER_REACHED]
        assert_checker_notices_a_doctored_history(bench.site.witness.history())


def assert_checker_notices_a_doctored_history(history):
    """It is here for the sake of the real history, which takes a minute to make."""

    def rules(doctored):
        return {each.partition(":")[0] for each in checker.violations(doctored)}

    def without(kind, is_left_out):
        return [each for each in history if not (each.kind == kind and is_left_out(each))]

    def with_twin(kind, is_wanted):
        first = next(each for each in history if each.kind == kind and is_wanted(each.obj))
        twin = first._replace(obj={**first.obj, "metadata": {**first.obj["metadata"], "uid": "twin"}})
        return sorted([*history, twin], key=lambda each: each.number)

    def edited(kind, change):
        return [each._replace(obj=each.obj | change) if each.kind == kind else each for each in history]

    uncommitted = without("Disruption", lambda each: checker.phase(each.obj) == "Terminating")
    assert {"phases", "deleted", "cordoned", "evicted", "rebooted"} <= rules(uncommitted)
    assert {"not ready"} <= rules(without("NodeClaim", lambda each: checker.holds(each.obj, "Initialized")))
    assert {"unplaced"} <= rules(without("Pod", lambda each: checker.label(each.obj, checker.PLACEHOLDER)))
    assert {"leak"} <= rules(without("Pod", lambda each: checker.label(each.obj, checker.PLACEHOLDER) and each.deleted))
    assert {"budget"} <= rules(edited("NodePool", {"spec": {"disruption": {"budgets": [{"nodes": "0"}]}}}))
    assert {"leak"} <= rules(without("NodeClaim", lambda each: each.deleted))
    assert {"launch"} <= rules(
        with_twin("NodeClaim", lambda obj: checker.annotation(obj, checker.MARKER) and "status" not in obj)
    )
    assert {"two pods"} <= rules(with_twin("Pod", lambda obj: checker.label(obj, "FC_TASK_INDEX")))
    assert {"twice", "leak"} <= rules(with_twin("PodChaos", bool))
    assert {"twice"} <= rules(with_twin("Pod", lambda obj: checker.name(obj).startswith("first-")))
    assert {"twice"} <= rules(with_twin("NodeRollout", checker.owner))
    assert {"ungated", "untested"} <= rules(without("Job", lambda each: checker.holds(each.obj, "Complete")))
    full = edited("WorkloadSpread", {"spec": {"subsets": [{"name": part, "maxReplicas": 0} for part in "ab"]}})
    born_marked = [
        each for each in full if checker.owner(each.obj).get("kind") != "ReplicaSet" or all(checker.subset(each.obj))
    ]
    assert {"cap"} <= rules(born_marked)
    assert {"order", "unfinished"} <= rules(edited("WorkflowNode", {"status": {}}))


@pytest.mark.thorough
def test_checker_notices_when_the_claims_the_commit_point_and_the_sweeper_are_patched_out(tmp_path):
    with crashes.bench(tmp_path, patch_out="claims commit sweeper") as bench:
        site = bench.site
        site.add_machine("wanted", "held")
        eventually(lambda: site.is_up("wanted"))
        for command_id in ("first", "second"):
            site.client.submit(
                id=command_id, candidates=["wanted"], wait_for_nodes=[command_id], override=["do-not-disrupt"]
            )
            eventually(lambda command_id=command_id: checker.phase(site.witness.get("Disruption", command_id)))
        (hasty,) = bench.play([Point(scenarios.Replace)])
        # Twice the lease, after which the sweeper would have acted.
        (stranded,) = bench.play([Point(scenarios.Framework, ["POST configmaps", 1], "dies")], patience=20)

        found = "\n".join(bench.violations(patience=0))

    assert "two commands: second took a node of first" in found
    assert f"deleted: NodeClaim {hasty}-claim was deleted without a commit" in found
    assert f"unfinished: {stranded} never ended" in found


@pytest.mark.thorough
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    "scenario", [*scenarios.EVERY, *scenarios.MOVES, scenarios.Admission], ids=lambda each: each.__name__
)
def test_no_crash_point_and_no_bad_watch_changes_an_outcome(scenario, tmp_path_factory, report):
    @contextmanager
    def judged_bench():
        """A new cluster, since what earlier runs have left slows every listing."""
        with crashes.bench(
            tmp_path_factory.mktemp(scenario.__name__), webhook=scenario is scenarios.Admission
        ) as bench:
            yield bench
            assert not (found := bench.violations()), "\n".join(found)

    def missed(points, at_once):
        with judged_bench() as bench:
            return [point for batch in batches(points, at_once) for point in bench.missed(bench.play(batch))]

    with judged_bench() as bench:
        left = points = bench.points(scenario)
        with bench.bad_watches(Random(1)):
            for _ in range(2):
                bench.play([Point(scenario)] * 5)
        certain = bench.writes_of_every_run()
    for at_once in FEWER_AT_ONCE if issubclass(scenario, scenarios.Return) else AT_ONCE:
        left = [point for batch in batches(left, PER_CLUSTER) for point in missed(batch, at_once)]
    # How often a pass looks varies, so even such a write can be lacking from a run. Each fault there must still strike.
    if due := [point for point in left if point.write in certain]:
        with judged_bench() as bench:
            for point in due:
                if len(bench.missed(bench.play([point] * 5))) < 5:
                    left.remove(point)

    unreached, struck = dict(Counter(point.write[0] for point in left)), len(points) - len(left)
    report(f"{scenario.__name__}: {len(points) // 4} writes, {struck} faults struck; unreached {unreached}")
    assert [str(point) for point in left if point.write in certain] == []
    assert len(left) < len(points) / 4
