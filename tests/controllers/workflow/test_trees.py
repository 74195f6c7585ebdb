"""Workflows of Serial, Parallel, Suspend and Task nodes, on a cluster without Chaos Mesh."""

import json
from datetime import datetime, timedelta

import pytest

from orchestrator.controllers.workflow import ancestors
from orchestrator.controllers.workflow.controller import CONTROLLER
from orchestrator.controllers.workflow.kinds import ABORT, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.node_types import task as tasks
from orchestrator.engine.outcomes import Retry, Wait
from orchestrator.kube.client.watch import Change
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import condition, labels_of, name_of, uid_of
from orchestrator.runtime.cache_writer import CacheWriter
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.workflows import chaos, parallel, pause, serial, task, template


def branches(node):
    return [each["evaluationResult"] for each in node["status"]["conditionalBranchesStatus"]["branches"]]


def end_task(tree, exit_code=0):
    (pod,) = (each for each in tree.made("Task") if each["status"]["phase"] == "Pending")
    tree.space.end_pod(name_of(pod), exit_code)
    tree.rest()


@pytest.mark.both_crds
def test_parallel_gives_each_position_a_node_and_waits_for_all(tree, space):
    made = tree.start(parallel("a", "a", "b", "empty"), pause("a"), serial(name="b"), parallel(name="empty"))
    assert tree.templates() == ["a", "a", "b", "empty", "entry"] and tree.running() == ["a", "a", "entry"]

    tree.expire(tree.nodes("a")[0])
    assert tree.ending() is None
    status = tree.node("entry")["status"]
    assert (len(status["activeChildren"]), len(status["finishedChildren"])) == (1, 3)
    tree.expire(tree.nodes("a")[1])

    assert (tree.ending(), tree.holding("entry")) == ("", {"Accomplished": ""})
    assert space.reasons(made) == ["EntryCreated", "WorkflowAccomplished"]
    assert space.reasons(tree.node("entry")) == ["NodesCreated", "NodeAccomplished"]
    assert [each["type"] for each in tree.nodes("a")[0]["status"]["conditions"]] == ["DeadlineExceed"]


@pytest.mark.parametrize(("deadline", "seconds"), [("2h45m", 9900), ("3600300ms", 3600.3)])
def test_node_is_a_labelled_and_owned_snapshot_with_an_absolute_deadline(tree, deadline, seconds):
    long = "x" * 51 + ".and-more"
    tree.start(serial(long), template(long, "Suspend", deadline))

    entry, node = tree.node("entry"), tree.node(long)
    start, end = (datetime.fromisoformat(node["spec"][field]) for field in ("startTime", "deadline"))
    assert (end - start, node["spec"]["workflowName"], len(name_of(node))) == (timedelta(seconds=seconds), "wf", 62)
    assert labels_of(node) == {"chaos-mesh.org/workflow": "wf", "chaos-mesh.org/controlled-by": name_of(entry)}
    assert node["metadata"]["finalizers"] == ["foregroundDeletion"]
    assert node["metadata"]["ownerReferences"] == [
        {**WORKFLOW_NODE.reference(entry), "controller": True, "blockOwnerDeletion": True}
    ]
    assert tree.step(node) == Wait(end)


@pytest.mark.both_crds
@pytest.mark.parametrize("fault", [{"status": 500}, {"lose_answer": True}])
def test_create_that_fails_halfway_through_the_children_is_no_rerun(tree, space, proxy, fault):
    made = tree.start(parallel("a", "b", "c"), *map(pause, "abc"), rest=False)
    tree.step(made)
    proxy.on("^POST .*/workflownodes", times=1)
    proxy.on("^POST .*/workflownodes", times=1, **fault)
    assert isinstance(tree.step(tree.node("entry")), Retry)
    first = uid_of(tree.node("a"))

    tree.rest()

    assert (tree.templates(), uid_of(tree.node("a"))) == (["a", "b", "c", "entry"], first)
    assert "RerunBySpecChanged" not in space.reasons(tree.node("entry"))


@pytest.mark.both_crds
def test_node_that_was_accomplished_in_time_omits_its_deadline(tree, space):
    tree.start(serial(deadline="1h"))
    assert condition(tree.node("entry"), "DeadlineExceed")["reason"] == "NodeDeadlineNotExceed"

    tree.expire("entry")

    assert tree.holding("entry") == {"Accomplished": "", "DeadlineExceed": "NodeDeadlineOmitted"}
    assert (space.reasons(tree.node("entry")), tree.ending()) == (["NodeAccomplished"], "")


@pytest.mark.both_crds
@pytest.mark.parametrize(
    ("make", "before", "after", "kept", "running", "reruns"),
    [
        (parallel, "ab", "ac", "", "ac", 1),
        (parallel, "a", "aa", "a", "a", 0),
        (serial, "abc", "axc", "a", "x", 1),
        (serial, "abc", "abx", "ab", "b", 0),
    ],
)
def test_edit_of_a_live_nodes_children_reruns_only_what_no_longer_fits(
    tree, space, make, before, after, kept, running, reruns
):
    tree.start(make(*before), *map(pause, "abcx"))
    if len(before) > 1:
        tree.expire("a")
    old = {uid_of(node): node["spec"]["templateName"] for node in tree.nodes() if "children" not in node["spec"]}

    space.patch(WORKFLOW_NODE, name_of(tree.node("entry")), {"spec": {"children": list(after)}})
    expected = sorted([*running, *(["a"] if len(before) == 1 else []), "entry"])
    eventually(lambda: tree.rest() or tree.running() == expected)

    assert "".join(sorted(old[uid_of(node)] for node in space.items(WORKFLOW_NODE) if uid_of(node) in old)) == kept
    assert space.reasons(tree.node("entry")).count("RerunBySpecChanged") == reruns


def test_rerun_lets_the_old_children_disappear_first(tree, space):
    tree.start(parallel("a"), pause("a"), pause("b"))
    old = name_of(tree.node("a"))
    space.patch(WORKFLOW_NODE, old, {"metadata": {"finalizers": ["a.b/recovering"]}})

    space.patch(WORKFLOW_NODE, name_of(tree.node("entry")), {"spec": {"children": ["b"]}})
    tree.rest()
    assert (tree.templates(), tree.ending()) == (["entry"], None)

    space.patch(WORKFLOW_NODE, old, {"metadata": {"finalizers": None}})
    eventually(lambda: tree.rest() or tree.templates() == ["b", "entry"])


def test_edit_of_the_workflow_reaches_only_nodes_that_are_yet_to_come_and_a_mistake_only_blocks_them(tree, space):
    tree.start(serial("a", "b"), pause("a"), pause("b"))
    space.patch(WORKFLOW, "wf", {"spec": {"templates": [serial("b"), template("b", "Suspend")]}})
    tree.expire("a")
    assert tree.templates() == ["a", "entry"] and "InvalidEntry" in space.reasons(tree.node("entry"))

    space.patch(WORKFLOW, "wf", {"spec": {"templates": [serial("b"), parallel(name="b")]}})
    tree.rest()

    assert (tree.templates(), tree.ending()) == (["a", "b", "entry"], "")


@pytest.mark.both_crds
def test_deleting_what_has_finished_reruns_nothing(tree, space, proxy):
    tree.start(serial("t", "p"), task("t", a=""), serial(name="a"), pause("p"))
    end_task(tree)
    creates = proxy.seen("^POST .*/(pods|workflownodes)")

    for kind, obj in ((POD, tree.made("Task")[0]), (WORKFLOW_NODE, tree.node("a")), (WORKFLOW_NODE, tree.node("t"))):
        space.delete(kind, name_of(obj), propagationPolicy="Background")
        tree.rest()
    tree.expire("p")
    space.delete(WORKFLOW_NODE, name_of(tree.node("entry")), propagationPolicy="Background")
    tree.rest()

    assert (tree.ending(), proxy.seen("^POST .*/(pods|workflownodes)")) == ("", creates)


@pytest.mark.parametrize("has_finished", [True, False])
def test_child_that_is_deleted_before_its_parent_looks_is_made_again_only_if_it_had_not_finished(
    tree, space, monkeypatch, has_finished
):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(hours=1))
    tree.start(serial("a", "b"), pause("a"), pause("b"))
    if has_finished:
        tree.expire("a", rest=False)
        tree.step(tree.node("a"))
    last = tree.node("a")
    space.delete(WORKFLOW_NODE, name_of(last), propagationPolicy="Background")
    tree.rest()
    assert tree.templates() == ["entry"]

    tree.passes.sees_deleted(WORKFLOW_NODE, last)
    tree.rest()

    assert tree.running() == ["b" if has_finished else "a", "entry"]


@pytest.mark.both_crds
def test_branches_are_evaluated_once_and_an_error_is_false_with_a_warning(tree, fleet, space):
    fleet.plain("n")
    expressions = {"a": "", "b": 'stdout contains "ok" and exitCode in 0..3', "c": "exitCode + 1", "d": "exitCode == 0"}
    tree.start(task("t", "echo all ok; exit 2", **expressions), *map(pause, "abcd"))

    eventually(lambda: tree.rest() or tree.running() == ["a", "b", "t"])

    node = tree.node("t")
    assert branches(node) == ["True", "True", "False", "False"]
    assert list(map(json.loads, node["status"]["conditionalBranchesStatus"]["context"])) == [
        {"exitCode": 2, "stdout": "all ok"}
    ]
    assert space.reasons(node)[:4] == [
        "TaskPodSpawned",
        "TaskPodPodCompleted",
        "InvalidExpression",
        "ConditionalBranchesSelected",
    ]
    tree.expire("a")
    tree.expire("b")
    assert (tree.ending(), len(tree.made("Task"))) == ("", 1)


def test_tasks_pod_has_its_container_volumes_and_labels_but_never_another_owners_label(tree):
    spec = task("t", a="true")
    spec["task"] |= {
        "volumes": [{"name": "v", "emptyDir": {}}],
        "labels": {"team": "x", "chaos-mesh.org/workflow": "other"},
    }
    tree.start(spec, pause("a"))

    (pod,) = tree.made("Task")
    assert labels_of(pod) == {
        "team": "x",
        "chaos-mesh.org/workflow": "wf",
        "chaos-mesh.org/controlled-by": name_of(tree.node("t")),
    }
    assert (pod["spec"]["restartPolicy"], pod["spec"]["volumes"][0]["name"]) == ("Never", "v")
    assert branches(tree.node("t")) == ["Unknown"]


def test_lost_pod_is_never_run_again_and_counts_as_minus_one(tree, space, proxy):
    tree.start(task("t", lost="exitCode == -1", fine="not (stdout contains 'bad')"), pause("lost"), pause("fine"))

    space.delete(POD, name_of(tree.made("Task")[0]), propagationPolicy="Background")
    tree.rest()

    assert (tree.running(), len(proxy.seen("^POST .*/pods"))) == (["lost", "t"], 1)


def test_task_that_times_out_loses_its_pod_and_starts_no_branch(tree):
    tree.start(task("t", deadline="1h", a=""), pause("a"))

    tree.expire("t")

    assert (tree.made("Task"), tree.templates(), tree.ending()) == ([], ["t"], "DeadlineExceed")


def test_long_log_is_cut_and_says_so(tree, fleet, space):
    fleet.plain("n")
    tree.start(task("t", f"echo {'x' * 200_000}", a=f"len(stdout) == {tasks.LOG_READ_BYTES}"), pause("a"))

    eventually(lambda: tree.rest() or tree.running() == ["a", "t"])

    assert len(json.dumps(tree.node("t")["status"])) < 6000 and "TaskLogCut" in space.reasons(tree.node("t"))


def test_log_that_cannot_be_read_is_tried_again_and_in_the_end_never_passes_for_empty(tree, space, proxy):
    tree.start(task("t", a="stdout != 'ok'", b="exitCode == 0"), pause("a"), pause("b"))
    proxy.on("/log", status=500)
    space.end_pod(name_of(tree.made("Task")[0]))

    assert [type(tree.step(tree.node("t"))) for _ in range(10)] == [Retry] * 10
    tree.rest()

    assert (
        tree.running() == ["b", "t"]
        and "cannot be read" in space.events(tree.node("t"), "InvalidExpression")[0]["message"]
    )


@pytest.mark.both_crds
def test_invalid_workflow_makes_no_node_and_runs_once_it_is_mended(tree, space):
    made = tree.start(task("t", t="exitCode =="))
    assert (tree.nodes(), condition(space.get(WORKFLOW, "wf"), "Scheduled")["status"]) == ([], "False")
    assert "conditionalBranches[0].expression: it ends too early" in space.events(made, "InvalidEntry")[0]["message"]

    space.patch(WORKFLOW, "wf", {"spec": {"templates": [task("t", t="exitCode == 1")]}})
    tree.rest()
    end_task(tree, 1)
    end_task(tree, 0)

    assert (tree.templates(), tree.ending()) == (["t", "t"], "")


def test_name_too_long_for_a_label_is_refused_and_not_retried(tree, space):
    made = tree.start(pause("p"), name="w" * 64)

    assert space.reasons(made) == ["InvalidEntry"] and not isinstance(tree.step(made), Retry)


def test_loop_without_end_is_aborted_at_the_cap_even_if_redis_forgets_the_count(tree, space, monkeypatch):
    monkeypatch.setattr(ancestors, "node_limit", lambda: 4)
    made = tree.start(task("t", t=""))
    for _ in range(4):
        tree.passes.redis.delete(f"orchestrator:v1:workflow:nodes:{uid_of(made)}")
        end_task(tree)

    assert (len(tree.nodes()), tree.running(), tree.ending()) == (4, [], "Aborted")
    assert "TooManyNodes" in space.reasons(made)


def test_node_whose_kind_has_no_crd_says_so_and_still_ends_at_its_deadline(tree, space):
    tree.start(chaos("c"))

    node = tree.node("c")
    assert condition(node, "ChaosInjected")["reason"] == "ChaosCRNotExists" and isinstance(tree.step(node), Retry)
    assert "this cluster has no CRD for PodChaos" in space.events(node, "ChaosCRCreateFailed")[0]["message"]
    tree.expire("c")
    assert tree.ending() == "DeadlineExceed"


def test_misspelt_child_in_an_edit_costs_no_running_one(tree, space):
    tree.start(parallel("a", "b"), pause("a"), pause("b"))
    before = list(map(uid_of, tree.nodes()))

    for children in (["a", "typo"], ["a", "b"]):
        space.patch(WORKFLOW_NODE, name_of(tree.node("entry")), {"spec": {"children": children}})
        tree.rest()

    assert list(map(uid_of, tree.nodes())) == before and "InvalidEntry" in space.reasons(tree.node("entry"))


def test_wide_node_asks_for_another_pass_until_it_has_all_its_children(tree, monkeypatch):
    monkeypatch.setattr("orchestrator.kube.client.limits.SERIAL_WRITES", 2)
    tree.step(tree.start(parallel(*"aaaaa"), pause("a"), rest=False))

    tree.passes.rest(f"node/{tree.space.key(name_of(tree.node('entry')))}")

    assert len(tree.nodes("a")) == 5


def test_next_child_waits_until_the_last_ones_end_is_stored(tree, proxy):
    tree.start(serial("a", "b"), pause("a"), pause("b"))
    tree.expire("a", rest=False)
    tree.step(tree.node("a"))
    proxy.on("^PATCH .*/status", status=500)

    assert isinstance(tree.step(tree.node("entry")), Retry) and tree.templates() == ["a", "entry"]


def test_pod_whose_launch_went_unrecorded_and_that_is_gone_is_not_run_again(tree, space, proxy, monkeypatch):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(hours=1))
    tree.step(tree.start(task("t"), rest=False))
    proxy.on("^PATCH .*/status", status=500, times=1)
    tree.step(tree.node("t"))
    (last,) = tree.made("Task")
    space.delete(POD, name_of(last), propagationPolicy="Background")

    tree.rest()
    tree.passes.sees_deleted(POD, last)
    tree.rest()

    assert (tree.ending(), len(proxy.seen("^POST .*/pods"))) == ("", 1)


def test_entry_node_that_is_made_again_after_the_end_runs_nothing_and_is_removed(tree, space, proxy):
    tree.start(task("t"))
    end_task(tree)
    entry = tree.node("t")
    space.delete(WORKFLOW_NODE, name_of(entry), propagationPolicy="Background")
    metadata = {field: entry["metadata"][field] for field in ("name", "labels", "ownerReferences")}

    tree.step(space.create(WORKFLOW_NODE, WORKFLOW_NODE.new(metadata, spec=entry["spec"])))
    tree.rest()

    assert (tree.nodes(), len(proxy.seen("^POST .*/pods"))) == ([], 1)


def test_child_that_ran_before_the_cache_had_its_parents_ending_is_woken_again(tree, space):
    tree.start(serial("p"), pause("p"))
    passes, (watch,) = tree.passes, (each for each in CONTROLLER.watches if each.kind is WORKFLOW_NODE)
    space.patch(WORKFLOW, "wf", {"metadata": {"annotations": {ABORT: "true"}}})
    passes.freeze_cache()
    passes.forget_due()
    tree.step(tree.node("entry"))
    tree.step(tree.node("p"))
    assert tree.running() == ["p"]

    CacheWriter(passes.epoch, watch, lambda _: None).apply([Change(tree.node("entry"))], str(2**40))
    while due := passes.due():
        passes.step(due[0])

    assert tree.running() == []
