"""Pods crash and restart as they do on a real kubelet."""

from itertools import groupby

from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import is_true, name_of
from orchestrator.sandbox.karpenter.api import NODE_CLAIM, NODE_POOL
from orchestrator.sandbox.manifests import claim_from_template
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually

RUNS_ONLY_ON, CRASHES = PREFIX + "runs-only-on", PREFIX + "crashes"


def get(fleet, name):
    return fleet.api.get(POD, name, "default")


def container(pod):
    return pod["status"]["containerStatuses"][0]


def condition_of(pod):
    """Ready, or else why not."""
    if is_true(pod, "Ready"):
        return "Ready"
    if "containerStatuses" not in pod["status"]:
        return "Pending"
    (state,) = container(pod)["state"].values()
    return state["reason"]


def course(states, name):
    return [each for each, _ in groupby(condition_of(pod) for pod in states if name_of(pod) == name)]


def test_pod_crashes_away_from_its_nodes_until_the_cause_is_removed(fleet):
    fleet.plain("a", "b")
    for name, node, homes in (("home", "a", "c, a"), ("away", "b", "c,a"), ("nowhere", "a", "")):
        fleet.pod(name, node, {RUNS_ONLY_ON: homes, PREFIX + "output": "no licence"})

    found = [condition_of(get(fleet, name)) for name in ("home", "away", "nowhere")]
    assert found == ["Ready", "CrashLoopBackOff", "CrashLoopBackOff"]
    away = get(fleet, "away")
    ending = container(away)["lastState"]["terminated"]
    assert (away["status"]["phase"], ending["exitCode"], ending["message"]) == ("Running", 1, "no licence")
    assert container(away)["restartCount"] > 0 and "back-off" in container(away)["state"]["waiting"]["message"]

    fleet.annotate(POD, "away", {RUNS_ONLY_ON: None}, "default")
    eventually(lambda: condition_of(get(fleet, "away")) == "Ready")


def test_new_node_crashes_the_apps_that_its_pool_names(fleet):
    fleet.pool()
    fleet.patch(NODE_POOL, "default", {"spec": {"template": {"metadata": {"annotations": {CRASHES: "shop,web"}}}}})
    claim = fleet.api.create(NODE_CLAIM, claim_from_template(fleet.api.get(NODE_POOL, "default")))
    fleet.await_stage(name_of(claim))
    (node,) = map(name_of, fleet.api.items(NODE))

    for app in ("web", "other"):
        fleet.pod(app, node, labels={"app": app})
    fleet.pod("once", node, labels={"app": "shop"}, restartPolicy="Never")

    assert [condition_of(get(fleet, name)) for name in ("web", "other", "once")] == [
        "CrashLoopBackOff",
        "Ready",
        "Error",
    ]
    fleet.annotate(NODE, node, {CRASHES: "*"})
    eventually(lambda: condition_of(get(fleet, "other")) == "CrashLoopBackOff")


def test_pod_can_be_ready_before_it_crashes(fleet, record_changes):
    fleet.plain("a")
    seen = record_changes(POD)

    fleet.pod("web", "a", {RUNS_ONLY_ON: "", PREFIX + "crash-after": "300ms"})

    eventually(lambda: course(seen, "web") == ["Pending", "Ready", "CrashLoopBackOff"])


def test_reboot_restarts_the_pods_that_may_be_restarted(fleet, record_changes):
    fleet.plain("a")
    seen = record_changes(POD)
    fleet.pod("web", "a", {PREFIX + "start-delay": "200ms"})
    fleet.pod("once", "a", restartPolicy="Never")
    before = container(get(fleet, "web"))

    fleet.annotate(NODE, "a", {PREFIX + "boot": "2"})

    eventually(lambda: course(seen, "web") == ["Pending", *["ContainerCreating", "Ready"] * 2])
    after = container(get(fleet, "web"))
    assert (before["restartCount"], after["restartCount"]) == (0, 1)
    assert after["state"]["running"]["startedAt"] > before["state"]["running"]["startedAt"]
    assert get(fleet, "once")["status"]["phase"] == "Failed"


def test_pod_with_a_finalizer_fails_when_it_is_deleted_before_it_ran(fleet):
    fleet.plain("a")
    fleet.pod("late", "a", {PREFIX + "start-delay": "1h"}, wait=False)
    pod = fleet.patch(POD, "late", {"metadata": {"finalizers": ["example.com/hold"]}}, "default")

    fleet.api.delete(POD, pod)

    eventually(lambda: get(fleet, "late")["metadata"]["deletionGracePeriodSeconds"] == 0)
    late = get(fleet, "late")
    assert (late["status"]["phase"], condition_of(late)) == ("Failed", "ContainerStatusUnknown")
