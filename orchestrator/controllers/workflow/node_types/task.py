"""A Task node: one pod, run once, and then the branches that its result selects."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from orchestrator.api.workflow import Branch, NodeSpec
from orchestrator.controllers.workflow import ancestors, manifests
from orchestrator.controllers.workflow.cached import TASK_PODS, TaskPod
from orchestrator.controllers.workflow.conditions import ACCOMPLISHED, is_finished, set_condition
from orchestrator.controllers.workflow.expressions.evaluation import holds
from orchestrator.controllers.workflow.expressions.syntax import ExpressionError
from orchestrator.controllers.workflow.node_types.children import Children
from orchestrator.controllers.workflow.scope import Scope
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects import pods
from orchestrator.kube.objects.deletion import BACKGROUND
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import created_at, is_deleting, name_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import JsonObject

LOST = -1
LOG_READ_BYTES = 64 * 1024
LOG_STORED_CHARACTERS = 4096
# About a minute of backoff. The machine that holds the log may be gone for good.
_LOG_ATTEMPTS = 10
_BRANCHES = "conditionalBranchesStatus"


def exit_code_in(status: JsonObject) -> int | None:
    """What a Task's node has recorded of its pod."""
    with suppress(ValueError, LookupError, TypeError):
        return int(json.loads(status[_BRANCHES]["context"][0])["exitCode"])
    return None


def exit_code_of(pod: TaskPod, container: str) -> int | None:
    """None while it runs. A pod that is stopped from outside is lost, whatever it then exits with."""
    if is_deleting(pod) and (pod["metadata"].get("deletionGracePeriodSeconds") or not pods.is_finished(pod)):
        return LOST
    if not pods.is_finished(pod):
        return None
    for each in pod["status"].get("containerStatuses", []):
        if each["name"] == container and (terminated := each.get("state", {}).get("terminated")):
            return terminated["exitCode"]
    return LOST


def selected(status: JsonObject) -> list[str] | None:
    """None until the branches have been evaluated. Chaos Mesh leaves one that it cannot evaluate Unknown for ever."""
    recorded = status.get(_BRANCHES) or {}
    results = [(each["target"], each["evaluationResult"]) for each in recorded.get("branches") or []]
    if not recorded.get("context") or any(result == "Unknown" for _, result in results):
        return None
    return [target for target, result in results if result == "True"]


class Task:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def sync(self, spec: NodeSpec) -> None:
        scope = self._scope
        if selected(scope.status) is None and not is_finished(scope.desired):
            set_condition(scope.status, ACCOMPLISHED, False)
            self._run_pod(spec.task.container["name"] if spec.task else "", spec.conditional_branches)
        if (targets := selected(scope.status)) is not None:
            Children(scope, targets).sync()

    def clean_up(self, live: bool) -> None:
        """A pod that has ended is kept, for its log."""
        found: Mapping[str, TaskPod] = self._scope.owned_live(POD) if live else self._scope.owned(TASK_PODS)
        for pod in found.values():
            if not pods.is_finished(pod) and not is_deleting(pod):
                self._scope.cluster.delete(POD, pod, **BACKGROUND)

    def _run_pod(self, container: str, branches: Sequence[Branch]) -> None:
        scope, name = self._scope, manifests.resource_name(self._scope.obj)
        found: Mapping[str, TaskPod] = scope.owned(TASK_PODS) or scope.owned_live(POD, [name])
        pod = min(found.values(), key=lambda each: (created_at(each), name_of(each)), default=None)
        if pod is None and _BRANCHES not in scope.status and not scope.tombstone_of(name):
            ancestors.confirm_running(scope)
            pod, is_new = scope.create_once(POD, manifests.resource_of(scope.obj), "TaskPodSpawnFailed")
            if is_new:
                scope.announce("TaskPodSpawned", f"created Pod {name}")
        exit_code = exit_code_of(pod, container) if pod else LOST
        if exit_code is None:
            # Its presence is the record of the launch.
            scope.status[_BRANCHES] = _branch_status(branches, ["Unknown"] * len(branches))
        elif pod is None or exit_code == LOST:
            # Not empty, or `not (stdout contains "unhealthy")` would hold for a probe that never ran.
            self._evaluate_branches(branches, LOST, ExpressionError("the pod was lost, and its log with it"))
        else:
            is_needed = any("stdout" in branch.expression for branch in branches)
            self._evaluate_branches(branches, exit_code, self._stdout(pod, container, is_needed))

    def _stdout(self, pod: TaskPod, container: str, is_needed: bool) -> str | ExpressionError:
        scope = self._scope
        try:
            log = scope.cluster.api.log(pod, container, LOG_READ_BYTES)
        except KubeError as error:
            if is_needed and scope.context.failures < _LOG_ATTEMPTS:
                raise
            return ExpressionError(f"the log of Pod {name_of(pod)} cannot be read: {error.cause}")
        if is_needed and len(log.encode()) >= LOG_READ_BYTES:
            scope.events.append(
                Notice("TaskLogCut", f"stdout is only the first {LOG_READ_BYTES} bytes of the log", True)
            )
        return log.strip()

    def _evaluate_branches(self, branches: Sequence[Branch], exit_code: int, stdout: str | ExpressionError) -> None:
        scope, results = self._scope, []
        ending = "was lost, or has no exit code" if exit_code == LOST else f"exited with {exit_code}"
        scope.events.append(Notice("TaskPodPodCompleted", f"the pod {ending}"))
        for branch in branches:
            try:
                results.append(str(holds(branch.expression, {"exitCode": exit_code, "stdout": stdout})))
            except ExpressionError as error:
                results.append("False")
                message = f"{branch.expression!r:.200} counts as false, so {branch.target} is not run: {error}"
                scope.events.append(Notice("InvalidExpression", message, warning=True))
        kept = stdout[:LOG_STORED_CHARACTERS] if isinstance(stdout, str) else None
        context = json.dumps({"exitCode": exit_code, "stdout": kept}, ensure_ascii=False, separators=(",", ":"))
        scope.status[_BRANCHES] = {**_branch_status(branches, results), "context": [context]}
        if branches:
            chosen = ", ".join(selected(scope.status) or ["none"])
            scope.events.append(Notice("ConditionalBranchesSelected", f"branches selected: {chosen}"))
        scope.write_status()


def _branch_status(branches: Sequence[Branch], results: Sequence[str]) -> JsonObject:
    pairs = zip(branches, results, strict=True)
    return {"branches": [{"target": branch.target, "evaluationResult": result} for branch, result in pairs]}
