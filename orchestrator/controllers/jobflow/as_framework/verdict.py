"""A Framework's status as the phase that Volcano would give its Job."""

from collections import Counter
from functools import cached_property

from orchestrator.api.framework.options import FrameworkOptions
from orchestrator.api.framework.status import ATTEMPT_ENDED_CODE, STOPPED_CODE, FrameworkStatus, State, Task
from orchestrator.controllers.jobflow.as_framework.terms import Terms
from orchestrator.kube.objects.shapes import Object

_AFTER_ACTION = {"CompleteJob": "Completed", "TerminateJob": "Terminated", "AbortJob": "Aborted"}
_ON_THE_WAY = {"Completed": "Completing", "Terminated": "Terminating", "Aborted": "Aborting", "Failed": "Restarting"}


def _pod_phase(task: Task) -> str | None:
    if task.outcome:
        return ("Failed" if task.outcome.failed else "Succeeded") if task.outcome.pod else None
    return {State.PREPARING: "Pending", State.RUNNING: "Running"}.get(task.state)


class Verdict:
    def __init__(self, terms: Terms, options: FrameworkOptions, status: FrameworkStatus) -> None:
        self._terms, self._options, self._status = terms, options, status
        self._pods = {role.name: Counter(filter(None, map(_pod_phase, role.task_statuses))) for role in status.roles}
        self._all = sum(self._pods.values(), Counter[str]())

    @property
    def phase(self) -> str:
        status = self._status
        if status.state is State.COMPLETED:
            return self._ending()
        if status.state is State.ATTEMPT_COMPLETED:
            return "Restarting"
        if status.outcome or self.must_stop:
            ending = self._ending()
            is_plain_failure = ending == "Failed" and status.outcome and not status.outcome.failed
            return "Completing" if is_plain_failure else _ON_THE_WAY[ending]
        started = self._all.total() - self._all["Pending"]
        return "Running" if started and started >= self._terms.minimum else "Pending"

    @property
    def must_stop(self) -> bool:
        """These two limits span all roles, which a Framework's own policies cannot."""
        return self._status.outcome is None and (self._has_enough_successes or self._is_out_of_restarts)

    @property
    def task_counts(self) -> Object:
        tasks = self._terms.tasks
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
        is_one_too_many = self._trigger_action is not None and self._trigger_action.startswith("Restart")
        return min(self._restarts + is_one_too_many, self._terms.attempts)

    @cached_property
    def _restarts(self) -> int:
        subjects = (self._status, *(task for _, task in self._status.tasks()))
        return sum(each.retry_policy_status.accountable_retried_count for each in subjects)

    @property
    def _is_out_of_restarts(self) -> bool:
        return self._restarts >= self._terms.attempts

    @property
    def _has_enough_successes(self) -> bool:
        return self._terms.min_success is not None and self._all["Succeeded"] >= self._terms.min_success

    @cached_property
    def _trigger_action(self) -> str | None:
        """The action of the policy that ended the attempt."""
        outcome = self._status.outcome
        if outcome is None or outcome.trigger is None:
            return None
        name, index = outcome.trigger.task_role_name, outcome.trigger.task_index
        if outcome.failed:
            task = next(task for role, task in self._status.tasks() if (role.name, task.index) == (name, index))
            rule = self._options.roles[name].rule_for(task.outcome) if name in self._options.roles else None
            return rule.note if rule else None
        terms = self._terms.tasks.get(name)
        return terms.on_completed if terms and self._pods[name]["Succeeded"] >= terms.replicas else None

    def _ending(self) -> str:
        outcome, terms = self._status.outcome, self._terms
        if self._trigger_action in _AFTER_ACTION:
            return _AFTER_ACTION[self._trigger_action]
        if self._has_enough_successes:
            return "Completed"
        if outcome is None or outcome.failed:
            by_hand = outcome and outcome.code == STOPPED_CODE and not self._is_out_of_restarts
            return "Terminated" if by_hand else "Failed"
        succeeded = {role: self._pods.get(role, Counter())["Succeeded"] for role in terms.tasks}
        tasks_count = terms.minimum >= sum(task.minimum for task in terms.tasks.values())
        falls_short = tasks_count and any(succeeded[role] < task.minimum for role, task in terms.tasks.items())
        return "Failed" if falls_short or terms.min_success or self._all["Succeeded"] < terms.minimum else "Completed"
