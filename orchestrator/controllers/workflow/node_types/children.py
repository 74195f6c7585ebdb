"""The children of a Serial, Parallel or Task node."""

from collections.abc import Sequence

from orchestrator.api.errors import InvalidInput
from orchestrator.api.wording import and_more
from orchestrator.api.workflow import Slot, Slots, Template
from orchestrator.controllers.workflow import ancestors, manifests
from orchestrator.controllers.workflow.cached import NODES
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, is_finished, set_condition
from orchestrator.controllers.workflow.fields import active_children, finished_children, slots_of
from orchestrator.controllers.workflow.kinds import SLOTS, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.node_types.slots import due_slots, initial_slots, updated_slots
from orchestrator.controllers.workflow.scope import Blocked, Scope
from orchestrator.controllers.workflow.validation import template_of
from orchestrator.kube.client import limits
from orchestrator.kube.objects.deletion import FOREGROUND
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import Unstructured


class Children:
    def __init__(self, scope: Scope, wanted: Sequence[str]) -> None:
        self._scope, self._wanted = scope, wanted
        self._was_active = active_children(scope.obj)
        self._finished = finished_children(scope.obj)
        self._children = scope.owned(NODES, self._was_active)

    def sync(self) -> None:
        """For a finished node it only keeps the status's lists of children up to date."""
        scope, is_over = self._scope, is_finished(self._scope.desired)
        slots = self._slots(may_change=not is_over)
        names = [slot.name for slot in slots]
        unwanted = self._unwanted(names)
        present = {name: child for name, child in self._children.items() if name not in unwanted}
        self._finished += [name for name, child in present.items() if is_finished(child)]
        gone = scope.tombstones_of(name for name in names if name not in present)
        self._finished += [name for name, child in gone.items() if is_finished(child)]
        due = due_slots(slots, self._is_serial, present, self._finished)
        self._set_lists(names, present)

        if not is_true(scope.desired, ACCOMPLISHED):
            set_condition(scope.status, ACCOMPLISHED, not due and not unwanted)
        to_delete = [child for child in unwanted.values() if not is_deleting(child)]
        missing = [] if is_over or unwanted else [slot for slot in due if slot.name not in present]
        if to_delete or missing:
            # What has finished is stored first, so that the next child never starts on a fact that could be lost.
            scope.write_status()
        if to_delete:
            if not scope.cluster.is_current(WORKFLOW_NODE, scope.obj):
                raise Blocked
            for child in to_delete[: limits.SERIAL_WRITES]:
                scope.cluster.delete(WORKFLOW_NODE, child, **FOREGROUND)
        if ready := [s for s in missing if s.name not in self._was_active or scope.is_confirmed_gone(s.name)]:
            try:
                self._start(ready, present)
            finally:
                self._set_lists(names, present)

    @property
    def _is_serial(self) -> bool:
        return bool(self._scope.obj["spec"]["type"] == "Serial")

    def _slots(self, may_change: bool) -> list[Slot]:
        """Stored before any child is made or deleted."""
        scope, stored = self._scope, slots_of(self._scope.obj)
        if stored and not may_change:
            return stored.slots
        if stored:
            started = {*self._children, *self._finished}
            slots, is_rerun = updated_slots(scope.obj, self._wanted, stored.slots, started)
            if is_rerun:
                # A misspelt child must not cost the running ones.
                self._templates(scope.cluster.live(WORKFLOW, scope.obj["spec"]["workflowName"], scope.namespace), slots)
        else:
            if may_change:
                self._children = scope.owned_live(WORKFLOW_NODE, self._was_active)
            slots, is_rerun = initial_slots(scope.obj, self._wanted, self._children.values())
        if may_change and slots != (stored.slots if stored else []):
            annotations = {SLOTS: Slots(slots=slots).model_dump_json()}
            scope.obj = scope.cluster.merge(WORKFLOW_NODE, scope.obj, {"metadata": {"annotations": annotations}})
        if is_rerun:
            generation = scope.obj["metadata"]["generation"]
            scope.announce(
                "RerunBySpecChanged", f"the children changed in generation {generation}, so they start again"
            )
        return slots

    def _unwanted(self, names: list[str]) -> dict[str, Unstructured]:
        """Those that a rerun has replaced, and those that a stalled worker made again after they had finished."""
        unwanted = {name: child for name, child in self._children.items() if name not in names}
        for name in self._finished:
            if name in self._children and not is_finished(self._children[name]):
                child = self._scope.cluster.live_child(WORKFLOW_NODE, name, self._scope.obj)
                unwanted |= {name: child} if child and not is_finished(child) else {}
        return unwanted

    def _set_lists(self, names: list[str], present: dict[str, Unstructured]) -> None:
        """A finished child stays listed when it is deleted. So does an active one, until it is made again."""
        may_return = [] if is_finished(self._scope.desired) else self._was_active
        active = [name for name in names if name not in self._finished and (name in present or name in may_return)]
        finished = [name for name in names if name in self._finished]
        for field, listed in (("activeChildren", active), ("finishedChildren", finished)):
            self._scope.status.pop(field, None)
            self._scope.status |= {field: [{"name": name} for name in listed]} if listed else {}

    def _start(self, slots: list[Slot], present: dict[str, Unstructured]) -> None:
        scope = self._scope
        workflow = ancestors.confirm_running(scope)
        templates = self._templates(workflow, slots)
        assert workflow is not None
        ancestors.enforce_node_limit(scope, workflow, [slot.name for slot in slots])
        new = []
        try:
            for slot in slots[: limits.SERIAL_WRITES]:
                template, now = templates[slot.template], scope.context.now()
                manifest = manifests.node(WORKFLOW_NODE, scope.obj, name_of(workflow), template, slot.name, now)
                present[slot.name], is_new = scope.create(WORKFLOW_NODE, manifest, "NodesCreateFailed")
                new += [slot.name] * is_new
        finally:
            if new:
                scope.events.append(Notice("NodesCreated", f"created node {new[0]}{and_more(len(new))}"))
        if len(slots) > limits.SERIAL_WRITES:
            scope.wake_at = scope.context.now()

    def _templates(self, workflow: Unstructured | None, slots: list[Slot]) -> dict[str, Template]:
        try:
            if workflow is None:
                raise InvalidInput(f"there is no Workflow {self._scope.obj['spec']['workflowName']!r:.70}")
            return {name: template_of(workflow, name) for name in {slot.template for slot in slots}}
        except InvalidInput as error:
            self._scope.announce("InvalidEntry", f"waiting for this to be mended: {error}", warning=True)
            raise
