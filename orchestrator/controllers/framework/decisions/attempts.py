"""A framework's side of `state_machine.py`."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from orchestrator.api.framework.options import Reaction
from orchestrator.api.framework.spec import ExecutionType, RetryPolicy
from orchestrator.api.framework.status import Attribute, Completion, FrameworkAttempt, FrameworkStatus, State, Task
from orchestrator.api.moments import earliest
from orchestrator.controllers.framework.decisions import completion, scaling, tasks
from orchestrator.controllers.framework.decisions.lifecycle import (
    QUIET_SECONDS,
    after,
    amended,
    concluded,
    ended,
    has_reached,
    if_recorded,
    is_retried_for_free,
    moved,
    with_child,
)
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.decisions.state_machine import Move, StateMachine
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.shapes import CachedChild
from orchestrator.kube.objects.frameworks import config_map_name
from orchestrator.kube.objects.meta import is_deleting, name_of, uid_of
from orchestrator.kube.objects.pods import is_finished

STOPPED = codes.STOPPED.because("executionType is Stop")


def first_status(scope: Scope) -> FrameworkStatus:
    return FrameworkStatus(start_time=scope.now, transition_time=scope.now, attempt_status=_new_attempt(scope))


def advance(status: FrameworkStatus, scope: Scope) -> Move[FrameworkStatus]:
    """One step from a stored status. Whatever it changes must be stored before the next."""
    roles = status.roles
    if not has_reached(status, State.DELETION_PENDING):
        roles = scaling.rescaled(roles, scope)
    elif not has_reached(status, State.ATTEMPT_COMPLETED):
        roles = scaling.with_current_timeouts(roles, scope)
    if roles != status.roles:
        return Move(amended(status, task_role_statuses=roles))
    return _FrameworkMachine(scope).step(status)


def created(status: FrameworkStatus, config_map: CachedChild, now: datetime) -> FrameworkStatus:
    return with_child(amended(status, config_map_uid=uid_of(config_map)), config_map, now)


def end(status: FrameworkStatus, outcome: Completion, now: datetime) -> FrameworkStatus:
    """Records the attempt's outcome, and ends every task that has none."""
    cut_short = codes.ATTEMPT_ENDED.because("the framework's attempt ended")
    return with_tasks(ended(status, outcome, now), lambda _, task: ended(task, cut_short, now))


def with_tasks(status: FrameworkStatus, change: Callable[[str, Task], Task]) -> FrameworkStatus:
    """`change` is given each task and the name of its role."""
    roles = [role.but(task_statuses=[change(role.name, task) for task in role.task_statuses]) for role in status.roles]
    return amended(status, task_role_statuses=roles)


def recorded_config_map(status: FrameworkStatus, scope: Scope) -> CachedChild | None:
    return if_recorded(scope.config_map, status.attempt_status.config_map_uid)


class _FrameworkMachine(StateMachine[FrameworkStatus, CachedChild]):
    never_seen = codes.CONFIG_MAP_NEVER_SEEN.because("the ConfigMap was created and never seen")
    deleted = codes.CONFIG_MAP_DELETED.because("somebody else deleted the attempt's ConfigMap")

    def creation_pending(self, status: FrameworkStatus) -> Move[FrameworkStatus]:
        if stop := self.requested_stop():
            return self.end(status, stop)
        return _advance_tasks(status, self.scope)

    def active(self, status: FrameworkStatus, child: CachedChild) -> Move[FrameworkStatus]:
        scope = self.scope
        if outcome := completion.outcome_of(status, scope):
            return self.end(status, outcome)

        unfinished = {task.instance_uid for _, task in status.tasks() if task.state is not State.COMPLETED}
        status, wake_at = _advance_tasks(status, scope)
        if any(task.state is State.RUNNING and not task.deletion_pending for _, task in status.tasks()):
            status = moved(status, State.RUNNING, scope.now)
        if outcome := completion.outcome_of(_without_ended_pods(status, scope), scope, just_completed=unfinished):
            return self.end(status, outcome)
        return Move(status, wake_at)

    def deleting(self, status: FrameworkStatus) -> Move[FrameworkStatus]:
        scope, config_map = self.scope, self.scope.config_map
        status, _ = _advance_tasks(status, scope)
        # A ConfigMap that was deleted in the background, as kubectl does it, goes before its pods.
        if config_map is None and not scope.pods:
            return Move(self.conclude(status))
        if config_map and not is_deleting(config_map):
            return Move(status)
        quiet_until = after(status.transition_time, QUIET_SECONDS)
        if not scope.pods and status.state is not State.DELETING and scope.now < quiet_until:
            return Move(status, quiet_until)
        return Move(moved(status, State.DELETING, scope.now))

    def recorded_child(self, status: FrameworkStatus) -> CachedChild | None:
        return recorded_config_map(status, self.scope)

    def with_outcome(self, status: FrameworkStatus, outcome: Completion) -> FrameworkStatus:
        return end(status, outcome, self.scope.now)

    def retry_policy(self, status: FrameworkStatus) -> RetryPolicy:
        return self.scope.spec.retry_policy

    def conclude(self, status: FrameworkStatus) -> FrameworkStatus:
        scope, policy, outcome = self.scope, self.retry_policy(status), status.outcome
        delay = 0
        if outcome and is_retried_for_free(policy, outcome) and Attribute.CONFLICT in outcome.type.attributes:
            delay = scope.rng.randint(scope.config.min_conflict_delay, scope.config.max_conflict_delay)
        return concluded(status, policy if _may_retry(status, scope) else None, scope.now, delay)

    def next_attempt(self, status: FrameworkStatus) -> FrameworkAttempt:
        return _new_attempt(self.scope)

    def requested_stop(self) -> Completion | None:
        return STOPPED if self.scope.spec.execution_type is ExecutionType.STOP else None

    def holds_retries(self) -> bool:
        return self.scope.deleting


def _advance_tasks(status: FrameworkStatus, scope: Scope) -> Move[FrameworkStatus]:
    policies = {} if status.outcome else {role.name: role.task.retry_policy for role in scope.spec.task_roles}
    wake_ups = []

    def advanced(role: str, task: Task) -> Task:
        policy = None if task.deletion_pending else policies.get(role)
        move = tasks.advance(task, role, scope.pods.get(task.attempt_status.pod_name), policy, scope)
        wake_ups.append(move.wake_at)
        return move.status

    status = with_tasks(status, advanced)
    return Move(status, earliest(*wake_ups))


def _without_ended_pods(status: FrameworkStatus, scope: Scope) -> FrameworkStatus:
    """As it will be in a moment, since a pod that has ended goes as soon as it is deleted. That saves a write."""
    ended_tasks = (task.attempt_status.pod_name for _, task in status.tasks() if task.outcome)
    pods = (scope.pods[name] for name in ended_tasks if name in scope.pods)
    going = {name_of(pod) for pod in pods if is_finished(pod) and not pod["metadata"].get("finalizers")}
    if not going:
        return status
    staying = {name: pod for name, pod in scope.pods.items() if name not in going}
    return _advance_tasks(status, replace(scope, pods=staying)).status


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
