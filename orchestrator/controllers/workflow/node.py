"""A pass over one WorkflowNode: whether it must end, the work of its type, and removing what it leaves."""

from orchestrator.api.errors import InvalidInput, OrchestratorError
from orchestrator.api.moments import earliest
from orchestrator.api.workflow import FIELDS, NodeSpec
from orchestrator.controllers.workflow import ancestors, conditions
from orchestrator.controllers.workflow.cached import NODES, WORKFLOWS
from orchestrator.controllers.workflow.conditions import (
    DEADLINE,
    Ending,
    deadline_of,
    is_finished,
    set_condition,
)
from orchestrator.controllers.workflow.fields import is_asked_to_abort, slots_of
from orchestrator.controllers.workflow.kinds import CHAOS_RESOURCES
from orchestrator.controllers.workflow.node_types.children import Children
from orchestrator.controllers.workflow.node_types.faults import ChaosResource
from orchestrator.controllers.workflow.node_types.task import Task, selected
from orchestrator.controllers.workflow.scope import Blocked, Scope
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.meta import controller_of, is_deleting, is_true, uid_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.sdk import Done, Metric, Next, Outcome, Poll, Retry, Wait

FINISHED = Metric("orchestrator_workflow_nodes_finished", "counter", "Finished nodes, by type and how they ended.")
_MESSAGES = {
    Ending.OWN_DEADLINE: "the deadline has passed",
    Ending.PARENTS_DEADLINE: "the parent's deadline has passed",
    Ending.WORKFLOW_ABORTED: "the workflow was aborted",
    Ending.PARENT_ABORTED: "the parent was aborted",
    Ending.CHECK_FAILED: "the status check failed, which aborts the workflow",
}

# What looks after a node's pod or chaos resource. A Serial, Parallel or Suspend node has neither.
ResourceManager = Task | ChaosResource | None


def reconcile(scope: Scope) -> Outcome:
    """Ending and cleaning up need no more of the spec than its type, so that no mistaken edit can prolong a fault."""
    node_type = str(scope.obj.get("spec", {}).get("type"))
    manager = Task(scope) if node_type == "Task" else ChaosResource(scope) if node_type in CHAOS_RESOURCES else None
    if is_deleting(scope.obj):
        if manager:
            manager.clean_up(live=False)
        return Done()

    was_finished = is_finished(scope.obj)
    if not was_finished and (ending := _due_ending(scope, manager)):
        set_condition(scope.status, ending.condition, True, ending.reason)
    _set_deadline_condition(scope)
    failure: Exception | None = None
    try:
        _sync(scope, manager)
    except (Blocked, OrchestratorError) as error:
        failure = error
    try:
        _write_status(scope, manager, was_finished)
        if manager and (is_finished(scope.obj) or selected(scope.status) is not None):
            manager.clean_up(live=not was_finished and is_finished(scope.obj))
        if conditions.ending_of(scope.obj) and node_type in ("Serial", "Parallel", "Task"):
            scope.wake(name for name, child in scope.owned(NODES).items() if not is_finished(child))
    except KubeError as error:
        failure = error

    if failure:
        return Poll(scope.wake_at) if isinstance(failure, Blocked) else Retry(failure, scope.wake_at)
    if manager and is_finished(scope.obj) and not was_finished:
        # Its status was worked out for a node that was running, and its resource may be gone already.
        return Next()
    return Wait(scope.wake_at) if scope.wake_at else Done()


def _sync(scope: Scope, manager: ResourceManager) -> None:
    if manager and not is_finished(scope.desired) and ancestors.has_ended_ancestor(scope):
        # An ending is passed down one level at a time, and the fault need not wait for it.
        manager.clean_up(live=True)
        raise Blocked
    try:
        spec = NodeSpec.parse(scope.obj.get("spec") or {})
        if spec.type not in FIELDS:
            raise InvalidInput(f"type: {spec.type!r:.40} is unknown")
        slots_of(scope.obj)
    except InvalidInput as error:
        scope.announce("InvalidNode", f"it can only end: {error}", warning=True)
        return
    if manager:
        manager.sync(spec)
    elif spec.type != "Suspend":
        Children(scope, spec.children).sync()


def _due_ending(scope: Scope, manager: ResourceManager) -> Ending | None:
    if inherited := _inherited_ending(scope):
        return inherited
    deadline = deadline_of(scope.obj)
    if deadline is None or scope.context.now() < deadline:
        return None
    if isinstance(manager, ChaosResource) and manager.finish_if_checked_by(deadline):
        return None
    return Ending.OWN_DEADLINE


def _inherited_ending(scope: Scope) -> Ending | None:
    owner = controller_of(scope.obj)
    cached = next((each for each in (NODES, WORKFLOWS) if each.kind.is_kind_of(owner)), None)
    if owner is None or cached is None:
        return None
    parent = scope.cluster.get(cached, owner["name"], scope.namespace)
    if parent is None or uid_of(parent) != owner["uid"]:
        return None
    if cached is WORKFLOWS:
        return Ending.WORKFLOW_ABORTED if is_asked_to_abort(parent) else None
    return conditions.inherited_ending(parent)


def _set_deadline_condition(scope: Scope) -> None:
    deadline = deadline_of(scope.obj)
    if deadline is None or is_true(scope.desired, DEADLINE):
        return
    if is_finished(scope.desired) and deadline <= scope.context.now():
        set_condition(scope.status, DEADLINE, True, conditions.OMITTED)
    else:
        set_condition(scope.status, DEADLINE, False, "NodeDeadlineNotExceed")
        scope.wake_at = earliest(scope.wake_at, deadline)


def _write_status(scope: Scope, manager: ResourceManager, was_finished: bool) -> None:
    has_just_ended = is_finished(scope.desired) and not was_finished
    ending = conditions.ending_of(scope.desired)
    if has_just_ended:
        scope.events.append(
            Notice(ending.reason, _MESSAGES[ending]) if ending else Notice("NodeAccomplished", "accomplished")
        )
    try:
        scope.write_status()
    except KubeError as error:
        # A fault must not outlast its ending for want of a status write. A conflict may be a later deadline.
        if manager and ending and not isinstance(error, Conflict):
            manager.clean_up(live=True)
        raise
    if has_just_ended:
        # Without waiting for the watcher, so that the parent knows before anybody can delete this node.
        scope.wake_owner()
        how = conditions.final_condition(scope.desired)
        scope.cluster.count(FINISHED.count(type=str(scope.obj["spec"].get("type")), ending=how))
