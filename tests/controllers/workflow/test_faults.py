"""Nodes that make Chaos Mesh's objects, on its own CRDs."""

from datetime import timedelta

import pytest

from orchestrator.api.workflow import CHAOS_KINDS
from orchestrator.controllers.workflow.kinds import ABORT, MADE, SLOTS, WORKFLOW, WORKFLOW_NODE
from orchestrator.engine.outcomes import Retry
from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of, uid_of
from orchestrator.sdk.testing.waiting import eventually
from tests.support.manifests.workflows import (
    chaos,
    chaos_field,
    parallel,
    pause,
    serial,
    status_check,
    task,
    template,
    workflow,
)
from tests.support.space import Space
from tests.support.upstream import upstream_documents

pytestmark = pytest.mark.parametrize("plane", ["upstream_crds"], indirect=True)
POD_CHAOS = MADE["PodChaos"]
ACCOMPLISHED = {"type": "Accomplished", "status": "True", "reason": ""}
INJECT = "^POST .*/podchaos"


def example(name):
    """No simulated pod or test ever dials an address, but none of a stranger's should be stored either."""
    (document,) = upstream_documents(f"chaos-mesh/examples/{name}.yaml")
    for each in document["spec"]["templates"]:
        if "statusCheck" in each:
            each["statusCheck"]["http"]["url"] = "http://127.0.0.1:1"
        if each["name"] == "on-failed":
            each["task"]["container"]["command"][-1] = "http://127.0.0.1:1"
        if each.get("deadline"):
            each["deadline"] = "1h"
    return document["spec"]["templates"]


def test_serial_example_runs_its_children_one_at_a_time(tree, space):
    templates = example("serial")
    tree.start(*templates)
    by_name = {each["name"]: each for each in space.get(WORKFLOW, "wf")["spec"]["templates"]}

    for name in templates[0]["children"]:
        node, kind = tree.node(name), by_name[name]["templateType"]
        assert tree.running() == sorted([name, "the-entry"])
        if kind != "Suspend":
            (made,) = tree.made(kind)
            assert made["spec"] == by_name[name]["schedule" if kind == "Schedule" else CHAOS_KINDS[kind].field]
            assert labels_of(made) == {"chaos-mesh.org/workflow": "wf", "chaos-mesh.org/controlled-by": name_of(node)}
            assert made["metadata"]["ownerReferences"][0]["uid"] == uid_of(node)
            assert node["status"]["chaosResource"] == {
                "apiGroup": "chaos-mesh.org",
                "kind": kind,
                "name": name_of(made),
            }
        tree.expire(name)
        assert tree.holding(name) == {"DeadlineExceed": "NodeDeadlineExceed"}
        if kind != "Suspend":
            assert (tree.made(kind), space.reasons(node)) == (
                [],
                ["ChaosCRCreated", "NodeDeadlineExceed", "ChaosCRDeleted"],
            )

    assert tree.ending() == "" and {"endTime", "startTime", "entryNode"} < space.get(WORKFLOW, "wf")["status"].keys()


@pytest.mark.parametrize(
    ("script", "second", "started"),
    [
        (None, None, ["workflow-network-chaos"]),
        ("echo branch-b; exit 1", None, ["on-failed"]),
        ("echo branch-a", "true", ["workflow-network-chaos", "workflow-stress-chaos"]),
        ("echo neither", None, []),
    ],
)
def test_task_example_starts_exactly_its_true_branches(tree, fleet, script, second, started):
    fleet.plain("n")
    entry, *others = example("custom-task")
    if script:
        entry["task"]["container"]["command"] = ["sh", "-c", script]
    if second:
        entry["conditionalBranches"][1]["expression"] = second
    tree.start(entry, *others)

    eventually(lambda: tree.rest() or "context" in tree.node("the-entry")["status"]["conditionalBranchesStatus"])

    assert (tree.templates(), tree.ending()) == (sorted(["the-entry", *started]), None if started else "")


def test_every_kind_makes_its_object_directly_and_inside_a_schedule(tree, space):
    direct = [chaos(kind.lower(), kind) for kind in CHAOS_KINDS]
    scheduled = [
        template(
            f"s-{kind.lower()}", "Schedule", "1h", schedule={"schedule": "@every 2s", "type": kind, **chaos_field(kind)}
        )
        for kind in CHAOS_KINDS
    ]

    tree.start(parallel(*(each["name"] for each in (*direct, *scheduled))), *direct, *scheduled)

    schedules = {each["spec"]["type"]: each["spec"] for each in tree.made("Schedule")}
    for kind in CHAOS_KINDS:
        ((field, wanted),) = chaos_field(kind).items()
        (made,) = tree.made(kind)
        assert wanted.items() <= made["spec"].items() and wanted.items() <= schedules[kind][field].items()


def test_parents_deadline_ends_its_whole_subtree_and_no_later_sibling_starts(tree):
    tree.start(serial("inner", "later", deadline="1h"), parallel("c", name="inner"), chaos("c"), chaos("later"))

    tree.expire("entry")

    assert tree.holding("c") == {"DeadlineExceed": "ParentNodeDeadlineExceed"}
    assert tree.holding("inner") == {"DeadlineExceed": "ParentNodeDeadlineExceed", "Accomplished": ""}
    assert (tree.templates(), tree.made(), tree.ending()) == (["c", "entry", "inner"], [], "DeadlineExceed")


def test_abort_ends_everything_that_lives_and_taking_it_back_restarts_nothing(tree, space, proxy):
    tree.start(serial("both", "later"), parallel("c", "t", name="both"), chaos("c"), task("t"), pause("later"))

    space.patch(WORKFLOW, "wf", {"metadata": {"annotations": {ABORT: "true"}}})
    tree.rest()
    assert (tree.running(), tree.made(), tree.made("Task"), tree.ending()) == ([], [], [], "Aborted")
    assert (tree.holding("entry"), tree.holding("c")) == (
        {"Aborted": "WorkflowAborted"},
        {"Aborted": "ParentNodeAborted"},
    )

    writes = proxy.writes()
    space.patch(WORKFLOW, "wf", {"metadata": {"annotations": None}})
    tree.rest()
    assert proxy.writes() == writes


@pytest.mark.parametrize("what", ["deadline", "abort", "gone", "namesake", "ended", "replaced"])
def test_no_fault_is_injected_under_an_ending_that_has_yet_to_be_passed_down(tree, space, proxy, what):
    made = tree.start(serial("inner", deadline="1h"), serial("c", name="inner"), chaos("c"), rest=False)
    tree.step(made)
    tree.step(tree.node("entry"))
    tree.step(tree.node("inner"))
    node = tree.node("c")
    if what == "deadline":
        tree.expire("entry", rest=False)
    elif what == "abort":
        space.patch(WORKFLOW, "wf", {"metadata": {"annotations": {ABORT: "true"}}})
    elif what == "ended":
        space.patch(WORKFLOW_NODE, name_of(tree.node("entry")), {"status": {"conditions": [ACCOMPLISHED]}}, "status")
    elif what == "replaced":
        space.patch(WORKFLOW_NODE, name_of(tree.node("inner")), {"metadata": {"annotations": {SLOTS: '{"slots": []}'}}})
    else:
        space.delete(WORKFLOW, "wf")
        if what == "namesake":
            tree.start(pause("p"), rest=False)

    tree.step(node)

    assert not proxy.seen(INJECT)


def test_stale_cache_and_lost_answers_give_one_of_everything(tree, proxy):
    for plural in ("workflownodes", "podchaos", "pods"):
        proxy.on(f"^POST .*/{plural}", lose_answer=True, times=1)
    made = tree.start(parallel("c", "t"), chaos("c"), task("t"), rest=False)
    tree.passes.freeze_cache()
    tree.step(made)
    tree.step(made)
    for _ in range(3):
        tree.passes.freeze_cache()
        tree.rest()

    assert (tree.templates(), len(tree.made()), len(tree.made("Task"))) == (["c", "entry", "t"], 1, 1)
    assert len(proxy.seen(INJECT)) == len(proxy.seen("^POST .*/pods$")) == 1


def test_cache_that_still_shows_a_node_alive_does_not_inject_its_fault_again(tree, space, proxy):
    tree.start(serial("c", "p"), chaos("c"), pause("p"))
    space.delete(POD_CHAOS, name_of(tree.made()[0]))
    tree.passes.freeze_cache()
    tree.expire("c", rest=False)

    tree.step(tree.node("c"))

    assert len(proxy.seen(INJECT)) == 1


def test_fault_is_deleted_at_its_deadline_even_if_the_cache_lacks_it_or_the_status_cannot_be_written(
    tree, space, proxy
):
    tree.start(chaos("c"))
    space.patch(POD_CHAOS, name_of(tree.made()[0]), {"metadata": {"labels": None}})
    tree.expire("c", rest=False)
    tree.passes.freeze_cache()
    proxy.on("^PATCH .*/workflownodes", status=500)

    assert isinstance(tree.step(tree.node("c")), Retry)
    tree.step(tree.node("c"))

    assert (tree.made(), len(proxy.seen(INJECT))) == ([], 1)


def test_what_a_stalled_worker_creates_late_is_removed_on_sight_and_injects_nothing(tree, space, proxy):
    def again(kind, obj):
        metadata = {field: obj["metadata"][field] for field in ("name", "labels", "ownerReferences")}
        return space.create(kind, kind.new(metadata, spec=obj["spec"]))

    tree.start(serial("c", "p"), chaos("c"), pause("p"))
    node, fault = tree.node("c"), tree.made()[0]
    tree.expire("c")

    again(POD_CHAOS, fault)
    tree.rest()
    assert tree.made() == []

    space.delete(WORKFLOW_NODE, name_of(node), propagationPolicy="Background")
    tree.step(again(WORKFLOW_NODE, node))
    tree.rest()
    assert (tree.templates(), len(proxy.seen(INJECT))) == (["entry", "p"], 1)


def test_fault_of_a_live_node_is_made_again_once_it_is_gone_and_its_finalizer_is_never_touched(tree, space):
    tree.start(chaos("c"))
    (first,) = tree.made()
    space.patch(POD_CHAOS, name_of(first), {"metadata": {"finalizers": ["chaos-mesh/records"]}})
    space.delete(POD_CHAOS, name_of(first))
    tree.rest()
    assert list(map(uid_of, space.items(POD_CHAOS))) == [uid_of(first)]

    space.patch(POD_CHAOS, name_of(first), {"metadata": {"finalizers": None}})
    tree.rest()

    assert [uid_of(each) != uid_of(first) for each in tree.made()] == [True]


@pytest.mark.parametrize(("action", "running"), [("pod-kill", "p"), ("container-kill", "p"), ("pod-failure", "c")])
def test_one_shot_fault_without_a_deadline_ends_once_it_is_injected(tree, action, running):
    tree.start(serial("c", "p"), chaos("c", deadline=None, action=action), pause("p"))
    assert tree.running() == ["c", "entry"]

    tree.report("PodChaos", AllInjected=True)
    tree.rest()

    assert (tree.running(), len(tree.made())) == (sorted(["entry", running]), int(running == "c"))


def test_one_shot_fault_that_was_injected_and_vanished_unseen_is_not_injected_again(tree, space, proxy, monkeypatch):
    monkeypatch.setattr("orchestrator.runtime.tombstones.PATIENCE", timedelta(hours=1))
    tree.start(chaos("c", deadline=None, action="pod-kill"))
    tree.report("PodChaos", AllInjected=True)
    (last,) = tree.made()
    space.delete(POD_CHAOS, name_of(last))
    tree.rest()
    tree.passes.sees_deleted(POD_CHAOS, last)

    tree.rest()

    assert (tree.ending(), len(proxy.seen(INJECT))) == ("", 1)


def test_status_check_example_runs_on_past_a_failed_check(tree):
    tree.start(*example("status-check"))

    tree.report("StatusCheck", Completed=True, FailureThresholdExceed=True, SuccessThresholdExceed=False)
    tree.rest()

    assert tree.holding("workflow-status-check") == {"Accomplished": "StatusCheckCompleted"}
    assert (tree.running(), tree.made("StatusCheck")) == (["the-entry", "workflow-network-chaos"], [])


@pytest.mark.parametrize(
    ("mode", "failures", "successes", "aborts"),
    [
        ("Synchronous", False, False, True),
        ("Synchronous", False, True, False),
        ("Continuous", False, False, False),
        ("Continuous", True, False, True),
    ],
)
def test_failed_check_aborts_the_workflow_before_the_next_fault(tree, space, proxy, mode, failures, successes, aborts):
    tree.start(serial("check", "c"), status_check("check", mode), chaos("c"))

    tree.report("StatusCheck", Completed=True, FailureThresholdExceed=failures, SuccessThresholdExceed=successes)
    tree.rest()

    assert (tree.ending(), len(proxy.seen(INJECT))) == (("Aborted", 0) if aborts else (None, 1))
    assert (ABORT in annotations_of(space.get(WORKFLOW, "wf"))) == aborts
    assert tree.holding("check").get("Aborted") == ("StatusCheckNotExceedSuccessThreshold" if aborts else None)


def test_deadline_that_comes_before_a_checks_result_aborts_nothing(tree):
    tree.start(serial("check", "p"), status_check("check"), pause("p"))
    tree.report("StatusCheck", Completed=False, SuccessThresholdExceed=False)

    tree.expire("check")

    assert (tree.running(), tree.made("StatusCheck")) == (["entry", "p"], [])


def test_check_that_failed_in_time_aborts_however_late_it_is_seen(tree, proxy):
    tree.start(serial("check", "c"), status_check("check"), chaos("c"))
    tree.report("StatusCheck", at="2020-01-01T00:00:00Z", Completed=True, SuccessThresholdExceed=False)

    tree.expire("check")

    assert (tree.ending(), proxy.seen(INJECT)) == ("Aborted", [])


def test_node_with_a_newer_list_of_children_is_left_alone(tree, space, proxy):
    tree.start(serial("a", "b"), pause("a"), pause("b"))
    newer = {"metadata": {"annotations": {SLOTS: '{"version": 2, "slots": []}'}}}
    entry = space.patch(WORKFLOW_NODE, name_of(tree.node("entry")), newer)

    tree.step(entry)

    assert (tree.node("entry"), tree.templates()) == (entry, ["a", "entry"])


def test_fault_ends_at_an_outer_deadline_by_itself_whatever_state_the_nodes_between_are_in(tree, space):
    tree.start(serial("inner", deadline="1h"), parallel("c", name="inner"), chaos("c", deadline=None))
    assert tree.step(tree.node("c")).until.isoformat()[:19] == tree.node("entry")["spec"]["deadline"][:19]
    space.patch(WORKFLOW_NODE, name_of(tree.node("inner")), {"metadata": {"annotations": {SLOTS: "garbled"}}})
    tree.expire("entry", rest=False)

    tree.step(tree.node("c"))
    assert tree.made() == []

    tree.rest()
    assert tree.holding("c") == {"DeadlineExceed": "ParentNodeDeadlineExceed"}


def test_node_that_is_being_deleted_takes_its_fault_away_without_waiting_for_the_collector(tree, space):
    tree.start(chaos("c"))
    node = tree.node("c")
    space.patch(WORKFLOW_NODE, name_of(node), {"metadata": {"finalizers": ["a.b/c"]}})
    space.delete(WORKFLOW_NODE, name_of(node), propagationPolicy="Background")

    tree.step(node)

    assert tree.made() == []
    space.patch(WORKFLOW_NODE, name_of(node), {"metadata": {"finalizers": None}})


def test_failed_create_is_a_warning_and_is_tried_again(tree, space, proxy):
    proxy.on(INJECT, status=403, times=1)

    tree.start(chaos("c"))

    assert space.reasons(tree.node("c")) == ["ChaosCRCreateFailed", "ChaosCRCreated"] and len(tree.made()) == 1


def test_equal_names_in_two_namespaces_never_touch_each_other(tree, fleet, proxy, redis_server):
    other = type(tree)(Space(fleet), proxy, redis_server)
    for each in (tree, other):
        each.start(chaos("c"))

    tree.expire("c")
    other.rest()

    assert (len(tree.made()), len(other.made()), other.ending()) == (0, 1, None)
    other.space.wipe()


def test_workflow_that_chaos_mesh_began_is_carried_on_with_no_step_repeated_and_then_idles(tree, space, proxy):
    def theirs(kind, owner_kind, owner, stem, spec, status=None):
        labels = {"chaos-mesh.org/workflow": "wf", "chaos-mesh.org/controlled-by": name_of(owner)}
        metadata = {**owner_kind.child_metadata(owner, ""), "generateName": f"{stem}-", "labels": labels}
        obj = space.create(kind, kind.new(metadata, spec=spec))
        return space.patch(kind, name_of(obj), {"status": status}, "status") if status else obj

    def node(owner_kind, owner, given, status=None):
        spec = {**given, "templateName": given["name"], "type": given["templateType"], "workflowName": "wf"}
        spec |= {"startTime": "2020-01-01T00:00:00Z", "deadline": "2100-01-01T00:00:00Z"}
        return theirs(WORKFLOW_NODE, owner_kind, owner, given["name"], spec, status)

    templates = [serial("c", "c", "p"), chaos("c"), pause("p")]
    made = space.create(WORKFLOW, workflow(*templates))
    entry = node(WORKFLOW, made, templates[0])
    space.patch(WORKFLOW, "wf", {"status": {"entryNode": name_of(entry)}}, "status")
    node(WORKFLOW, made, templates[0])
    over = {"conditions": [{"type": "DeadlineExceed", "status": "True", "reason": "NodeDeadlineExceed"}]}
    node(WORKFLOW_NODE, entry, templates[1], over)
    live = node(WORKFLOW_NODE, entry, templates[1])
    for _ in range(2):
        theirs(POD_CHAOS, WORKFLOW_NODE, live, name_of(live), templates[1]["podChaos"])

    tree.rest()
    assert (tree.templates(), len(tree.made()), tree.running()) == (["c", "c", "entry"], 1, ["c", "entry"])
    tree.passes.freeze_cache()
    before = list(proxy.requests)
    tree.rest()
    assert proxy.requests == before

    tree.passes.thaw_cache()
    tree.expire(live)
    assert (tree.running(), proxy.seen(INJECT)) == (["entry", "p"], [])
