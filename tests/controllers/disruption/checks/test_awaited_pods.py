"""A `waitForPods` that matches nothing."""

import pytest

from orchestrator.controllers.disruption.checks.awaited_pods import misspelt_label

LABELS = {"kind": "batch", "app.kubernetes.io/name": "training"}


@pytest.mark.parametrize(
    ("selector", "label"),
    [
        ("kind=bacth", "kind=batch"),
        ("Kind==batch", "kind=batch"),
        ("kidn", "kind=batch"),
        ("kind in (cron, btch),!debug", "kind=batch"),
        ("kind=batch,app.kubernetes.io/name=trianing", "app.kubernetes.io/name=training"),
        ("kind=web", None),
        ("kind=bacth,team=ml", None),
        ("app.kubernetes.io/name=serving", None),
        ("kind=batch,app.kubernetes.io/name!=training", None),
    ],
)
def test_selector_is_misspelt_if_it_nearly_asks_for_a_pods_labels(selector, label):
    assert misspelt_label(selector, LABELS) == label


@pytest.mark.parametrize(
    ("selector", "restarts", "words"),
    [("kind=bacth", "Always", "has kind=batch"), ("role=nightly", "Never", "would be evicted before it finishes")],
)
def test_selector_that_matches_nothing_does_not_let_the_pod_it_may_mean_be_evicted(
    fleet, stepper, selector, restarts, words
):
    fleet.plain("a", "b")
    fleet.pod("job", "a", labels={"kind": "batch"}, restartPolicy=restarts)

    reason, message = stepper.refusal(candidates=["a"], action="drain", force=True, wait_for_pods=selector)

    assert reason == "Blocked" and f"matches no pod in the cluster, and pod default/job {words}" in message


@pytest.mark.parametrize("runs_elsewhere", [True, False])
def test_node_without_such_pods_goes_on_and_says_so(fleet, stepper, runs_elsewhere):
    fleet.plain("a", "b")
    fleet.pod("other", "a", labels={"kind": "web"}, restartPolicy="Never" if runs_elsewhere else "Always")
    if runs_elsewhere:
        fleet.pod("job", "b", labels={"kind": "batch"})

    stepper.start(candidates=["a"], action="drain", force=True, wait_for_pods="kind=batch")
    status = stepper.finish()

    assert status.phase == "Succeeded"
    assert status.warnings == ["no running pod on its nodes matches --wait-for-pods kind=batch"]
