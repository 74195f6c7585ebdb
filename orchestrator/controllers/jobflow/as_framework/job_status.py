"""A Framework's status as the phase that Volcano would give its Job."""

from collections import Counter

from orchestrator.api.caching import cached_property
from orchestrator.api.framework.options import FrameworkOptions
from orchestrator.api.framework.status import ATTEMPT_ENDED_CODE, STOPPED_CODE, FrameworkStatus, State, Task
from orchestrator.controllers.jobflow.as_framework.job_spec import RESTARTS, Action
from orchestrator.controllers.jobflow.as_framework.job_summary import JobSummary
from orchestrator.controllers.jobflow.as_framework.policies import action_of
from orchestrator.kube.objects.shapes import JsonObject

_AFTER_ACTION: dict[Action, str] = {"CompleteJob": "Completed", "TerminateJob": "Terminated", "AbortJob": "Aborted"}
_TRANSITIONAL_PHASE = {
    "Completed": "Completing",
    "Terminated": "Terminating",
    "Aborted": "Aborting",
    "Failed": "Restarting",
}


def _pod_phase(task: Task) -> str | None:
    if task.outcome:
        return ("Failed" if task.outcome.failed else "Succeeded") if task.outcome.pod else None
    return {State.PREPARING: "Pending", State.RUNNING: "Running"}.get(task.state)


class JobStatus:
    def __init__(self, summary: JobSummary, options: FrameworkOptions, status: FrameworkStatus) -> None:
        self._summary, self._options, self._status = summary, options, status
        self._pods = {role.name: Counter(filter(None, map(_pod_phase, role.task_statuses))) for role in status.roles}
        self._all = sum(self._pods.values(), Counter[str]())

    @property
    def phase(self) -> str:
        status = self._status
        if status.state is State.COMPLETED:
            return self._final_phase()
        if status.state is State.ATTEMPT_COMPLETED:
            return "Restarting"
        if status.outcome or self.must_stop:
            final = self._final_phase()
            is_plain_failure = final == "Failed" and status.outcome and not status.outcome.failed
            return "Completing" if is_plain_failure else _TRANSITIONAL_PHASE[final]
        started = self._all.total() - self._all["Pending"]
        return "Running" if started and started >= self._summary.minimum else "Pending"

    @property
    def must_stop(self) -> bool:
        """These two limits span all roles, which a Framework's own policies cannot."""
        return self._status.outcome is None and (self._has_enough_successes or self._is_out_of_restarts)

    @property
    def task_counts(self) -> JsonObject:
        tasks = self._summary.tasks
        return {tasks[role].name: {"phase": dict(pods)} for role, pods in self._pods.items() if pods and role in tasks}

    @property
    def cause(self) -> str:
        for _, task in self._status.tasks():
            if task.outcome and task.outcome.failed and task.outcome.code != ATTEMPT_ENDED_CODE:
                return f"pod {task.attempt_status.pod_name}: {task.outcome.summary}: {task.outcome.diagnostics:.500}"
        return self._status.outcome.diagnostics if self._status.outcome else ""

    @property
    def retry_count(self) -> int:
        """Volcano also counts the restart that is one too many."""
        is_one_too_many = self._trigger_action in RESTARTS
        return min(self._restarts + is_one_too_many, self._summary.attempts)

    @cached_property
    def _restarts(self) -> int:
        subjects = (self._status, *(task for _, task in self._status.tasks()))
        return sum(each.retry_policy_status.accountable_retried_count for each in subjects)

    @property
    def _is_out_of_restarts(self) -> bool:
        return self._restarts >= self._summary.attempts

    @property
    def _has_enough_successes(self) -> bool:
        return self._summary.min_success is not None and self._all["Succeeded"] >= self._summary.min_success

    @cached_property
    def _trigger_action(self) -> Action | None:
        """The action of the policy that ended the attempt."""
        outcome = self._status.outcome
        if outcome is None or outcome.trigger is None:
            return None
        name, index = outcome.trigger.task_role_name, outcome.trigger.task_index
        if outcome.failed:
            task = next(task for role, task in self._status.tasks() if (role.name, task.index) == (name, index))
            rule = self._options.roles[name].rule_for(task.outcome) if name in self._options.roles else None
            return action_of(rule) if rule else None
        wanted = self._summary.tasks.get(name)
        return wanted.on_completed if wanted and self._pods[name]["Succeeded"] >= wanted.replicas else None

    def _final_phase(self) -> str:
        outcome, summary = self._status.outcome, self._summary
        if self._trigger_action in _AFTER_ACTION:
            return _AFTER_ACTION[self._trigger_action]
        if self._has_enough_successes:
            return "Completed"
        if outcome is None or outcome.failed:
            by_hand = outcome and outcome.code == STOPPED_CODE and not self._is_out_of_restarts
            return "Terminated" if by_hand else "Failed"
        succeeded = {role: self._pods.get(role, Counter())["Succeeded"] for role in summary.tasks}
        tasks_count = summary.minimum >= sum(task.minimum for task in summary.tasks.values())
        falls_short = tasks_count and any(succeeded[role] < task.minimum for role, task in summary.tasks.items())
        return (
            "Failed" if falls_short or summary.min_success or self._all["Succeeded"] < summary.minimum else "Completed"
        )
