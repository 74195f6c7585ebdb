"""What a reconciler of a `Resource` gets without asking."""

from datetime import datetime, timedelta
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field

from orchestrator.api.errors import Unreadable
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.install import crds
from orchestrator.kube.objects.kinds import CONFIG_MAP, CRD
from orchestrator.kube.objects.meta import condition
from orchestrator.sdk import Cached, Done, Metric, Model, Next, Permission, Poll, Resource, Retry, Wait, Watch
from orchestrator.sdk.page import plain_sketch
from tests.sdk.samples import WIDGET, Status, add, controller_of, edit, note_size, status


def test_status_is_saved_once_and_wakes_no_second_pass(harness_for):
    harness = harness_for(controller_of(note_size))

    add(harness, size=3)

    assert status(harness) == {"seenSize": 3, "notes": [], "observedGeneration": 1}
    assert (len(harness.ran), harness.link.writes) == (1, {"PATCH widgets/status": 1})


def test_anybody_elses_change_wakes_a_pass_which_writes_only_what_differs(harness_for):
    harness = harness_for(controller_of(note_size))
    add(harness)

    harness.patch(WIDGET, "w", {"metadata": {"labels": {"a": "b"}}})
    harness.settle()
    assert (len(harness.ran), harness.link.writes.total()) == (2, 1)

    edit(harness, size=2)
    assert (status(harness)["seenSize"], status(harness)["observedGeneration"]) == (2, 2)


def test_edit_during_a_pass_loses_neither_the_status_nor_the_edit(harness_for):
    def reconcile(widget, _):
        if widget.spec.size == 1:
            harness.patch(WIDGET, "w", {"spec": {"size": 2}})
        widget.status.notes.append(f"size {widget.spec.size}")
        return Done()

    harness = harness_for(controller_of(reconcile))

    add(harness)

    assert (status(harness)["notes"], status(harness)["observedGeneration"]) == (["size 1", "size 2"], 2)


def test_next_pass_sees_the_status_that_the_last_one_saved(harness_for):
    def reconcile(widget, _):
        widget.status.notes.append("pass")
        return Next() if len(widget.status.notes) < 3 else Done()

    harness = harness_for(controller_of(reconcile))

    add(harness)

    assert (len(status(harness)["notes"]), len(harness.ran)) == (3, 3)


def test_wait_ends_at_its_time_and_poll_after_the_backoff(harness_for):
    def reconcile(widget, context):
        ripe = widget.created_at + timedelta(hours=2)
        return Poll() if context.now() >= ripe else Wait(until=ripe)

    harness = harness_for(controller_of(reconcile))
    add(harness)

    harness.advance(hours=1)
    assert harness.due() == []
    harness.advance(hours=1)
    assert harness.due() == [WIDGET.key("w", harness.namespace)]
    assert harness.reconcile(WIDGET, "w") == Poll()
    harness.advance(seconds=10)
    assert harness.due()


def test_condition_keeps_its_time_until_it_flips(harness_for):
    def reconcile(widget, _):
        widget.set_condition("Ready", widget.spec.size > 2, "Sized", f"it is {widget.spec.size}")
        return Done()

    harness = harness_for(controller_of(reconcile))
    add(harness)
    seen = [condition(harness.get(WIDGET, "w"), "Ready")]

    for size in (2, 3):
        harness.advance(hours=1)
        edit(harness, size=size)
        seen.append(condition(harness.get(WIDGET, "w"), "Ready"))

    assert [(each["status"], each["observedGeneration"]) for each in seen] == [("False", 1), ("False", 2), ("True", 3)]
    assert seen[0]["lastTransitionTime"] == seen[1]["lastTransitionTime"] < seen[2]["lastTransitionTime"]
    sketch = plain_sketch(harness.get(WIDGET, "w"), [])
    assert (sketch.state, sketch.tone, sketch.detail) == ("Sized", "good", "it is 3; notes: []")


def test_pass_that_raises_saves_nothing_and_its_event_keeps_the_errors_text_to_itself(harness_for):
    def reconcile(widget, _):
        widget.status.seen_size = 1
        raise ConnectionError("postgres://admin:hunter2@db")

    harness = harness_for(controller_of(reconcile))

    with pytest.raises(ConnectionError):
        add(harness)

    assert "seenSize" not in status(harness)
    assert [(each["type"], each["message"]) for each in harness.events()] == [
        ("Warning", "ConnectionError; the worker's log says more")
    ]


def test_object_whose_passes_keep_raising_says_so_once_until_one_succeeds(harness_for):
    harness = harness_for(controller_of(lambda widget, _: 1 / widget.spec.size and Done()))
    harness.create(WIDGET, {"metadata": {"name": "w"}, "spec": {"size": 0}})
    harness.reconcile(WIDGET, "w")
    assert status(harness) is None

    with pytest.raises(ZeroDivisionError):
        harness.settle()
    sketch = plain_sketch(harness.get(WIDGET, "w"), [])
    assert (sketch.state, sketch.tone, harness.link.writes["PATCH widgets/status"]) == ("ReconcileFailed", "bad", 1)

    edit(harness, size=1)
    assert "conditions" not in status(harness)


def test_retry_that_is_returned_saves_the_status(harness_for):
    def reconcile(widget, _):
        widget.status.notes = ["the database is down"]
        return Retry(ConnectionError())

    harness = harness_for(controller_of(reconcile))
    harness.create(WIDGET, {"metadata": {"name": "w"}})

    assert isinstance(harness.reconcile(WIDGET, "w"), Retry)
    assert status(harness)["notes"] == ["the database is down"]


@pytest.mark.parametrize(
    ("outcome", "advice"),
    [
        (None, "must return Done"),
        (Wait(30), "must be a datetime"),
        (Poll(datetime.fromisoformat("2030-01-01")), "time zone"),
    ],
)
def test_reconciler_that_returns_something_else_is_told_what_to_return(harness_for, outcome, advice):
    harness = harness_for(controller_of(lambda *_: outcome))

    with pytest.raises(TypeError, match=advice):
        add(harness)


def test_status_that_no_pass_could_read_is_not_saved(harness_for):
    def reconcile(widget, _):
        widget.status.seen_size = "many"
        return Done()

    harness = harness_for(controller_of(reconcile))

    with pytest.raises(TypeError, match="seenSize"):
        add(harness)
    assert "seenSize" not in status(harness)


def test_status_of_a_newer_version_is_kept_where_it_is_unknown_and_left_alone_where_it_is_unreadable(harness_for):
    harness = harness_for(controller_of(note_size))
    add(harness)

    harness.patch(WIDGET, "w", {"status": {"colour": "red"}}, "status")
    edit(harness, size=2)
    assert (status(harness)["colour"], status(harness)["seenSize"]) == ("red", 2)

    harness.patch(WIDGET, "w", {"status": {"seenSize": {"low": 1}}}, "status")
    with pytest.raises(Unreadable, match="seenSize"):
        edit(harness, size=3)
    assert status(harness)["seenSize"] == {"low": 1}


class Node(BaseModel):
    children: list["Node"] = []


class Varied(Model):
    name: str
    count: int = Field(1, gt=0, le=10)
    port: int | str = 80
    anything: Any = None
    mode: Literal["a", "b"] = "a"
    pair: tuple[int, str] = (1, "a")
    tree: Node | None = None
    period: timedelta = timedelta(days=1)


VARIED = Resource("test.example.com/v1", "Medley", spec=Varied, status=Status)


def test_crd_takes_what_the_model_takes_and_refuses_what_it_can(harness_for):
    seen = []
    harness = harness_for(controller_of(lambda obj, _: seen.append(obj.spec) or Done(), VARIED))
    spec = {"name": "n", "port": "http", "anything": [{}], "pair": [2, "b"], "period": "PT90S"}

    add(harness, VARIED, **spec, tree={"children": [{"children": [{}]}]})

    assert (seen[0].port, seen[0].pair, seen[0].period.seconds) == ("http", (2, "b"), 90)
    assert seen[0].tree.children[0].children == [Node()]
    for faulty, named in (({}, "name"), ({"name": "n", "count": 11}, "count"), ({"name": "n", "mode": "c"}, "mode")):
        with pytest.raises(KubeError, match=f"spec.{named}"):
            harness.create(VARIED, {"metadata": {"name": "faulty"}, "spec": faulty})


def test_spec_that_only_the_model_refuses_stalls_its_object_until_it_is_mended(harness_for):
    harness = harness_for(controller_of(lambda *_: Done(), VARIED))

    add(harness, VARIED, name="n", count=0)
    stalled = harness.get(VARIED, "w")
    assert condition(stalled, "Stalled")["message"] == "count: Input should be greater than 0"
    assert (plain_sketch(stalled, []).tone, [each["reason"] for each in harness.events()]) == ("bad", ["InvalidSpec"])

    harness.patch(VARIED, "w", {"spec": {"count": 1}})
    harness.settle()
    assert "conditions" not in status(harness, VARIED)


def test_crd_follows_its_model_whoever_has_touched_it_and_never_loses_a_field(plane):
    class Before(Model):
        name: str

    class Laxer(Model):
        name: str = ""

    class Wider(Laxer):
        size: int = 0

    first, laxer, wider = (
        Resource("test.example.com/v1", "Drift", spec=each, status=Status).definition()
        for each in (Before, Laxer, Wider)
    )
    crds.install(plane.api, [first | {"metadata": first["metadata"] | {"labels": {"team": "a"}}}])

    assert [len(crds.upgrade(plane.api, [each])) for each in (first, laxer, wider, laxer, first)] == [0, 1, 1, 0, 1]
    (version,) = plane.api.get(CRD, "drifts.test.example.com")["spec"]["versions"]
    assert list(version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]) == ["name", "size"]
    plane.api.request("DELETE", CRD.path("drifts.test.example.com"))


def test_finalizer_holds_a_deleted_object_until_it_is_done(harness_for):
    controller = controller_of(note_size)

    @controller.finalizer(WIDGET)
    def finalize(widget, _):
        widget.status.notes = ["tidying"]
        return Done() if widget.metadata.get("labels") else Wait()

    harness = harness_for(controller)
    add(harness)
    assert harness.get(WIDGET, "w")["metadata"]["finalizers"] == ["test.example.com/sample"]

    harness.delete(WIDGET, "w")
    harness.settle()
    assert status(harness)["notes"] == ["tidying"]

    harness.patch(WIDGET, "w", {"metadata": {"labels": {"tidy": "yes"}}})
    harness.settle()
    assert harness.get(WIDGET, "w") is None


def test_finalizer_of_an_earlier_version_is_removed_and_anybody_elses_stays(harness_for):
    harness = harness_for(controller_of(note_size))
    harness.create(WIDGET, {"metadata": {"name": "w", "finalizers": ["test.example.com/sample", "example.com/other"]}})

    harness.delete(WIDGET, "w")
    harness.settle()

    assert harness.get(WIDGET, "w")["metadata"]["finalizers"] == ["example.com/other"]
    assert status(harness) is None


def test_another_kind_can_be_read_only_once_it_is_allowed_and_can_wake_an_object(harness_for):
    def reconcile(widget, context):
        found = context.cluster.live(CONFIG_MAP, "settings", widget.namespace)
        widget.status.notes = list(found["data"]) if found else []
        return Done()

    with pytest.raises(KubeError, match="cannot get resource"):
        add(harness_for(controller_of(reconcile)))

    def keys(changed, _):
        return [WIDGET.key(each["data"]["a"], each["metadata"]["namespace"]) for each in changed]

    controller = controller_of(reconcile)
    controller.allow(Permission(CONFIG_MAP, "get"))
    controller.watch(Watch(Cached(CONFIG_MAP), keys, selector="for=widgets"))
    harness = harness_for(controller)
    harness.create(WIDGET, {"metadata": {"name": "v"}})
    harness.reconcile(WIDGET, "v")

    # `keys` raises on the first.
    for name, data in (("odd", {}), ("settings", {"a": "v"})):
        harness.create(CONFIG_MAP, {"metadata": {"name": name, "labels": {"for": "widgets"}}, "data": data})

    assert harness.until(lambda: status(harness, name="v")["notes"]) == ["a"]


def test_reconcilers_own_condition_may_have_the_reason_invalid_spec(harness_for):
    def reconcile(widget, _):
        if widget.generation == 1:
            widget.set_condition("Ready", False, "InvalidSpec")
        return Done()

    harness = harness_for(controller_of(reconcile))
    add(harness)

    edit(harness, size=2)

    assert condition(harness.get(WIDGET, "w"), "Ready")["reason"] == "InvalidSpec"


def test_pass_can_count_and_send_an_event(harness_for):
    sized = Metric("widgets_sized", "counter", "Widgets, by size.")

    def reconcile(widget, context):
        context.count(sized.count(size=widget.spec.size))
        context.event("Sized", "it has a size")
        return Done()

    harness = harness_for(controller_of(reconcile))

    add(harness, size=7)

    assert harness.metric("widgets_sized", size="7") == 1
    assert [(each["reason"], each["involvedObject"]["name"]) for each in harness.events()] == [("Sized", "w")]
