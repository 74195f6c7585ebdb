"""Making the roles and tasks in a status follow the spec."""

from orchestrator.api.framework.spec import RoleSpec
from orchestrator.api.framework.status import Role, State, Task, TaskAttempt
from orchestrator.controllers.framework.decisions.lifecycle import ended
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.failures import codes


def rescaled(roles: list[Role], scope: Scope) -> list[Role]:
    wanted = scope.spec.roles
    known = {role.name for role in roles}
    added = [Role(name=name, instance_uid=scope.new_uid()) for name in wanted if name not in known]
    resized = (_resized(role, wanted.get(role.name), scope) for role in (*roles, *added))
    return with_current_timeouts([role for role in resized if role.task_statuses or role.name in wanted], scope)


def with_current_timeouts(roles: list[Role], scope: Scope) -> list[Role]:
    """A role that has left the spec keeps the timeout that it last had."""
    timeouts = {role.name: role.task.pod_graceful_deletion_timeout_sec for role in scope.spec.task_roles}
    return [
        role.but(pod_graceful_deletion_timeout_sec=timeouts[role.name]) if role.name in timeouts else role
        for role in roles
    ]


def _resized(role: Role, spec: RoleSpec | None, scope: Scope) -> Role:
    number = spec.task_number if spec else 0
    tasks = list(role.task_statuses)
    while len(tasks) > number and _is_fully_removed(tasks[-1]):
        tasks.pop()
    for index, task in enumerate(tasks):
        if index < number and _is_fully_removed(task):
            tasks[index] = _new_task(role, index, scope)
        elif index >= number and not task.deletion_pending:
            scaled_away = codes.SCALED_DOWN.because("the task was scaled away")
            tasks[index] = ended(task, scaled_away, scope.now).but(deletion_pending=True)
    tasks += [_new_task(role, index, scope) for index in range(len(tasks), number)]
    return role.but(task_statuses=tasks)


def _is_fully_removed(task: Task) -> bool:
    return task.deletion_pending and task.state is State.COMPLETED


def _new_task(role: Role, index: int, scope: Scope) -> Task:
    now = scope.now
    attempt = TaskAttempt(start_time=now, pod_name=scope.pod_name(role.name, index))
    return Task(index=index, instance_uid=scope.new_uid(), start_time=now, transition_time=now, attempt_status=attempt)
