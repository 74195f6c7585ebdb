"""The children of a Serial, Parallel or Task node."""

from collections.abc import Sequence

from orchestrator.api.errors import InvalidInput
from orchestrator.api.wording import and_more
from orchestrator.api.workflow import Slot, Slots, Template
from orchestrator.controllers.workflow import ancestors, manifests
from orchestrator.controllers.workflow.ancestors import names_in
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, is_finished, set_condition
from orchestrator.controllers.workflow.kinds import SLOTS, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.node_types import arrangement
from orchestrator.controllers.workflow.scope import Held, Scope
from orchestrator.controllers.workflow.validation import template_of
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import FOREGROUND
from orchestrator.runtime.events import Notice


class Children:
    def __init__(self, scope: Scope, wanted: Sequence[str]) -> None:
        self._scope, self._wanted = scope, wanted
        self._was_active = names_in(scope.obj, "activeChildren")
        self._finished = names_in(scope.obj, "finishedChildren")
        self._children = scope.owned(WORKFLOW_NODE, self._was_active)

    def tend(self) -> None:
        """For a finished node it only keeps the lists true."""
        scope, is_over = self._scope, is_finished(self._scope.draft)
        slots = self._slots(may_change=not is_over)
        names = [slot.name for slot in slots]
        strays = self._strays(names)
        present = {name: child for name, child in self._children.items() if name not in strays}
        self._finished += [name for name, child in present.items() if is_finished(child)]
        gone = scope.last_words(name for name in names if name not in present)
        self._finished += [name for name, child in gone.items() if is_finished(child)]
        due = arrangement.outstanding(slots, self._is_serial, present, self._finished)
        self._list(names, present)

        if not is_true(scope.draft, ACCOMPLISHED):
            set_condition(scope.status, ACCOMPLISHED, not due and not strays)
        doomed = [child for child in strays.values() if not is_deleting(child)]
        missing = [] if is_over or strays else [slot for slot in due if slot.name not in present]
        if doomed or missing:
            # What has finished is stored first, so that the next child never starts on a fact that could be lost.
            scope.store()
        if doomed:
            if not scope.cluster.is_current(WORKFLOW_NODE, scope.obj):
                raise Held
            for child in doomed[: limits.SERIAL_WRITES]:
                scope.cluster.delete(WORKFLOW_NODE, child, **FOREGROUND)
        if ready := [s for s in missing if s.name not in self._was_active or scope.has_been_heard_out(s.name)]:
            try:
                self._start(ready, present)
            finally:
                self._list(names, present)

    @property
    def _is_serial(self) -> bool:
        return bool(self._scope.obj["spec"]["type"] == "Serial")

    def _slots(self, may_change: bool) -> list[Slot]:
        """Stored before any child is made or deleted."""
        scope, stored = self._scope, ancestors.slots_of(self._scope.obj)
        if stored and not may_change:
            return stored.slots
        if stored:
            started = {*self._children, *self._finished}
            slots, is_rerun = arrangement.rearranged(scope.obj, self._wanted, stored.slots, started)
            if is_rerun:
                # A misspelt child must not cost the running ones.
                self._templates(scope.cluster.live(WORKFLOW, scope.obj["spec"]["workflowName"], scope.namespace), slots)
        else:
            if may_change:
                self._children = scope.owned(WORKFLOW_NODE, self._was_active, live=True)
            slots, is_rerun = arrangement.first_arrangement(scope.obj, self._wanted, self._children.values())
        if may_change and slots != (stored.slots if stored else []):
            annotations = {SLOTS: Slots(slots=slots).model_dump_json()}
            scope.obj = scope.cluster.merge(WORKFLOW_NODE, scope.obj, {"metadata": {"annotations": annotations}})
        if is_rerun:
            generation = scope.obj["metadata"]["generation"]
            scope.announce(
                "RerunBySpecChanged", f"the children changed in generation {generation}, so they start again"
            )
        return slots

    def _strays(self, names: list[str]) -> dict[str, Object]:
        """Those that a rerun has replaced, and those that a stalled worker made again after they had finished."""
        strays = {name: child for name, child in self._children.items() if name not in names}
        for name in self._finished:
            if name in self._children and not is_finished(self._children[name]):
                child = self._scope.cluster.live_child(WORKFLOW_NODE, name, self._scope.obj)
                strays |= {name: child} if child and not is_finished(child) else {}
        return strays

    def _list(self, names: list[str], present: dict[str, Object]) -> None:
        """A finished child stays listed when it is deleted. So does an active one, until it is made again."""
        may_return = [] if is_finished(self._scope.draft) else self._was_active
        active = [name for name in names if name not in self._finished and (name in present or name in may_return)]
        finished = [name for name in names if name in self._finished]
        for field, listed in (("activeChildren", active), ("finishedChildren", finished)):
            self._scope.status.pop(field, None)
            self._scope.status |= {field: [{"name": name} for name in listed]} if listed else {}

    def _start(self, slots: list[Slot], present: dict[str, Object]) -> None:
        scope = self._scope
        workflow = ancestors.clear(scope)
        templates = self._templates(workflow, slots)
        assert workflow is not None
        ancestors.admit_nodes(scope, workflow, [slot.name for slot in slots])
        new = []
        try:
            for slot in slots[: limits.SERIAL_WRITES]:
                template, now = templates[slot.template], scope.context.now()
                manifest = manifests.node(WORKFLOW_NODE, scope.obj, name_of(workflow), template, slot.name, now)
                present[slot.name], is_new = scope.make(WORKFLOW_NODE, manifest, "NodesCreateFailed")
                new += [slot.name] * is_new
        finally:
            if new:
                scope.news.append(Notice("NodesCreated", f"created node {new[0]}{and_more(len(new))}"))
        if len(slots) > limits.SERIAL_WRITES:
            scope.wake_at = scope.context.now()

    def _templates(self, workflow: Object | None, slots: list[Slot]) -> dict[str, Template]:
        try:
            if workflow is None:
                raise InvalidInput(f"there is no Workflow {self._scope.obj['spec']['workflowName']!r:.70}")
            return {name: template_of(workflow, name) for name in {slot.template for slot in slots}}
        except InvalidInput as error:
            self._scope.announce("InvalidEntry", f"waiting for this to be mended: {error}", warning=True)
            raise
