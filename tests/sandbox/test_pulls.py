"""Images take time to pull, once on each node."""

from datetime import datetime

import pytest

from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import condition, is_true
from orchestrator.sandbox.pulls import pull_seconds
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually

QUICK, ENDLESS = "registry.example/quick:pull-1s", "registry.example/endless:pull-1h"


def containers(*images, prefix="main"):
    return [{"name": f"{prefix}-{number}", "image": image} for number, image in enumerate(images)]


def get(fleet, name):
    return fleet.api.get(POD, name, "default")


def states(pod):
    statuses = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    return [state.get("reason", "Running") for each in statuses for state in each["state"].values()]


def images(fleet, node):
    return [name for each in fleet.node(node)["status"].get("images", []) for name in each["names"]]


@pytest.mark.parametrize(
    ("image", "seconds"),
    [("web:pull-5s", 5), ("host:5000/web:pull-1m@sha256:0a", 60), ("web", 0), ("pull-5s", 0), ("web:pull-request", 0)],
)
def test_only_a_tag_with_a_duration_takes_time(image, seconds):
    assert pull_seconds(image) == seconds


def test_pod_pulls_one_image_after_another_and_holds_up_no_other_pod(fleet):
    fleet.plain("a")
    init = containers(QUICK, ENDLESS, "registry.example/last:pull-1ms", prefix="init")

    fleet.pod("slow", "a", wait=False, initContainers=init)

    eventually(lambda: states(get(fleet, "slow")) == ["Completed", *["PodInitializing"] * 3])
    assert get(fleet, "slow")["status"]["phase"] == "Pending" and not is_true(get(fleet, "slow"), "Initialized")
    fleet.pod("other", "a", containers=containers("registry.example/other:pull-1ms"))
    eventually(lambda: images(fleet, "a") == [QUICK, "registry.example/other:pull-1ms"])


def test_pull_outlives_its_pod_and_serves_that_node_alone(fleet):
    fleet.plain("a", "b")
    image = "registry.example/web:pull-2s"
    fleet.pod("first", "a", wait=False, containers=containers(image))
    eventually(lambda: states(get(fleet, "first")) == ["ContainerCreating"])

    fleet.api.delete(POD, get(fleet, "first"))

    eventually(lambda: images(fleet, "a") == [image])
    for node in ("a", "b"):
        fleet.pod(
            node, node, wait=False, containers=[each | {"imagePullPolicy": "Never"} for each in containers(image)]
        )
    eventually(lambda: [states(get(fleet, name)) for name in ("a", "b")] == [["Running"], ["ErrImageNeverPull"]])


def test_pull_and_start_can_be_read_off_a_ready_pod(fleet):
    fleet.plain("a")

    fleet.pod(
        "web",
        None,
        {PREFIX + "start-delay": "2s"},
        containers=containers(QUICK),
        initContainers=containers(QUICK, prefix="init"),
    )

    pod = get(fleet, "web")
    scheduled, ready = (
        datetime.fromisoformat(condition(pod, each)["lastTransitionTime"]) for each in ("PodScheduled", "Ready")
    )
    started = datetime.fromisoformat(pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])
    assert (started - scheduled).total_seconds() >= 1 and (ready - started).total_seconds() in (2, 3)
    assert states(pod) == ["Completed", "Running"] and is_true(pod, "Initialized")
