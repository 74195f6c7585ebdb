"""Volcano's lifecycle policies as a role's rules."""

from typing import get_args

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.options import Reaction, Rule
from orchestrator.controllers.jobflow.as_framework.job_spec import RESTARTS, Action, JobSpec, Policy, Task

_ACTIONS: dict[str, Action] = {action: action for action in get_args(Action)}


def rules_for(job: JobSpec, task: Task, first_container: str | None) -> list[Rule]:
    """The first that matches wins. With no policy, Volcano leaves a failed pod and replaces a deleted one."""
    rules = []
    for field, policy in _in_order(job, task):
        wanted = {"then": _reaction(job, task, policy, field), "note": policy.action} if _is_about_pods(policy) else {}
        if policy.covers("PodFailed"):
            rules.append(Rule.parse({"when": "PodFailed", **wanted}))
        if policy.covers("PodEvicted"):
            rules.append(Rule.parse({"when": "PodDeleted", **wanted}))
        if policy.exit_code is not None:
            ending = {"container": first_container, "exitCode": policy.exit_code}
            rules.append(Rule.parse({"when": "PodFailed", **ending, **wanted}))
    return [
        *rules,
        Rule(when="PodFailed", then=Reaction.IGNORE),
        Rule(when="PodDeleted", then=Reaction.RECREATE),
        Rule(when="PodRefused", then=Reaction.END),
    ]


def action_of(rule: Rule) -> Action | None:
    """A rule that was made from a policy stores Volcano's name for the action as its note."""
    return _ACTIONS.get(rule.note)


def on_completed(job: JobSpec, task: Task) -> Action | None:
    for field, policy in _in_order(job, task):
        if policy.covers("TaskCompleted"):
            if policy.action in RESTARTS:
                raise InvalidInput(f"{field}: {policy.action} after TaskCompleted, which * includes, needs Volcano")
            return policy.action
    return None


def _in_order(job: JobSpec, task: Task) -> list[tuple[str, Policy]]:
    own = [(f"tasks[{job.tasks.index(task)}].policies[{n}]", policy) for n, policy in enumerate(task.policies)]
    return [*own, *((f"policies[{n}]", policy) for n, policy in enumerate(job.policies))]


def _is_about_pods(policy: Policy) -> bool:
    return policy.covers("PodFailed") or policy.covers("PodEvicted") or policy.exit_code is not None


def _reaction(job: JobSpec, task: Task, policy: Policy, field: str) -> Reaction:
    if policy.action not in RESTARTS:
        return Reaction.END
    if policy.action == "RestartJob" or (policy.action == "RestartTask" and len(job.tasks) == 1):
        return Reaction.RETRY_FRAMEWORK
    if policy.action == "RestartTask" and task.replicas > 1:
        raise InvalidInput(f"{field}.action: RestartTask of several pods, beside other tasks, needs Volcano")
    return Reaction.RETRY_TASK
