"""A pass over one Workflow: its entry node, and the status that follows from it."""

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.controllers.workflow import manifests
from orchestrator.controllers.workflow.cached import NODES
from orchestrator.controllers.workflow.conditions import (
    ACCOMPLISHED,
    ending_of,
    final_condition,
    is_finished,
    oldest_first,
    set_condition,
    was_cut_short,
)
from orchestrator.controllers.workflow.fields import is_asked_to_abort
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_NODE, fixed_name
from orchestrator.controllers.workflow.scope import Scope
from orchestrator.controllers.workflow.validation import template_of, validate
from orchestrator.kube.objects.deletion import FOREGROUND
from orchestrator.kube.objects.meta import is_deleting, is_true, name_of, timestamp, uid_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import HasConditions, Unstructured
from orchestrator.sdk import Done, Metric, Outcome, Poll, Wait

FINISHED = Metric("orchestrator_workflow_finished", "counter", "Accomplished workflows, by how they ended.")
_SCHEDULED = "Scheduled"


def reconcile(scope: Scope) -> Outcome:
    if is_deleting(scope.obj):
        return Done()
    recorded, was_over = scope.status.get("entryNode"), is_true(scope.obj, ACCOMPLISHED)
    entries = _entries(scope, recorded, was_over)
    if was_over:
        _wake_running_faults(scope)
        # Only a stalled worker can have made an entry node that is still to run.
        _delete(scope, [node for node in entries if not is_finished(node)])
        return Done()

    scope.status.setdefault("startTime", timestamp(scope.context.now()))
    entry = entries[0] if entries else None
    last_seen: HasConditions | None = entry or (scope.tombstone_of(recorded) if recorded else None)
    has_finished = last_seen is not None and is_finished(last_seen)
    if entry is None and not has_finished and (not recorded or scope.is_confirmed_gone(recorded)):
        if not scope.cluster.is_current(WORKFLOW, scope.obj):
            return Poll()
        last_seen = entry = _start(scope)
    if entry:
        scope.status["entryNode"] = name_of(entry)
    _set_conditions(scope, last_seen)
    scope.write_status()
    if last_seen and is_finished(last_seen):
        scope.cluster.count(FINISHED.count(ending=final_condition(last_seen)))
        _wake_running_faults(scope)
    elif entry and (is_asked_to_abort(scope.obj) or name_of(entry) != recorded):
        scope.wake([name_of(entry)])
    _delete(scope, entries[1:])
    return Wait(scope.wake_at) if scope.wake_at else Done()


def _wake_running_faults(scope: Scope) -> None:
    """A node with a fault checks all its ancestors, so it need not wait for an ending to be passed down to it."""
    if was_cut_short(scope.obj):
        running = (node for node in scope.nodes_of(scope.obj) if not is_finished(node))
        scope.wake(name_of(node) for node in running if (node.get("status") or {}).get("chaosResource"))


def _entries(scope: Scope, recorded: str | None, was_over: bool) -> list[Unstructured]:
    """The one to keep comes first. Chaos Mesh can have made several."""
    if len(name_of(scope.obj)) > LONGEST_NAME:
        return []  # it cannot be a label's value, so no node can have been made
    found = scope.owned(NODES, [recorded] if recorded and not was_over else [])
    if not found and not was_over:
        found = scope.owned_live(WORKFLOW_NODE)
    return sorted(oldest_first(found.values()), key=lambda node: name_of(node) != recorded)


def _start(scope: Scope) -> Unstructured | None:
    workflow = scope.obj
    try:
        validate(workflow)
    except InvalidInput as error:
        scope.announce("InvalidEntry", str(error), warning=True)
        return None
    template = template_of(workflow, workflow["spec"]["entry"])
    name = fixed_name(template.name, uid_of(workflow), 0, template.name)
    manifest = manifests.node(WORKFLOW, workflow, name_of(workflow), template, name, scope.context.now())
    entry, is_new = scope.create(WORKFLOW_NODE, manifest, "EntryCreateFailed")
    if is_new:
        scope.announce("EntryCreated", f"created node {name}")
    return entry


def _set_conditions(scope: Scope, entry: HasConditions | None) -> None:
    set_condition(scope.status, _SCHEDULED, entry is not None)
    if entry is None or not is_finished(entry):
        set_condition(scope.status, ACCOMPLISHED, False)
        return
    reason = ending.condition if (ending := ending_of(entry)) else ""
    set_condition(scope.status, ACCOMPLISHED, True, reason)
    scope.status["endTime"] = timestamp(scope.context.now())
    scope.events.append(Notice("WorkflowAccomplished", f"the entry node has finished{reason and f': {reason}'}"))


def _delete(scope: Scope, nodes: list[Unstructured]) -> None:
    for node in nodes:
        live = None if is_deleting(node) else scope.cluster.live_child(WORKFLOW_NODE, name_of(node), scope.obj)
        if live and not (is_finished(live) and name_of(live) == scope.status.get("entryNode")):
            scope.cluster.delete(WORKFLOW_NODE, live, **FOREGROUND)
