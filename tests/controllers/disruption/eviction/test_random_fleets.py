"""Whatever the cluster, default settings hurt no workload, and refusing is not how they manage it."""

import os
from collections import Counter

import pytest

from tests.controllers.disruption.eviction.random_fleets import play

# Between them: every verb but a bare drain, three commands at once, a blocker, and successors that crash.
QUICK_SEEDS = (0, 4, 16)
SOAK_SEEDS = [int(each) for each in os.environ.get("FLEET_SEEDS", "").split()] or range(100)
LEAST_SUCCESS = 0.95


def violations(results):
    return [f"seed {each.seed}: {violation}" for each in results for violation in each.violations]


def unhindered(results):
    """The commands that should succeed, and a line for each of them that did not."""
    due = [(each.seed, outcome) for each in results for outcome in each.outcomes if not outcome.obstacles]
    return due, [f"seed {seed}: {outcome}" for seed, outcome in due if outcome.phase != "Succeeded"]


@pytest.mark.timeout(600)
def test_no_workload_is_hurt_and_what_can_be_done_is_done(fleet, stepper):
    results = [play(fleet, stepper, seed) for seed in QUICK_SEEDS]

    due, failed = unhindered(results)
    assert violations(results) == []
    assert due and failed == []


@pytest.mark.thorough
@pytest.mark.timeout(3 * 3600)
def test_no_workload_is_hurt_in_many_clusters_and_nearly_all_that_can_be_done_is_done(fleet, stepper, report):
    results = [play(fleet, stepper, seed) for seed in SOAK_SEEDS]

    due, failed = unhindered(results)
    reasons = Counter(outcome.reason for each in results for outcome in each.outcomes)
    report(
        f"{len(results)} random clusters: {dict(reasons)}; "
        f"{len(due) - len(failed)} of {len(due)} commands with nothing in their way succeeded"
    )
    assert not violations(results), "\n".join(violations(results))
    assert due and len(due) - len(failed) >= LEAST_SUCCESS * len(due), "\n".join(failed)
