"""A Framework as tables of roles, tasks and failures."""

from collections import Counter

from orchestrator.api.framework.status import Failure, FrameworkStatus, Lifecycle, Role, State
from orchestrator.cli.views.output import table_lines
from orchestrator.cli.views.screen import Description
from orchestrator.controllers.framework.decisions.lifecycle import retry_due
from orchestrator.controllers.framework.outline import FAILURES_SHOWN, GROUPS, LOG_LINES_SHOWN, ending_of, group_of
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.meta import full_name_of
from orchestrator.kube.objects.shapes import Unstructured

_TASKS_SHOWN = 30


def describe(framework: Unstructured, every_task: bool) -> Description:
    status = frameworks.status_of(framework)
    facts = [("Framework:", full_name_of(framework))]
    if status is None:
        hint = "none yet; is `orchestrator up --controllers framework` running?"
        return Description(table_lines([*facts, ("State:", hint)]), is_final=False)
    facts += [("State:", _state(status)), ("Attempt:", _attempt(status))]
    if framework.get("spec", {}).get("executionType") == "Create" and status.state is State.CREATION_PENDING:
        facts.append(("Waiting for:", "spec.executionType to become Start"))
    if outcome := status.outcome:
        facts.append(("Outcome:", f"{ending_of(status)}: {outcome.diagnostics}"))
        if trigger := outcome.trigger:
            facts.append(("Ended by:", f"task {trigger.task_role_name}-{trigger.task_index}; {trigger.message}"))
    lines = table_lines(facts)
    if status.roles:
        lines += ["", *_roles(status.roles), "", *_tasks(status, every_task)]
    if history := status.orchestrator.history:
        lines += ["", "Latest failures:", *(line for each in history[-FAILURES_SHOWN:] for line in _failure(each))]
    return Description(lines, is_final=status.state is State.COMPLETED)


def _state(target: Lifecycle) -> str:
    due = retry_due(target)
    return f"{target.state}, retrying at {due:%H:%M:%S} UTC" if due else target.state


def _attempt(target: Lifecycle) -> str:
    free = target.attempt_status.id - target.retry_policy_status.accountable_retried_count
    return f"{target.attempt_status.id}" + (f" ({free} free)" if free else "")


def _roles(roles: list[Role]) -> list[str]:
    columns = ("starting", "running", "ending", "succeeded", "failed", "stopped")
    rows = [("ROLE", "TASKS", *map(str.upper, columns))]
    for role in roles:
        counts = Counter(map(group_of, role.task_statuses))
        rows.append((role.name, str(len(role.task_statuses)), *(str(counts[column]) for column in columns)))
    return table_lines(rows)


def _tasks(status: FrameworkStatus, every_task: bool) -> list[str]:
    tasks = list(enumerate(status.tasks()))
    notable = sorted(tasks, key=lambda each: list(GROUPS).index(group_of(each[1][1])))[
        : None if every_task else _TASKS_SHOWN
    ]
    rows = [("TASK", "STATE", "ATTEMPT", "NODE", "IP", "OUTCOME")]
    for _, (role, task) in sorted(notable, key=lambda each: each[0]):
        attempt = task.attempt_status
        place = (attempt.pod_node_name or "-", attempt.pod_ip or "-")
        outcome = task.outcome.summary if task.outcome else "-"
        rows.append((f"{role.name}-{task.index}", _state(task), _attempt(task), *place, outcome))
    hidden = len(tasks) - len(notable)
    return [*table_lines(rows), *([f"and {hidden} more; --all lists them"] if hidden else [])]


def _failure(failure: Failure) -> list[str]:
    who = f"attempt {failure.framework_attempt}"
    if failure.task:
        who += f", task {failure.task} attempt {failure.task_attempt}" + (f" on {failure.node}" if failure.node else "")
    heading = f"  {failure.time:%Y-%m-%d %H:%M:%S}  {who}: {failure.phrase} ({failure.code})"
    details = [f"| {line}" for line in (failure.log or "").splitlines()[-LOG_LINES_SHOWN:]] or [failure.diagnostics]
    return [heading, *(f"    {line}" for line in details)]
