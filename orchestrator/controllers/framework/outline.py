"""A Framework as a grid of its tasks."""

from collections.abc import Sequence

from orchestrator.api.framework.status import State, Task
from orchestrator.controllers.framework.decisions.lifecycle import has_reached
from orchestrator.controllers.framework.failures.codes import REQUESTED
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.runtime.outline import Outline, Part, Sketch, Tone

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


def _draw(framework: Unstructured, _: Sequence[object]) -> Sketch:
    status = frameworks.status_of(framework)
    if status is None:
        return Sketch("not begun", "idle")
    grid = {
        role.name: [
            Part(f"{role.name}-{task.index}", (group := group_of(task)), GROUPS[group]) for task in role.task_statuses
        ]
        for role in status.roles
    }
    detail = f"attempt {status.attempt_status.id}"
    if status.state is State.COMPLETED and (outcome := status.outcome):
        return Sketch(status.state, "bad" if outcome.failed else "good", f"{detail}: {outcome.summary}", grid)
    return Sketch(status.state, "busy", detail, grid)


OUTLINE = Outline("Frameworks", frameworks.FRAMEWORK, _draw)
