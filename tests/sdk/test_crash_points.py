"""The kit's checker passes a sound controller, and names the write at which a faulty one goes wrong."""

import uuid

import pytest

from orchestrator.kube.objects.kinds import CONFIG_MAP
from orchestrator.sdk import Done, Next
from orchestrator.sdk.testing import Way
from tests.sdk.samples import WIDGET, add, controller_of, status


def scenario(harness):
    add(harness)
    return status(harness)["seenSize"]


def test_sound_controller_survives_every_way_at_every_write(check_crash_points):
    def reconcile(widget, context):
        if widget.status.seen_size:
            for child in context.children(CONFIG_MAP):
                context.delete_child(CONFIG_MAP, child)
            return Done()
        context.ensure_child(CONFIG_MAP, "once", {})
        widget.status.seen_size = 1
        return Next()

    controller = controller_of(reconcile, owns=[CONFIG_MAP])
    controller.finalizer(WIDGET)(lambda *_: Done())

    coverage = check_crash_points(controller, scenario)

    writes = {"PATCH widgets", "PATCH configmaps", "PATCH widgets/status", "DELETE configmaps"}
    assert {each[:2] for each in coverage.struck} == {(way, write) for way in Way for write in writes}
    assert coverage.missed == []


def test_child_with_a_random_name_is_found_to_be_made_twice(check_crash_points, monkeypatch):
    def reconcile(widget, context):
        if not widget.status.seen_size:
            context.ensure_child(CONFIG_MAP, uuid.uuid4().hex, {})
            widget.status.seen_size = 1
        return Done()

    monkeypatch.setattr("orchestrator.sdk.testing.crash_points._TIDYING_SECONDS", 0)

    with pytest.raises(AssertionError, match="when the worker dies after PATCH configmaps number 1: it left"):
        check_crash_points(controller_of(reconcile, owns=[CONFIG_MAP]), scenario, ways=[Way.DIES_AFTER])


def test_child_that_is_deleted_before_its_result_is_saved_is_found_to_run_twice(check_crash_points):
    def reconcile(widget, context):
        if not widget.status.seen_size:
            context.delete_child(CONFIG_MAP, context.ensure_child(CONFIG_MAP, "once", {}))
            widget.status.seen_size = 1
        return Done()

    with pytest.raises(
        AssertionError, match=r"dies before PATCH widgets/status number 1: it created \{'configmaps': 2"
    ):
        check_crash_points(controller_of(reconcile, owns=[CONFIG_MAP]), scenario, ways=[Way.DIES_BEFORE])


def test_result_that_depends_on_how_often_a_pass_ran_is_found(check_crash_points):
    def reconcile(widget, _):
        widget.status.seen_size = (widget.status.seen_size or 0) + 1
        return Done()

    with pytest.raises(AssertionError, match=r"Redis is lost after .*: the scenario returned 2, and not 1"):
        check_crash_points(controller_of(reconcile), scenario, ways=[Way.REDIS_LOST])
