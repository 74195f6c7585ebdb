"""A rollout is scheduled as a whole: each pod moves once, and no more machines are bought than it may have."""

from datetime import timedelta

import pytest

from orchestrator.controllers.disruption.nodes.markers import GUIDE
from orchestrator.kube.objects.kinds import DEPLOYMENT, NODE, POD, STATEFUL_SET
from orchestrator.kube.objects.meta import created_at, labels_of
from orchestrator.kube.objects.pods import refusal_of
from orchestrator.sandbox.simulation import PREFIX
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests import rules

ONE_AT_A_TIME = {"strategy": {"rollingUpdate": {"maxSurge": 1}}}


def guides(fleet):
    return [pod for pod in fleet.placeholders() if GUIDE in labels_of(pod)]


def test_pod_is_not_moved_onto_a_queued_node_however_much_it_prefers_that(fleet, apps, rollout):
    fleet.nodes("a")
    # Tolerating the taint for queued nodes stands in for a scheduler that does not look at every node.
    tolerant = {"tolerations": [{"effect": "PreferNoSchedule", "operator": "Exists"}]}
    apps.run("web", pod=rules.prefers("b") | tolerant)
    apps.run("db", kind=STATEFUL_SET, pod=rules.prefers("b") | tolerant)
    fleet.nodes("b")

    rollout.start(nodePool="default")

    assert rollout.finish() == "Succeeded"
    for app in ("web", "db"):
        first, second = apps.homes_ever(app)
        assert first == "a" and second not in ("a", "b")
    assert fleet.marked() == fleet.placeholders() == []


def test_pod_goes_to_the_replacement_that_has_its_image_and_not_to_an_emptier_node(fleet, apps, rollout):
    fleet.nodes("a")
    apps.run("web", cpu="500m")
    fleet.plain("large", capacity={"cpu": "64", "memory": "256Gi"})

    rollout.start(nodePool="default")

    assert rollout.finish() == "Succeeded"
    assert fleet.homes("web") == rollout.status["nodes"][0]["newNodes"]


def test_pod_that_fits_only_on_a_queued_node_stays_where_it_is(fleet, apps, rollout, stepper):
    fleet.nodes("a", "b")
    for name in "ab":
        fleet.patch(NODE, name, {"metadata": {"labels": {"added": "by-hand"}}})
    (pod,) = apps.run("web", pod={"nodeSelector": {"added": "by-hand"}, **rules.prefers("a")})

    rollout.start(nodePool="default")
    rollout.until(lambda status: "has no place" in status["nodes"][0].get("message", ""))
    stepper.advance(minutes=11)

    assert rollout.finish() == "Failed"
    assert "keeping off the nodes that are still to go" in rollout.status["nodes"][0]["message"]
    apps.assert_untouched(pod)


def test_new_pod_with_no_other_place_is_let_onto_a_queued_node(fleet, apps, rollout, stepper):
    fleet.nodes("a")
    apps.run_held("web", cpu="3")
    fleet.nodes("b")
    rollout.start(nodePool="default")
    rollout.until(lambda _: len(fleet.pods("web")) == 2 and all(fleet.homes("web")) and guides(fleet))

    fleet.patch(DEPLOYMENT, "web", {"spec": {"replicas": 2}}, "default")
    eventually(lambda: any("anti-affinity" in (refusal_of(pod) or "") for pod in fleet.pods("web")))
    stepper.advance(seconds=5)
    rollout.until(lambda _: "b" in fleet.homes("web"))

    assert rollout.stages["a"] == "Active"


def test_guide_gives_way_to_another_pod_with_the_same_labels_while_its_command_sleeps(fleet, apps, rollout, stepper):
    fleet.nodes("a")
    apps.run("db", kind=STATEFUL_SET)
    fleet.pdb("db", minAvailable=1)
    fleet.nodes("b", labels={"disk": "fast"})
    # Otherwise its node would go last.
    rollout.start(nodePool="default", command={"override": ["pdb"]})
    key = rollout.until(lambda _: guides(fleet))["nodes"][0]["command"]
    stepper.until(lambda status: status.drain.held_at, key)
    stepper.advance(seconds=-60)

    fleet.pod("backup", None, labels={"app": "db", "role": "backup"}, wait=False, nodeSelector={"disk": "fast"})
    eventually(lambda: refusal_of(fleet.api.get(POD, "backup", "default")))
    assert key in stepper.due()
    assert stepper.rest(key).until <= created_at(fleet.api.get(POD, "backup", "default")) + timedelta(seconds=4)

    stepper.advance(seconds=65)
    assert "no node" in stepper.settle(key).warnings[0]
    eventually(lambda: "b" in fleet.homes("db"))


def test_rollout_goes_on_where_the_cluster_refuses_its_guide(fleet, apps, rollout, proxy, stepper):
    fleet.nodes("a")
    apps.run("web")
    proxy.on("POST .*/pods$", status=403, applies=lambda: any(each.committed_at for each in stepper.client.list()))

    rollout.start(nodePool="default")

    assert rollout.finish() == "Succeeded"
    assert "queued nodes" in stepper.client.list()[0].warnings[0]


def test_rebooting_rollout_moves_pods_to_the_nodes_that_are_done(fleet, apps, rollout):
    fleet.plain("a", role="metal")
    fleet.plain("b", role="metal")
    apps.run("web", pod=rules.prefers("b"))
    fleet.plain("c", role="metal", capacity={"cpu": "64"})

    rollout.start(selector="role=metal", action="reboot")

    assert rollout.finish() == "Succeeded"
    assert apps.homes_ever("web") == ["b", "a"]


def test_one_pass_starts_as_many_nodes_as_the_budget_has_room_for(fleet, rollout, stepper):
    fleet.pool(launch="hold", budgets=[{"nodes": "3"}])
    fleet.nodes(*"abcde")
    rollout.create(nodePool="default", maxParallel=4)

    stepper.step("rollout/r")

    assert [*rollout.stages.values()] == ["Active"] * 3 + ["Queued"] * 2
    rollout.advance()
    assert [each.phase for each in stepper.client.list()] == ["Waiting"] * 3


def test_nodes_that_compete_for_a_workload_are_not_under_way_together(fleet, apps, rollout):
    fleet.pool(launch="hold")
    for app, pair in (("web", "ab"), ("api", "cd")):
        fleet.nodes(*pair, labels={"for": app})
        placed = {"nodeSelector": {"for": app}} | rules.apart_from(app)
        apps.run(app, 2, annotations={PREFIX + "start-delay": "2s"}, pod=placed, wait=False, **ONE_AT_A_TIME)
    for app in ("web", "api"):
        apps.await_ready(app, 2)

    stages = rollout.start(nodePool="default", maxParallel=2)

    assert stages == {"a": "Active", "c": "Active", "b": "Queued", "d": "Queued"}


def test_replacement_that_stays_after_a_failure_counts_as_an_extra_machine(fleet, apps, rollout, stepper):
    fleet.nodes("a")
    apps.run("web")
    apps.run("picky", annotations={PREFIX + "runs-only-on": "a"})
    fleet.nodes("b")
    rollout.start(nodePool="default", maxFailures=5)
    rollout.until(lambda _: fleet.homes("web") not in (["a"], []) and len(fleet.pods("web")) == 1)

    stepper.advance(minutes=11)

    assert rollout.finish() == "Failed"
    assert rollout.stages == {"a": "Failed", "b": "Skipped"}
    assert len(fleet.claim_names()) == 3
    assert "--max-parallel" in rollout.status["message"]


def with_image(image, **more):
    return {"containers": [{"name": "main", "image": image}], **more}


def test_images_are_pulled_on_the_replacement_before_any_pod_moves(fleet, apps, stepper):
    fleet.nodes("a")
    apps.run("web", pod=with_image("example.com/web:pull-3s"))

    stepper.start(candidates=["a"], launch=True)
    (placeholder,) = stepper.repeat(lambda: stepper.settle("c") and fleet.placeholders())
    new = stepper.until(lambda status: status.workloads and status.workloads[0].is_moving).nodes[1].node

    # Nothing of the image is run.
    pulls = [each for each in placeholder["spec"]["initContainers"] if each["image"] == "example.com/web:pull-3s"]
    assert [each["command"] for each in pulls] == [["/.orchestrator/true"]]
    assert "example.com/web:pull-3s" in str(fleet.node(new)["status"]["images"])
    assert stepper.finish().phase == "Succeeded"


@pytest.mark.parametrize("cause", ["its pull secret", "a policy"])
def test_image_that_cannot_be_pulled_ahead_holds_nothing_up(fleet, apps, stepper, proxy, cause):
    fleet.nodes("a")
    secrets = [{"name": "theirs"}] if cause == "its pull secret" else []
    apps.run("web", pod=with_image("example.com/web:1", imagePullSecrets=secrets))
    fleet.gate("person", "beforeCommit", approval={})
    stepper.client.submit(id="c", candidates=["a"], launch=True, gates=["person"])
    stepper.step("c")
    proxy.on("POST .*/pods$", status=403, times=int(cause == "a policy"))

    stepper.until(lambda status: "approval" in status.message)

    images = {each["image"] for pod in fleet.placeholders() for each in pod["spec"]["initContainers"]}
    assert (len(fleet.placeholders()), images) == (1, {"busybox:1.37-musl"})
