"""A pass over one WorkflowNode: whether it must end, the work of its type, and removing what it leaves."""

from orchestrator.api.errors import InvalidInput, OrchestratorError
from orchestrator.api.workflow import FIELDS, NodeSpec
from orchestrator.controllers.workflow import ancestors, conditions
from orchestrator.controllers.workflow.conditions import (
    ACCOMPLISHED,
    DEADLINE,
    Ending,
    deadline_of,
    is_finished,
    set_condition,
)
from orchestrator.controllers.workflow.kinds import MADE, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.node_types.children import Children
from orchestrator.controllers.workflow.node_types.faults import Keeper
from orchestrator.controllers.workflow.node_types.task import Task, selected
from orchestrator.controllers.workflow.scope import Held, Scope, is_asked_to_abort
from orchestrator.controllers.workflow.watches import STEP
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Next, Outcome, Retry, Wait, earliest
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.meta import controller_of, is_deleting, is_true, uid_of
from orchestrator.runtime.events import Notice

FINISHED = Metric("orchestrator_workflow_nodes_finished", "counter", "Finished nodes, by type and how they ended.")
_TOLD = {
    conditions.OWN_DEADLINE: "the deadline has passed",
    conditions.PARENTS_DEADLINE: "the parent's deadline has passed",
    conditions.WORKFLOW_ABORTED: "the workflow was aborted",
    conditions.PARENT_ABORTED: "the parent was aborted",
    conditions.CHECK_FAILED: "the status check failed, which aborts the workflow",
}

Holder = Task | Keeper | None


def reconcile(scope: Scope) -> Outcome:
    """Ending and cleaning up need no more of the spec than its type, so that no slip in an edit can prolong a fault."""
    node_type = str(scope.obj.get("spec", {}).get("type"))
    holder = Task(scope) if node_type == "Task" else Keeper(scope) if node_type in MADE else None
    if is_deleting(scope.obj):
        if holder:
            holder.clean_up(live=False)
        return Done()

    was_finished = is_finished(scope.obj)
    if not was_finished and (ending := _ending(scope, holder)):
        set_condition(scope.status, ending.condition, True, ending.reason)
    _note_deadline(scope)
    trouble: Exception | None = None
    try:
        _work(scope, holder)
    except (Held, OrchestratorError) as error:
        trouble = error
    try:
        _store(scope, holder, was_finished)
        if holder and (is_finished(scope.obj) or selected(scope.status) is not None):
            holder.clean_up(live=not was_finished and is_finished(scope.obj))
        if conditions.cut_short(scope.obj) and node_type in ("Serial", "Parallel", "Task"):
            scope.wake(name for name, child in scope.owned(WORKFLOW_NODE).items() if not is_finished(child))
    except KubeError as error:
        trouble = error

    if trouble:
        return Wait(scope.wake_at) if isinstance(trouble, Held) else Retry(trouble, scope.wake_at)
    return Next(STEP, scope.wake_at) if scope.wake_at else Done()


def _work(scope: Scope, holder: Holder) -> None:
    if holder and not is_finished(scope.draft) and ancestors.is_doomed(scope):
        # The ending comes down one level at a time, and the fault need not wait for it.
        holder.clean_up(live=True)
        raise Held
    try:
        spec = NodeSpec.parse(scope.obj.get("spec") or {})
        if spec.type not in FIELDS:
            raise InvalidInput(f"type: {spec.type!r:.40} is unknown")
        ancestors.slots_of(scope.obj)
    except InvalidInput as error:
        scope.announce("InvalidNode", f"it can only end: {error}", warning=True)
        return
    if holder:
        holder.tend(spec)
    elif spec.type != "Suspend":
        Children(scope, spec.children).tend()


def _ending(scope: Scope, holder: Holder) -> Ending | None:
    owner = controller_of(scope.obj) or {}
    kind = next((each for each in (WORKFLOW_NODE, WORKFLOW) if each.is_kind_of(owner)), None)
    parent = kind and scope.cluster.get(kind, owner["name"], scope.namespace)
    if parent and uid_of(parent) == owner["uid"]:
        if kind is WORKFLOW and is_asked_to_abort(parent):
            return conditions.WORKFLOW_ABORTED
        if kind is WORKFLOW_NODE and (inherited := conditions.passed_on_by(parent)):
            return inherited
    deadline = deadline_of(scope.obj)
    if deadline is None or scope.context.now() < deadline:
        return None
    return None if isinstance(holder, Keeper) and holder.judge_check_by(deadline) else conditions.OWN_DEADLINE


def _note_deadline(scope: Scope) -> None:
    deadline = deadline_of(scope.obj)
    if deadline is None or is_true(scope.draft, DEADLINE):
        return
    if is_finished(scope.draft) and deadline <= scope.context.now():
        set_condition(scope.status, DEADLINE, True, conditions.OMITTED)
    else:
        set_condition(scope.status, DEADLINE, False, "NodeDeadlineNotExceed")
        scope.wake_at = earliest(scope.wake_at, deadline)


def _store(scope: Scope, holder: Holder, was_finished: bool) -> None:
    has_just_ended = is_finished(scope.draft) and not was_finished
    ending = conditions.cut_short(scope.draft)
    if has_just_ended:
        scope.news.append(
            Notice(ending.reason, _TOLD[ending]) if ending else Notice("NodeAccomplished", "accomplished")
        )
    try:
        scope.store()
    except KubeError as error:
        # A fault must not outlast its ending for want of a status write. A conflict may be a later deadline.
        if holder and ending and not isinstance(error, Conflict):
            holder.clean_up(live=True)
        raise
    if has_just_ended:
        # Without waiting for the watcher, so that the parent knows before anybody can delete this node.
        scope.wake_owner()
        how = ending.condition if ending else ACCOMPLISHED
        scope.cluster.count(FINISHED.count(type=str(scope.obj["spec"].get("type")), ending=how))
