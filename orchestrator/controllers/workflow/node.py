"""A pass over one WorkflowNode: whether it must end, the work of its type, and removing what it leaves."""

from orchestrator.api.errors import InvalidInput, OrchestratorError
from orchestrator.api.workflow import FIELDS, NodeSpec
from orchestrator.controllers.workflow import clearance, conditions
from orchestrator.controllers.workflow.conditions import (
    ACCOMPLISHED,
    DEADLINE,
    Ending,
    deadline_of,
    is_finished,
    set_condition,
)
from orchestrator.controllers.workflow.faults import Keeper
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.offspring import Offspring
from orchestrator.controllers.workflow.task import Task, selected
from orchestrator.controllers.workflow.visit import Held, Visit, is_asked_to_abort
from orchestrator.controllers.workflow.watches import STEP
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Next, Outcome, Retry, Wait, earliest
from orchestrator.kube.errors import Conflict, KubeError
from orchestrator.kube.events import Notice
from orchestrator.kube.objects import controller_of, is_deleting, is_true, uid_of

FINISHED = Metric("orchestrator_workflow_nodes_finished", "counter", "Finished nodes, by type and how they ended.")
_TOLD = {
    conditions.OWN_DEADLINE: "the deadline has passed",
    conditions.PARENTS_DEADLINE: "the parent's deadline has passed",
    conditions.WORKFLOW_ABORTED: "the workflow was aborted",
    conditions.PARENT_ABORTED: "the parent was aborted",
    conditions.CHECK_FAILED: "the status check failed, which aborts the workflow",
}

Holder = Task | Keeper | None


def reconcile(visit: Visit) -> Outcome:
    """Ending and cleaning up need no more of the spec than its type, so that no slip in an edit can prolong a fault."""
    node_type = str(visit.obj.get("spec", {}).get("type"))
    holder = Task(visit) if node_type == "Task" else Keeper(visit) if node_type in MADE else None
    if is_deleting(visit.obj):
        if holder:
            holder.clean_up(live=False)
        return Done()

    was_finished = is_finished(visit.obj)
    if not was_finished and (ending := _ending(visit, holder)):
        set_condition(visit.status, ending.condition, True, ending.reason)
    _note_deadline(visit)
    trouble: Exception | None = None
    try:
        _work(visit, holder)
    except (Held, OrchestratorError) as error:
        trouble = error
    try:
        _store(visit, holder, was_finished)
        if holder and (is_finished(visit.obj) or selected(visit.status) is not None):
            holder.clean_up(live=not was_finished and is_finished(visit.obj))
        if conditions.cut_short(visit.obj) and node_type in ("Serial", "Parallel", "Task"):
            visit.wake(name for name, child in visit.owned(WORKFLOW_NODE).items() if not is_finished(child))
    except KubeError as error:
        trouble = error

    if trouble:
        return Wait(visit.wake_at) if isinstance(trouble, Held) else Retry(trouble, visit.wake_at)
    return Next(STEP, visit.wake_at) if visit.wake_at else Done()


def _work(visit: Visit, holder: Holder) -> None:
    if holder and not is_finished(visit.draft) and clearance.is_doomed(visit):
        # The ending comes down one level at a time, and the fault need not wait for it.
        holder.clean_up(live=True)
        raise Held
    try:
        spec = NodeSpec.parse(visit.obj.get("spec") or {})
        if spec.type not in FIELDS:
            raise InvalidInput(f"type: {spec.type!r:.40} is unknown")
        clearance.slots_of(visit.obj)
    except InvalidInput as error:
        visit.announce("InvalidNode", f"it can only end: {error}", warning=True)
        return
    if holder:
        holder.tend(spec)
    elif spec.type != "Suspend":
        Offspring(visit, spec.children).tend()


def _ending(visit: Visit, holder: Holder) -> Ending | None:
    owner = controller_of(visit.obj) or {}
    kind = next((each for each in (WORKFLOW_NODE, WORKFLOW) if each.is_kind_of(owner)), None)
    parent = kind and visit.cluster.get(kind, owner["name"], visit.namespace)
    if parent and uid_of(parent) == owner["uid"]:
        if kind is WORKFLOW and is_asked_to_abort(parent):
            return conditions.WORKFLOW_ABORTED
        if kind is WORKFLOW_NODE and (inherited := conditions.passed_on_by(parent)):
            return inherited
    deadline = deadline_of(visit.obj)
    if deadline is None or visit.turn.now() < deadline:
        return None
    return None if isinstance(holder, Keeper) and holder.judge_check_by(deadline) else conditions.OWN_DEADLINE


def _note_deadline(visit: Visit) -> None:
    deadline = deadline_of(visit.obj)
    if deadline is None or is_true(visit.draft, DEADLINE):
        return
    if is_finished(visit.draft) and deadline <= visit.turn.now():
        set_condition(visit.status, DEADLINE, True, conditions.OMITTED)
    else:
        set_condition(visit.status, DEADLINE, False, "NodeDeadlineNotExceed")
        visit.wake_at = earliest(visit.wake_at, deadline)


def _store(visit: Visit, holder: Holder, was_finished: bool) -> None:
    has_just_ended = is_finished(visit.draft) and not was_finished
    ending = conditions.cut_short(visit.draft)
    if has_just_ended:
        visit.news.append(
            Notice(ending.reason, _TOLD[ending]) if ending else Notice("NodeAccomplished", "accomplished")
        )
    try:
        visit.store()
    except KubeError as error:
        # A fault must not outlast its ending for want of a status write. A conflict may be a later deadline.
        if holder and ending and not isinstance(error, Conflict):
            holder.clean_up(live=True)
        raise
    if has_just_ended:
        # Without waiting for the watcher, so that the parent knows before anybody can delete this node.
        visit.wake_owner()
        how = ending.condition if ending else ACCOMPLISHED
        visit.cluster.count(FINISHED.count(type=str(visit.obj["spec"].get("type")), ending=how))
