"""A Framework as a grid of its tasks."""

from collections.abc import Sequence

from orchestrator.api.framework.status import FrameworkStatus, State, Task
from orchestrator.api.sketch import Fault, Part, Sketch, Tone
from orchestrator.api.wording import counted
from orchestrator.controllers.framework.decisions.lifecycle import has_reached
from orchestrator.controllers.framework.failures.codes import REQUESTED
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.shapes import Unstructured

FAILURES_SHOWN = 3
LOG_LINES_SHOWN = 10
# Most notable first.
GROUPS: dict[str, Tone] = {
    "failed": "bad",
    "ending": "warn",
    "starting": "idle",
    "running": "busy",
    "stopped": "idle",
    "succeeded": "good",
}


def group_of(task: Task) -> str:
    if task.state is State.COMPLETED and task.outcome:
        return "stopped" if task.outcome.code in REQUESTED else "failed" if task.outcome.failed else "succeeded"
    if has_reached(task, State.DELETION_PENDING):
        return "ending"
    return "running" if task.state is State.RUNNING else "starting"


def failed_tasks(status: FrameworkStatus) -> int:
    return sum(group_of(task) == "failed" for _, task in status.tasks())


def ending_of(status: FrameworkStatus) -> str:
    """Its completion policy can let a Framework succeed whatever its tasks did, as that of a JobFlow's step does."""
    if not (outcome := status.outcome):
        return ""
    failed = 0 if outcome.failed else failed_tasks(status)
    return (
        f"{counted(failed, 'task')} failed, which its policy counts as {outcome.summary}" if failed else outcome.summary
    )


def latest_faults(status: FrameworkStatus) -> list[Fault]:
    return [
        Fault(
            each.task or f"attempt {each.framework_attempt}",
            each.node,
            f"{each.phrase} ({each.code})",
            "\n".join((each.log or "").splitlines()[-LOG_LINES_SHOWN:]) or each.diagnostics,
        )
        for each in status.orchestrator.history[-FAILURES_SHOWN:]
    ]


def draw(framework: Unstructured, _: Sequence[object]) -> Sketch:
    status = frameworks.status_of(framework)
    if status is None:
        return Sketch("not begun", "idle")
    grid = {
        role.name: [
            Part(f"{role.name}-{task.index}", (group := group_of(task)), GROUPS[group]) for task in role.task_statuses
        ]
        for role in status.roles
    }
    detail, faults = f"attempt {status.attempt_status.id}", latest_faults(status)
    if status.state is not State.COMPLETED or not (outcome := status.outcome):
        return Sketch(status.state, "busy", detail, grid, faults=faults)
    tone: Tone = "bad" if outcome.failed or failed_tasks(status) else "good"
    return Sketch(status.state, tone, f"{detail}: {ending_of(status)}", grid, faults=faults)
