"""The marks by which other tools are told to leave a pod alone."""

import pytest

from orchestrator.kube.objects.meta import name_of
from orchestrator.sandbox.providers.base import GROUP_LABEL
from orchestrator.sandbox.providers.cluster_api.api import DRAIN_LABEL, DRAIN_RULE
from tests.controllers.disruption.eviction.conftest import assert_succeeded
from tests.controllers.disruption.repeats import thorough

on_cluster_api = pytest.mark.providers("cluster-api")


def test_pod_that_is_not_safe_to_evict_blocks_until_overridden(machines, apps):
    (old,) = machines.start()
    (pod,) = apps.run("cache", annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})

    reason, message = machines.refusal("replace", old)
    assert reason == "Blocked" and name_of(pod) in message
    assert "safe-to-evict" in message and "do-not-disrupt" in message

    assert_succeeded(machines.run("replace", old, override=["do-not-disrupt"]))
    assert apps.least_ready("cache", of=1) == 1


def add_rule(apps, name, behaviour, app, **more):
    pods = [{"selector": {"matchLabels": {"app": app}}}]
    apps.create(DRAIN_RULE, name, spec={"drain": {"behavior": behaviour}, "pods": pods, **more})


@on_cluster_api
@pytest.mark.parametrize("by", ["rule", *thorough("label")])
def test_pod_that_cluster_api_would_skip_is_left_on_its_node(fleet, machines, apps, by):
    (old,) = machines.start()
    (skipped,) = apps.run("proxy", labels={DRAIN_LABEL: "skip"} if by == "label" else None)
    if by == "rule":
        add_rule(apps, "proxies", "Skip", "proxy")
    apps.run("web")
    spare = machines.add()

    assert_succeeded(machines.run("drain", old))

    apps.assert_untouched(skipped)
    assert (fleet.homes("proxy"), fleet.homes("web")) == ([old], [spare])


@on_cluster_api
@pytest.mark.parametrize("by", ["rule", *thorough("label")])
def test_pod_that_cluster_api_would_let_complete_blocks_until_it_has(machines, apps, by):
    (old,) = machines.start()
    pod = apps.job("report", labels={DRAIN_LABEL: "wait-completed"} if by == "label" else None)
    if by == "rule":
        add_rule(apps, "reports", "WaitCompleted", "report")

    reason, message = machines.refusal("replace", old)
    assert reason == "Blocked" and name_of(pod) in message and "do-not-disrupt" in message

    apps.complete(pod)
    assert_succeeded(machines.run("replace", old))


@on_cluster_api
def test_only_the_first_drain_rule_that_selects_both_the_machine_and_the_pod_counts(machines, apps):
    (old,) = machines.start()
    pods = {app: apps.job(app) for app in ("held", "elsewhere", "foreign", "shadowed")}
    add_rule(apps, "held", "WaitCompleted", "held", machines=[{"selector": {"matchLabels": {GROUP_LABEL: "workers"}}}])
    add_rule(apps, "elsewhere", "WaitCompleted", "elsewhere", machines=[{"selector": {"matchLabels": {"pool": "gpu"}}}])
    add_rule(apps, "foreign", "WaitCompleted", "foreign", pods=[{"namespaceSelector": {"matchLabels": {"team": "ml"}}}])
    add_rule(apps, "a-first", "Drain", "shadowed")
    add_rule(apps, "b-second", "WaitCompleted", "shadowed")

    (blocker,) = machines.plan("replace", old).blockers

    assert name_of(pods["held"]) in blocker.message
