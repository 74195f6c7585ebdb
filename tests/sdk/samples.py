"""A kind to write small controllers for."""

from typing import Any

from orchestrator.sdk import Controller, Done, Model, Resource


class Spec(Model):
    size: int = 1
    data: dict[str, Any] = {}


class Status(Model):
    seen_size: int | None = None
    notes: list[str] = []


WIDGET = Resource("test.example.com/v1", "Widget", spec=Spec, status=Status)
DEPOT = Resource("test.example.com/v1", "Depot", spec=Spec, status=Status, namespaced=False)


def controller_of(reconcile, resource=WIDGET, owns=()):
    controller = Controller("sample")
    controller.reconciler(resource, owns=owns)(reconcile)
    return controller


def note_size(widget, _):
    widget.status.seen_size = widget.spec.size
    return Done()


def add(harness, resource=WIDGET, **spec):
    harness.create(resource, {"metadata": {"name": "w"}, "spec": spec})
    harness.settle()


def status(harness, resource=WIDGET, name="w"):
    return harness.get(resource, name).get("status")


def edit(harness, **spec):
    harness.patch(WIDGET, "w", {"spec": spec})
    harness.settle()
