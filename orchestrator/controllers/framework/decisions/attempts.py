"""The framework state machine: one pure transition for each state."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework.options import Reaction
from orchestrator.api.framework.spec import ExecutionType
from orchestrator.api.framework.status import Attribute, Completion, FrameworkAttempt, FrameworkStatus, State, Task
from orchestrator.controllers.framework.decisions import completion, scaling, tasks
from orchestrator.controllers.framework.decisions.lifecycle import (
    QUIET_SECONDS,
    after,
    amended,
    concluded,
    ended,
    has_reached,
    is_retried_for_free,
    is_still_retried,
    moved,
    retried,
    retry_due,
)
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.failures import codes
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.objects.frameworks import config_map_name
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.shapes import Object

STOPPED = codes.STOPPED.because("executionType is Stop")


class Move(NamedTuple):
    status: FrameworkStatus
    wake_at: datetime | None = None


def first_status(scope: Scope) -> FrameworkStatus:
    return FrameworkStatus(start_time=scope.now, transition_time=scope.now, attempt_status=_new_attempt(scope))


def advance(status: FrameworkStatus, scope: Scope) -> Move:
    """One step from a stored status. Whatever it changes must be stored before the next."""
    roles = status.roles
    if not has_reached(status, State.DELETION_PENDING):
        roles = scaling.rescaled(roles, scope)
    elif not has_reached(status, State.ATTEMPT_COMPLETED):
        roles = scaling.with_current_timeouts(roles, scope)
    if roles != status.roles:
        return Move(amended(status, task_role_statuses=roles))
    return _TRANSITIONS[status.state](status, scope)


def created(status: FrameworkStatus, config_map: Object, now: datetime) -> FrameworkStatus:
    uid = uid_of(config_map)
    recorded = amended(status, config_map_uid=uid, instance_uid=f"{status.attempt_status.id}_{uid}")
    return moved(recorded, State.PREPARING, now)


def end(status: FrameworkStatus, outcome: Completion, now: datetime) -> FrameworkStatus:
    """Records the attempt's outcome, and ends every task that has none."""
    cut_short = codes.ATTEMPT_ENDED.because("the framework's attempt ended")
    return with_tasks(ended(status, outcome, now), lambda _, task: ended(task, cut_short, now))


def with_tasks(status: FrameworkStatus, change: Callable[[str, Task], Task]) -> FrameworkStatus:
    """`change` is told each task's role."""
    roles = [role.but(task_statuses=[change(role.name, task) for task in role.task_statuses]) for role in status.roles]
    return amended(status, task_role_statuses=roles)


def recorded_config_map(status: FrameworkStatus, scope: Scope) -> Object | None:
    found = scope.config_map
    return found if found and uid_of(found) == status.attempt_status.config_map_uid else None


def _creation_pending(status: FrameworkStatus, scope: Scope) -> Move:
    if _is_stopped(scope):
        return _ending(end(status, STOPPED, scope.now), scope)
    return _advance_tasks(status, scope)


def _creation_requested(status: FrameworkStatus, scope: Scope) -> Move:
    """Inherited from FrameworkController. We count the answer to a create as having seen the ConfigMap."""
    if recorded_config_map(status, scope):
        return _alive(moved(status, State.PREPARING, scope.now), scope)
    deadline = after(status.transition_time, scope.config.object_local_cache_creation_timeout_sec)
    if scope.now < deadline and not _is_stopped(scope):
        return Move(status, deadline)
    never_seen = codes.CONFIG_MAP_NEVER_SEEN.because("the ConfigMap was created and never seen")
    return _ending(end(status, STOPPED if _is_stopped(scope) else never_seen, scope.now), scope)


def _alive(status: FrameworkStatus, scope: Scope) -> Move:
    config_map = recorded_config_map(status, scope)
    outcome: Completion | None
    if config_map is None or is_deleting(config_map):
        outcome = codes.CONFIG_MAP_DELETED.because("somebody else deleted the attempt's ConfigMap")
    else:
        outcome = STOPPED if _is_stopped(scope) else completion.outcome_of(status, scope)
    if outcome:
        return _ending(end(status, outcome, scope.now), scope)

    unfinished = {task.instance_uid for _, task in status.tasks() if task.state is not State.COMPLETED}
    status, wake_at = _advance_tasks(status, scope)
    if any(task.state is State.RUNNING and not task.deletion_pending for _, task in status.tasks()):
        status = moved(status, State.RUNNING, scope.now)
    if outcome := completion.outcome_of(status, scope, just_completed=unfinished):
        return _ending(end(status, outcome, scope.now), scope)
    return Move(status, wake_at)


def _ending(status: FrameworkStatus, scope: Scope) -> Move:
    status, _ = _advance_tasks(status, scope)
    config_map = scope.config_map
    # A ConfigMap that was deleted in the background, as kubectl does it, goes before its pods.
    if config_map is None and not scope.pods:
        return Move(_concluded(status, scope))
    if config_map and not is_deleting(config_map):
        return Move(status)
    quiet_until = after(status.transition_time, QUIET_SECONDS)
    if not scope.pods and status.state is not State.DELETING and scope.now < quiet_until:
        return Move(status, quiet_until)
    return Move(moved(status, State.DELETING, scope.now))


def _attempt_completed(status: FrameworkStatus, scope: Scope) -> Move:
    due = retry_due(status)
    if due is None or not is_still_retried(status, scope.spec.retry_policy):
        return Move(_concluded(status, scope))
    if scope.deleting:
        return Move(status)
    if scope.now < due and not _is_stopped(scope):
        return Move(status, due)
    return Move(retried(status, scope.spec.retry_policy, _new_attempt(scope)))


def _completed(status: FrameworkStatus, _: Scope) -> Move:
    return Move(status)


_TRANSITIONS: dict[State, Callable[[FrameworkStatus, Scope], Move]] = {
    State.CREATION_PENDING: _creation_pending,
    State.CREATION_REQUESTED: _creation_requested,
    State.PREPARING: _alive,
    State.RUNNING: _alive,
    State.DELETION_PENDING: _ending,
    State.DELETION_REQUESTED: _ending,
    State.DELETING: _ending,
    State.ATTEMPT_COMPLETED: _attempt_completed,
    State.COMPLETED: _completed,
}


def _advance_tasks(status: FrameworkStatus, scope: Scope) -> Move:
    policies = {} if status.outcome else {role.name: role.task.retry_policy for role in scope.spec.task_roles}
    wake_ups = []

    def advanced(role: str, task: Task) -> Task:
        policy = None if task.deletion_pending else policies.get(role)
        move = tasks.advance(task, tasks.Situation(scope, scope.pods.get(task.attempt_status.pod_name), policy, role))
        wake_ups.append(move.wake_at)
        return move.task

    status = with_tasks(status, advanced)
    return Move(status, earliest(*wake_ups))


def _concluded(status: FrameworkStatus, scope: Scope) -> FrameworkStatus:
    policy, outcome, config = scope.spec.retry_policy, status.outcome, scope.config
    delay = 0
    if outcome and is_retried_for_free(policy, outcome) and Attribute.CONFLICT in outcome.type.attributes:
        delay = scope.dice.randint(config.min_conflict_delay, config.max_conflict_delay)
    return concluded(status, policy if _may_retry(status, scope) else None, scope.now, delay)


def _may_retry(status: FrameworkStatus, scope: Scope) -> bool:
    """Not if a rule of the task that ended the attempt says otherwise."""
    if status.outcome is None or (trigger := status.outcome.trigger) is None:
        return True
    return all(
        scope.options.reaction(role.name, task.outcome) in (None, Reaction.RETRY_FRAMEWORK)
        for role, task in status.tasks()
        if (role.name, task.index) == (trigger.task_role_name, trigger.task_index)
    )


def _new_attempt(scope: Scope) -> FrameworkAttempt:
    roles = scaling.rescaled([], scope)
    return FrameworkAttempt(start_time=scope.now, config_map_name=config_map_name(scope.name), task_role_statuses=roles)


def _is_stopped(scope: Scope) -> bool:
    return scope.spec.execution_type is ExecutionType.STOP
