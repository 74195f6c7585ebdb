"""Whatever the cluster, a command that succeeds leaves no pod without a node. The real scheduler is the judge."""

import pytest

from tests.controllers.disruption.placement.random_clusters import RandomCluster

QUICK_SEEDS = (2, 46)
SOAK_SEEDS = range(300)
MOST_WRONG = 0.02


def play(fleet, stepper, seed, placement=True):
    try:
        return RandomCluster(fleet, stepper, seed).play(placement)
    finally:
        fleet.wipe()
        fleet.lift_default_budgets()


def is_violation(result):
    return result.reason == "Completed" and bool(result.stranded)


def is_expected(result):
    """Some pods have a volume on one node, which then may not be deleted."""
    keeps_data = result.reason == "Blocked" and "the data in local volume" in result.message
    return keeps_data or result.reason in ("Completed", "NoPlace")


def test_success_strands_no_pod(fleet, stepper):
    results = [play(fleet, stepper, seed) for seed in QUICK_SEEDS]

    assert [each for each in results if is_violation(each)] == []
    assert "Completed" in {each.reason for each in results} and all(map(is_expected, results)), results


def test_with_placement_off_success_does_strand_a_pod(fleet, stepper):
    """The scheduler breaks ties at random, so one seed does not always make the same cluster."""
    assert any(is_violation(play(fleet, stepper, seed, placement=False)) for seed in range(46, 86))


@pytest.mark.thorough
@pytest.mark.timeout(3 * 3600)
def test_success_strands_no_pod_and_a_refusal_is_seldom_wrong(fleet, stepper, report):
    results = [play(fleet, stepper, seed) for seed in SOAK_SEEDS]

    refused = [each for each in results if each.reason == "NoPlace"]
    wrong, late = [each.seed for each in refused if each.is_wrong], [each for each in refused if each.committed]
    report(
        f"{len(results)} random clusters: {len(refused)} NoPlace, of which {len(wrong)} wrong {wrong}; "
        f"{len(late)} came after the commit, of which {sum(bool(each.stranded) for each in late)} left a pod pending"
    )
    assert [each for each in results if is_violation(each) or not is_expected(each)] == []
    assert len(wrong) < MOST_WRONG * len(refused)
