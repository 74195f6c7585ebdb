"""A pass over one Workflow: its entry node, and the status that follows from it."""

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import LONGEST_NAME
from orchestrator.controllers.workflow import manifests
from orchestrator.controllers.workflow.arrangement import oldest_first
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, cut_short, is_finished, set_condition
from orchestrator.controllers.workflow.kinds import WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE, fixed_name
from orchestrator.controllers.workflow.validation import template_of, validate
from orchestrator.controllers.workflow.visit import Visit, is_asked_to_abort
from orchestrator.controllers.workflow.watches import BY_WORKFLOW, STEP
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Next, Outcome, Wait
from orchestrator.kube.cluster import FOREGROUND
from orchestrator.kube.events import Notice
from orchestrator.kube.objects import Object, condition, full_name_of, is_deleting, is_true, name_of, timestamp, uid_of

FINISHED = Metric("orchestrator_workflow_finished", "counter", "Accomplished workflows, by how they ended.")
_SCHEDULED = "Scheduled"


def reconcile(visit: Visit) -> Outcome:
    if is_deleting(visit.obj):
        return Done()
    recorded, was_over = visit.status.get("entryNode"), is_true(visit.obj, ACCOMPLISHED)
    entries = _entries(visit, recorded, was_over)
    if was_over:
        _hasten_the_end(visit)
        # Only a stalled worker can have made an entry node that is still to run.
        _delete(visit, [node for node in entries if not is_finished(node)])
        return Done()

    visit.status.setdefault("startTime", timestamp(visit.turn.now()))
    entry = entries[0] if entries else None
    last = entry or (visit.last_word(recorded) if recorded else None)
    if entry is None and not (last and is_finished(last)) and (not recorded or visit.has_been_heard_out(recorded)):
        if not visit.cluster.is_current(WORKFLOW, visit.obj):
            return Wait()
        last = entry = _start(visit)
    if entry:
        visit.status["entryNode"] = name_of(entry)
    ending = _show(visit, last)
    visit.store()
    if ending is not None:
        visit.cluster.count(FINISHED.count(ending=ending or ACCOMPLISHED))
    elif entry and (is_asked_to_abort(visit.obj) or name_of(entry) != recorded):
        visit.wake([name_of(entry)])
    _delete(visit, entries[1:])
    return Next(STEP, visit.wake_at) if visit.wake_at else Done()


def _hasten_the_end(visit: Visit) -> None:
    """Nodes that hold a fault look up the whole tree, so they need not wait for an ending to come down a deep one."""
    if condition(visit.obj, ACCOMPLISHED).get("reason"):
        selector = f"{WORKFLOW_LABEL}={name_of(visit.obj)}"
        nodes = visit.cluster.find(WORKFLOW_NODE, BY_WORKFLOW, full_name_of(visit.obj), visit.namespace, selector)
        visit.wake(
            name_of(node) for node in nodes if not is_finished(node) and node.get("status", {}).get("chaosResource")
        )


def _entries(visit: Visit, recorded: str | None, was_over: bool) -> list[Object]:
    """The one to keep comes first. Chaos Mesh can have made several."""
    if len(name_of(visit.obj)) > LONGEST_NAME:
        return []  # it cannot be a label's value, so no node can have been made
    found = visit.owned(WORKFLOW_NODE, [recorded] if recorded and not was_over else [])
    if not found and not was_over:
        found = visit.owned(WORKFLOW_NODE, live=True)
    return sorted(oldest_first(found.values()), key=lambda node: name_of(node) != recorded)


def _start(visit: Visit) -> Object | None:
    workflow = visit.obj
    try:
        validate(workflow)
    except InvalidInput as error:
        visit.announce("InvalidEntry", str(error), warning=True)
        return None
    template = template_of(workflow, workflow["spec"]["entry"])
    name = fixed_name(template.name, uid_of(workflow), 0, template.name)
    manifest = manifests.node(WORKFLOW, workflow, name_of(workflow), template, name, visit.turn.now())
    entry, is_new = visit.make(WORKFLOW_NODE, manifest, "EntryCreateFailed")
    if is_new:
        visit.announce("EntryCreated", f"created node {name}")
    return entry


def _show(visit: Visit, entry: Object | None) -> str | None:
    """If the workflow is now over, returns the reason: empty, or the condition that cut it short."""
    set_condition(visit.status, _SCHEDULED, entry is not None)
    if entry is None or not is_finished(entry):
        set_condition(visit.status, ACCOMPLISHED, False)
        return None
    reason = ending.condition if (ending := cut_short(entry)) else ""
    set_condition(visit.status, ACCOMPLISHED, True, reason)
    visit.status["endTime"] = timestamp(visit.turn.now())
    visit.news.append(Notice("WorkflowAccomplished", f"the entry node has finished{reason and f': {reason}'}"))
    return reason


def _delete(visit: Visit, nodes: list[Object]) -> None:
    for node in nodes:
        live = None if is_deleting(node) else visit.cluster.live_child(WORKFLOW_NODE, name_of(node), visit.obj)
        if live and not (is_finished(live) and name_of(live) == visit.status.get("entryNode")):
            visit.cluster.delete(WORKFLOW_NODE, live, **FOREGROUND)
