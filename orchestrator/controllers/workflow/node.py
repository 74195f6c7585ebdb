"""A pass over one WorkflowNode: whether it must end, the work of its type, and removing what it leaves."""

from orchestrator.api.errors import InvalidInput, OrchestratorError
from orchestrator.api.workflow import FIELDS, NodeSpec
from orchestrator.controllers.workflow import conditions
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, DEADLINE, Ending, is_finished, set_condition
from orchestrator.controllers.workflow.faults import Keeper
from orchestrator.controllers.workflow.kinds import MADE, NODE, WORKFLOW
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


def reconcile(visit: Visit) -> Outcome:
    try:
        spec = NodeSpec.parse(visit.obj.get("spec") or {})
        if spec.type not in FIELDS:
            raise InvalidInput(f"type: {spec.type!r:.40} is unknown")
    except InvalidInput as error:
        visit.announce("InvalidNode", str(error), warning=True)
        return Done()
    holder = Task(visit, spec) if spec.type == "Task" else Keeper(visit) if spec.type in MADE else None
    if is_deleting(visit.obj):
        if holder:
            holder.clean_up(live=False)
        return Done()

    was_finished = is_finished(visit.obj)
    if not was_finished and (ending := _ending(visit, spec)):
        set_condition(visit.status, ending.condition, True, ending.reason)
    _note_deadline(visit, spec)
    trouble: Exception | None = None
    try:
        if holder:
            holder.tend()
        elif spec.type != "Suspend":
            Offspring(visit, spec.children).tend()
    except (Held, OrchestratorError) as error:
        trouble = error
    try:
        _store(visit, holder, was_finished)
        if holder and (is_finished(visit.obj) or selected(visit.status) is not None):
            holder.clean_up(live=not was_finished and is_finished(visit.obj))
    except KubeError as error:
        trouble = error

    if trouble:
        return Wait(visit.wake_at) if isinstance(trouble, Held) else Retry(trouble, visit.wake_at)
    return Next(STEP, visit.wake_at) if visit.wake_at else Done()


def _ending(visit: Visit, spec: NodeSpec) -> Ending | None:
    owner = controller_of(visit.obj) or {}
    kind = next((each for each in (NODE, WORKFLOW) if each.is_kind_of(owner)), None)
    parent = kind and visit.cluster.get(kind, owner["name"], visit.namespace)
    if parent and uid_of(parent) == owner["uid"]:
        if kind is WORKFLOW and is_asked_to_abort(parent):
            return conditions.WORKFLOW_ABORTED
        if kind is NODE and (inherited := conditions.passed_on_by(parent)):
            return inherited
    return conditions.OWN_DEADLINE if spec.deadline and spec.deadline <= visit.turn.now() else None


def _note_deadline(visit: Visit, spec: NodeSpec) -> None:
    if spec.deadline is None or is_true(visit.draft, DEADLINE):
        return
    if is_finished(visit.draft) and spec.deadline <= visit.turn.now():
        set_condition(visit.status, DEADLINE, True, conditions.OMITTED)
    else:
        set_condition(visit.status, DEADLINE, False, "NodeDeadlineNotExceed")
        visit.wake_at = earliest(visit.wake_at, spec.deadline)


def _store(visit: Visit, holder: Task | Keeper | None, was_finished: bool) -> None:
    has_just_ended = is_finished(visit.draft) and not was_finished
    ending = conditions.cut_short(visit.draft)
    if has_just_ended:
        visit.news.append(
            Notice(ending.reason, _TOLD[ending]) if ending else Notice("NodeAccomplished", "accomplished")
        )
    try:
        visit.store()
    except KubeError as error:
        # A fault must not outlast its deadline for want of a status write. A conflict may be a later deadline.
        if holder and ending and ending.condition == DEADLINE and not isinstance(error, Conflict):
            holder.clean_up(live=True)
        raise
    if has_just_ended:
        how = ending.condition if ending else ACCOMPLISHED
        visit.cluster.count(FINISHED.count(type=visit.obj["spec"]["type"], ending=how))
