"""The completion policy: when a framework's tasks end its attempt, and with what outcome."""

from collections.abc import Container, Iterator
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework.options import Reaction
from orchestrator.api.framework.spec import RoleSpec
from orchestrator.api.framework.status import Completion, FrameworkStatus, State, Trigger
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.failures import codes


class _Finished(NamedTuple):
    order: tuple[datetime, bool, int]
    role: str
    task_index: int
    outcome: Completion

    def trigger(self, message: str) -> Trigger:
        return Trigger(message=message, task_role_name=self.role, task_index=self.task_index)


def outcome_of(status: FrameworkStatus, scope: Scope, just_completed: Container[str] = ()) -> Completion | None:
    """Times are in whole seconds, so the UIDs in `just_completed` tell which tasks of one second came last."""
    finished = sorted(
        (
            _Finished(
                (task.completion_time or task.transition_time, task.instance_uid in just_completed, position),
                role.name,
                task.index,
                task.outcome,
            )
            for position, (role, task) in enumerate(status.tasks())
            if task.state is State.COMPLETED and not task.deletion_pending and task.outcome
        ),
        key=lambda each: each.order,
    )
    counted_tasks = [
        each for each in finished if scope.options.reaction(each.role, each.outcome) is not Reaction.IGNORE
    ]
    if met := [each for role in scope.spec.task_roles for each in _thresholds_met(role, counted_tasks)]:
        task, message = min(met, key=lambda each: each[0].order)
        return task.outcome.but(pod=None, trigger=task.trigger(message))
    if finished and len(finished) >= scope.spec.task_count:
        failed = sum(each.outcome.failed for each in finished)
        message = f"all tasks are completed: {len(finished) - failed} succeeded and {failed} failed"
        return codes.SUCCEEDED.because(message).but(trigger=finished[-1].trigger(message))
    return None


def _thresholds_met(role: RoleSpec, finished: list[_Finished]) -> Iterator[tuple[_Finished, str]]:
    policy = role.framework_attempt_completion_policy
    for failed, field, threshold in (
        (True, "minFailedTaskCount", policy.min_failed_task_count),
        (False, "minSucceededTaskCount", policy.min_succeeded_task_count),
    ):
        counted = [each for each in finished if each.role == role.name and each.outcome.failed == failed]
        if 1 <= threshold <= len(counted):
            yield counted[threshold - 1], f"role {role.name} reached its {field} of {threshold}"
