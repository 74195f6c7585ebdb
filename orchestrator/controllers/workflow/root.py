"""A pass over one Workflow: its entry node, and the status that follows from it."""

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.controllers.workflow import manifests
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, cut_short, is_finished, set_condition
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE, fixed_name
from orchestrator.controllers.workflow.node_types.arrangement import oldest_first
from orchestrator.controllers.workflow.scope import Scope, is_asked_to_abort
from orchestrator.controllers.workflow.validation import template_of, validate
from orchestrator.controllers.workflow.watches import BY_WORKFLOW, STEP
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Next, Outcome, Wait
from orchestrator.kube.objects.meta import condition, full_name_of, is_deleting, is_true, name_of, timestamp, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import FOREGROUND
from orchestrator.runtime.events import Notice

FINISHED = Metric("orchestrator_workflow_finished", "counter", "Accomplished workflows, by how they ended.")
_SCHEDULED = "Scheduled"


def reconcile(scope: Scope) -> Outcome:
    if is_deleting(scope.obj):
        return Done()
    recorded, was_over = scope.status.get("entryNode"), is_true(scope.obj, ACCOMPLISHED)
    entries = _entries(scope, recorded, was_over)
    if was_over:
        _hasten_the_end(scope)
        # Only a stalled worker can have made an entry node that is still to run.
        _delete(scope, [node for node in entries if not is_finished(node)])
        return Done()

    scope.status.setdefault("startTime", timestamp(scope.context.now()))
    entry = entries[0] if entries else None
    last = entry or (scope.last_word(recorded) if recorded else None)
    if entry is None and not (last and is_finished(last)) and (not recorded or scope.has_been_heard_out(recorded)):
        if not scope.cluster.is_current(WORKFLOW, scope.obj):
            return Wait()
        last = entry = _start(scope)
    if entry:
        scope.status["entryNode"] = name_of(entry)
    ending = _show(scope, last)
    scope.store()
    if ending is not None:
        scope.cluster.count(FINISHED.count(ending=ending or ACCOMPLISHED))
    elif entry and (is_asked_to_abort(scope.obj) or name_of(entry) != recorded):
        scope.wake([name_of(entry)])
    _delete(scope, entries[1:])
    return Next(STEP, scope.wake_at) if scope.wake_at else Done()


def _hasten_the_end(scope: Scope) -> None:
    """Nodes that hold a fault look up the whole tree, so they need not wait for an ending to come down a deep one."""
    if condition(scope.obj, ACCOMPLISHED).get("reason"):
        selector = f"{WORKFLOW_LABEL}={name_of(scope.obj)}"
        nodes = scope.cluster.find(WORKFLOW_NODE, BY_WORKFLOW, full_name_of(scope.obj), scope.namespace, selector)
        scope.wake(
            name_of(node) for node in nodes if not is_finished(node) and node.get("status", {}).get("chaosResource")
        )


def _entries(scope: Scope, recorded: str | None, was_over: bool) -> list[Object]:
    """The one to keep comes first. Chaos Mesh can have made several."""
    if len(name_of(scope.obj)) > LONGEST_NAME:
        return []  # it cannot be a label's value, so no node can have been made
    found = scope.owned(WORKFLOW_NODE, [recorded] if recorded and not was_over else [])
    if not found and not was_over:
        found = scope.owned(WORKFLOW_NODE, live=True)
    return sorted(oldest_first(found.values()), key=lambda node: name_of(node) != recorded)


def _start(scope: Scope) -> Object | None:
    workflow = scope.obj
    try:
        validate(workflow)
    except InvalidInput as error:
        scope.announce("InvalidEntry", str(error), warning=True)
        return None
    template = template_of(workflow, workflow["spec"]["entry"])
    name = fixed_name(template.name, uid_of(workflow), 0, template.name)
    manifest = manifests.node(WORKFLOW, workflow, name_of(workflow), template, name, scope.context.now())
    entry, is_new = scope.make(WORKFLOW_NODE, manifest, "EntryCreateFailed")
    if is_new:
        scope.announce("EntryCreated", f"created node {name}")
    return entry


def _show(scope: Scope, entry: Object | None) -> str | None:
    """If the workflow is now over, returns the reason: empty, or the condition that cut it short."""
    set_condition(scope.status, _SCHEDULED, entry is not None)
    if entry is None or not is_finished(entry):
        set_condition(scope.status, ACCOMPLISHED, False)
        return None
    reason = ending.condition if (ending := cut_short(entry)) else ""
    set_condition(scope.status, ACCOMPLISHED, True, reason)
    scope.status["endTime"] = timestamp(scope.context.now())
    scope.news.append(Notice("WorkflowAccomplished", f"the entry node has finished{reason and f': {reason}'}"))
    return reason


def _delete(scope: Scope, nodes: list[Object]) -> None:
    for node in nodes:
        live = None if is_deleting(node) else scope.cluster.live_child(WORKFLOW_NODE, name_of(node), scope.obj)
        if live and not (is_finished(live) and name_of(live) == scope.status.get("entryNode")):
            scope.cluster.delete(WORKFLOW_NODE, live, **FOREGROUND)
