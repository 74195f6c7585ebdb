"""On our SDK, as its tutorial would have it. The gadgets are a second controller, for the widgets to hold up."""

from orchestrator.sdk import Controller, Done, Model, Resource


class Spec(Model):
    size: int


class Status(Model):
    seen: bool = False


WIDGETS = Resource("bench.orchestrator.dev/v1", "Widget", spec=Spec, status=Status, namespaced=False)
GADGETS = Resource("bench.orchestrator.dev/v1", "Gadget", spec=Spec, status=Status, namespaced=False)
widgets, gadgets = Controller("widgets"), Controller("gadgets")


@widgets.reconciler(WIDGETS)
@gadgets.reconciler(GADGETS)
def mark(obj, _):
    obj.status.seen = True
    return Done()
