"""The framework state machine: one pure transition for each state."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework import ExecutionType
from orchestrator.api.framework_options import Reaction
from orchestrator.api.framework_status import Attribute, Completion, FrameworkAttempt, FrameworkStatus, State, Task
from orchestrator.controllers.framework import codes, completion, scaling, tasks
from orchestrator.controllers.framework.lifecycle import (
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
from orchestrator.controllers.framework.scene import Scene
from orchestrator.engine.outcomes import earliest
from orchestrator.kube.frameworks import config_map_name
from orchestrator.kube.objects import Object, is_deleting, uid_of

STOPPED = codes.STOPPED.because("executionType is Stop")


class Move(NamedTuple):
    status: FrameworkStatus
    wake_at: datetime | None = None


def first_status(scene: Scene) -> FrameworkStatus:
    return FrameworkStatus(start_time=scene.now, transition_time=scene.now, attempt_status=_new_attempt(scene))


def advance(status: FrameworkStatus, scene: Scene) -> Move:
    """One step from a stored status. Whatever it changes must be stored before the next."""
    roles = status.roles
    if not has_reached(status, State.DELETION_PENDING):
        roles = scaling.rescaled(roles, scene)
    elif not has_reached(status, State.ATTEMPT_COMPLETED):
        roles = scaling.with_current_timeouts(roles, scene)
    if roles != status.roles:
        return Move(amended(status, task_role_statuses=roles))
    return _TRANSITIONS[status.state](status, scene)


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


def recorded_config_map(status: FrameworkStatus, scene: Scene) -> Object | None:
    found = scene.config_map
    return found if found and uid_of(found) == status.attempt_status.config_map_uid else None


def _creation_pending(status: FrameworkStatus, scene: Scene) -> Move:
    if _is_stopped(scene):
        return _ending(end(status, STOPPED, scene.now), scene)
    return _advance_tasks(status, scene)


def _creation_requested(status: FrameworkStatus, scene: Scene) -> Move:
    """Inherited from FrameworkController. We count the answer to a create as having seen the ConfigMap."""
    if recorded_config_map(status, scene):
        return _alive(moved(status, State.PREPARING, scene.now), scene)
    deadline = after(status.transition_time, scene.config.object_local_cache_creation_timeout_sec)
    if scene.now < deadline and not _is_stopped(scene):
        return Move(status, deadline)
    never_seen = codes.CONFIG_MAP_NEVER_SEEN.because("the ConfigMap was created and never seen")
    return _ending(end(status, STOPPED if _is_stopped(scene) else never_seen, scene.now), scene)


def _alive(status: FrameworkStatus, scene: Scene) -> Move:
    config_map = recorded_config_map(status, scene)
    outcome: Completion | None
    if config_map is None or is_deleting(config_map):
        outcome = codes.CONFIG_MAP_DELETED.because("somebody else deleted the attempt's ConfigMap")
    else:
        outcome = STOPPED if _is_stopped(scene) else completion.outcome_of(status, scene)
    if outcome:
        return _ending(end(status, outcome, scene.now), scene)

    unfinished = {task.instance_uid for _, task in status.tasks() if task.state is not State.COMPLETED}
    status, wake_at = _advance_tasks(status, scene)
    if any(task.state is State.RUNNING and not task.deletion_pending for _, task in status.tasks()):
        status = moved(status, State.RUNNING, scene.now)
    if outcome := completion.outcome_of(status, scene, just_completed=unfinished):
        return _ending(end(status, outcome, scene.now), scene)
    return Move(status, wake_at)


def _ending(status: FrameworkStatus, scene: Scene) -> Move:
    status, _ = _advance_tasks(status, scene)
    config_map = scene.config_map
    # A ConfigMap that was deleted in the background, as kubectl does it, goes before its pods.
    if config_map is None and not scene.pods:
        return Move(_concluded(status, scene))
    if config_map and not is_deleting(config_map):
        return Move(status)
    quiet_until = after(status.transition_time, QUIET_SECONDS)
    if not scene.pods and status.state is not State.DELETING and scene.now < quiet_until:
        return Move(status, quiet_until)
    return Move(moved(status, State.DELETING, scene.now))


def _attempt_completed(status: FrameworkStatus, scene: Scene) -> Move:
    due = retry_due(status)
    if due is None or not is_still_retried(status, scene.spec.retry_policy):
        return Move(_concluded(status, scene))
    if scene.deleting:
        return Move(status)
    if scene.now < due and not _is_stopped(scene):
        return Move(status, due)
    return Move(retried(status, scene.spec.retry_policy, _new_attempt(scene)))


def _completed(status: FrameworkStatus, _: Scene) -> Move:
    return Move(status)


_TRANSITIONS: dict[State, Callable[[FrameworkStatus, Scene], Move]] = {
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


def _advance_tasks(status: FrameworkStatus, scene: Scene) -> Move:
    policies = {} if status.outcome else {role.name: role.task.retry_policy for role in scene.spec.task_roles}
    wake_ups = []

    def advanced(role: str, task: Task) -> Task:
        policy = None if task.deletion_pending else policies.get(role)
        move = tasks.advance(task, tasks.Situation(scene, scene.pods.get(task.attempt_status.pod_name), policy, role))
        wake_ups.append(move.wake_at)
        return move.task

    status = with_tasks(status, advanced)
    return Move(status, earliest(*wake_ups))


def _concluded(status: FrameworkStatus, scene: Scene) -> FrameworkStatus:
    policy, outcome, config = scene.spec.retry_policy, status.outcome, scene.config
    delay = 0
    if outcome and is_retried_for_free(policy, outcome) and Attribute.CONFLICT in outcome.type.attributes:
        delay = scene.dice.randint(config.min_conflict_delay, config.max_conflict_delay)
    return concluded(status, policy if _may_retry(status, scene) else None, scene.now, delay)


def _may_retry(status: FrameworkStatus, scene: Scene) -> bool:
    """Not if a rule of the task that ended the attempt says otherwise."""
    if status.outcome is None or (trigger := status.outcome.trigger) is None:
        return True
    return all(
        scene.options.reaction(role.name, task.outcome) in (None, Reaction.RETRY_FRAMEWORK)
        for role, task in status.tasks()
        if (role.name, task.index) == (trigger.task_role_name, trigger.task_index)
    )


def _new_attempt(scene: Scene) -> FrameworkAttempt:
    roles = scaling.rescaled([], scene)
    return FrameworkAttempt(start_time=scene.now, config_map_name=config_map_name(scene.name), task_role_statuses=roles)


def _is_stopped(scene: Scene) -> bool:
    return scene.spec.execution_type is ExecutionType.STOP
