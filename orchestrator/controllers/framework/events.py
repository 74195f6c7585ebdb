"""What a change of status means to people: history, Events and metrics. All are derived, so each counts once."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework.status import Completion, Failure, FrameworkStatus, State, Task
from orchestrator.api.wording import and_more
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.classify import shortened
from orchestrator.kube.objects.notices import Notice
from orchestrator.sdk import Increment, Metric

HISTORY_LENGTH = 10
_DIAGNOSTICS_KEPT = 500

COMPLETED = Metric("orchestrator_framework_completed", "counter", "Completed frameworks, by outcome.")
TASK_ATTEMPTS = Metric("orchestrator_framework_task_attempts", "counter", "Ended task attempts, by outcome.")
RETRIES = Metric("orchestrator_framework_retries", "counter", "Retries begun, of frameworks and of tasks.")
CREATION_ERRORS = Metric("orchestrator_framework_creation_errors", "counter", "Creates that failed, by HTTP status.")
METRICS = (COMPLETED, TASK_ATTEMPTS, RETRIES, CREATION_ERRORS)


class TaskChange(NamedTuple):
    name: str
    before: Task
    after: Task

    @property
    def new_outcome(self) -> Completion | None:
        return None if self.before.outcome else self.after.outcome

    def entered(self, state: State) -> bool:
        return self.after.state is state and self.before.state is not state


class StatusChange:
    """The difference between two statuses of one framework."""

    def __init__(self, before: FrameworkStatus, after: FrameworkStatus) -> None:
        self._before, self._after = before, after
        earlier = {task.instance_uid: task for _, task in before.tasks()}
        self._tasks = [
            TaskChange(f"{role.name}-{task.index}", earlier[task.instance_uid], task)
            for role, task in after.tasks()
            if earlier.get(task.instance_uid, task) is not task
        ]

    def failures(self, now: datetime) -> list[tuple[Failure, Task | None]]:
        """New entries for the history, each with its task."""
        found: list[tuple[Failure, Task | None]] = []
        for change in self._tasks:
            if (outcome := change.new_outcome) and _is_real_failure(outcome):
                attempt = change.after.attempt_status
                fields = {"task": change.name, "task_attempt": attempt.id, "node": attempt.pod_node_name or None}
                found.append((self._failure(outcome, now).but(**fields), change.after))
        # An outcome with a trigger repeats that task's entry.
        if (
            not self._before.outcome
            and (outcome := self._after.outcome)
            and _is_real_failure(outcome)
            and not outcome.trigger
        ):
            found.append((self._failure(outcome, now), None))
        return found[-HISTORY_LENGTH:]

    def notices(self) -> Iterator[Notice]:
        after, outcome = self._after, self._after.outcome
        for reason, state in (("TaskRetrying", State.ATTEMPT_COMPLETED), ("TaskFailed", State.COMPLETED)):
            failed = [each for each in self._tasks if each.entered(state) and _is_real_failure(each.after.outcome)]
            # The framework's own Event will name the task that ended it.
            if failed and not outcome:
                first = failed[0]
                yield Notice(
                    reason, f"task {first.name}{and_more(len(failed))}: {_described(first.after.outcome)}", True
                )
        if after.state is self._before.state or outcome is None:
            return
        if after.state is State.ATTEMPT_COMPLETED:
            delay = after.retry_policy_status.retry_delay_sec
            yield Notice("Retrying", f"next attempt in {delay} s, after {_described(outcome)}", outcome.failed)
        elif after.state is State.COMPLETED:
            yield self._final_notice(outcome)

    def increments(self) -> Iterator[Increment]:
        for change in self._tasks:
            if outcome := change.new_outcome:
                yield from TASK_ATTEMPTS.count(type=outcome.type.name, phrase=outcome.phrase)
            if change.after.attempt_status.id > change.before.attempt_status.id:
                yield from RETRIES.count(level="task")
        if self._after.attempt_status.id > self._before.attempt_status.id:
            yield from RETRIES.count(level="framework")
        outcome = self._after.outcome
        if outcome and self._after.state is State.COMPLETED and self._before.state is not State.COMPLETED:
            yield from COMPLETED.count(type=outcome.type.name, phrase=outcome.phrase)

    def _final_notice(self, outcome: Completion) -> Notice:
        if outcome.failed:
            return (
                Notice("Failed", _described(outcome), True)
                if _is_real_failure(outcome)
                else Notice("Stopped", _described(outcome))
            )
        message = outcome.trigger.message if outcome.trigger else outcome.diagnostics
        for role, task in self._after.tasks():
            if _is_real_failure(task.outcome):
                return Notice(
                    "Succeeded", f"{message}; task {role.name}-{task.index}: {_described(task.outcome)}", True
                )
        return Notice("Succeeded", message)

    def _failure(self, outcome: Completion, now: datetime) -> Failure:
        return Failure(
            time=now,
            framework_attempt=self._after.attempt_status.id,
            code=outcome.code,
            phrase=outcome.phrase,
            diagnostics=shortened(outcome.diagnostics, _DIAGNOSTICS_KEPT),
        )


def _is_real_failure(outcome: Completion | None) -> bool:
    return outcome is not None and outcome.failed and outcome.code not in codes.REQUESTED


def _described(outcome: Completion | None) -> str:
    if outcome is None:
        return ""
    trigger = outcome.trigger
    source = f" from task {trigger.task_role_name}-{trigger.task_index}" if trigger else ""
    return f"{outcome.summary}{source}: {shortened(outcome.diagnostics, _DIAGNOSTICS_KEPT + 100)}"
