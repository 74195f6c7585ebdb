"""The task state machine: one pure transition for each state."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from orchestrator.api.framework.options import Reaction
from orchestrator.api.framework.spec import RetryPolicy
from orchestrator.api.framework.status import Completion, State, Task, TaskAttempt
from orchestrator.controllers.framework.decisions.lifecycle import (
    QUIET_SECONDS,
    after,
    amended,
    concluded,
    ended,
    is_still_retried,
    moved,
    retried,
    retry_due,
)
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.classify import classify, text_limit
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.pods import is_finished
from orchestrator.kube.objects.shapes import Object


class Situation(NamedTuple):
    scope: Scope
    # The attempt's pod that has this task's name, whether or not it is the recorded one.
    pod: Object | None
    # None when the task must not run again: it is scaled away, or the framework's attempt is ending.
    policy: RetryPolicy | None
    role: str

    def policy_after(self, task: Task) -> RetryPolicy | None:
        match self.policy and self.scope.options.reaction(self.role, task.outcome):
            case None | Reaction.RETRY_TASK:
                return self.policy
            case Reaction.RECREATE:
                return RetryPolicy(fancy_retry_policy=True)
        return None


class Move(NamedTuple):
    task: Task
    wake_at: datetime | None = None


def advance(task: Task, situation: Situation) -> Move:
    # FrameworkController stores a scaled-down task's outcome first, and moves its state later.
    if task.outcome:
        task = moved(task, State.DELETION_PENDING, situation.scope.now)
    return _TRANSITIONS[task.state](task, situation)


def created(task: Task, pod: Object, now: datetime) -> Task:
    uid = uid_of(pod)
    recorded = amended(task, pod_uid=uid, instance_uid=f"{task.attempt_status.id}_{uid}")
    return moved(_placed(recorded, pod), State.PREPARING, now)


def _creation_pending(task: Task, _: Situation) -> Move:
    """Only the answer to a create moves it on."""
    return Move(task)


def _creation_requested(task: Task, situation: Situation) -> Move:
    """Inherited from FrameworkController. We count the answer to a create as having seen the pod."""
    scope = situation.scope
    if _recorded_pod(task, situation):
        return _alive(moved(task, State.PREPARING, scope.now), situation)
    deadline = after(task.transition_time, scope.config.object_local_cache_creation_timeout_sec)
    if scope.now < deadline:
        return Move(task, deadline)
    return _end(task, codes.POD_NEVER_SEEN.because("the pod was created and never seen"), situation)


def _alive(task: Task, situation: Situation) -> Move:
    scope, pod = situation.scope, _recorded_pod(task, situation)
    if pod is None or is_deleting(pod):
        task = _placed(task, pod) if pod else task
        return _end(task, codes.POD_DELETED.because("somebody else deleted the pod"), situation)
    placed = _placed(task, pod)
    if is_finished(pod):
        return _end(placed, classify(pod, scope.config.pod_failure_spec, text_limit(scope.spec.task_count)), situation)
    if pod["status"].get("phase") == "Running":
        return Move(moved(placed, State.RUNNING, scope.now))
    quiet_until = after(task.transition_time, QUIET_SECONDS)
    if placed is not task and not placed.attempt_status.pod_ip and scope.now < quiet_until:
        return Move(task, quiet_until)
    return Move(placed)


def _ending(task: Task, situation: Situation) -> Move:
    if situation.pod is None:
        return Move(concluded(task, situation.policy_after(task), situation.scope.now))
    return Move(moved(task, State.DELETING, situation.scope.now) if is_deleting(situation.pod) else task)


def _attempt_completed(task: Task, situation: Situation) -> Move:
    now, due, policy = situation.scope.now, retry_due(task), situation.policy_after(task)
    if policy is None or due is None or not is_still_retried(task, policy):
        return Move(concluded(task, policy, now))
    if now < due:
        return Move(task, due)
    return Move(retried(task, policy, TaskAttempt(start_time=now, pod_name=task.attempt_status.pod_name)))


def _completed(task: Task, _: Situation) -> Move:
    return Move(task)


_TRANSITIONS: dict[State, Callable[[Task, Situation], Move]] = {
    State.CREATION_PENDING: _creation_pending,
    State.CREATION_REQUESTED: _creation_requested,
    State.PREPARING: _alive,
    State.RUNNING: _alive,
    State.DELETION_PENDING: _ending,
    State.DELETION_REQUESTED: _ending,
    State.DELETING: _ending,
    State.ATTEMPT_COMPLETED: _attempt_completed,
    State.COMPLETED: _completed,
}


def _end(task: Task, outcome: Completion, situation: Situation) -> Move:
    return _ending(ended(task, outcome, situation.scope.now), situation)


def _recorded_pod(task: Task, situation: Situation) -> Object | None:
    pod = situation.pod
    return pod if pod and uid_of(pod) == task.attempt_status.pod_uid else None


def _placed(task: Task, pod: Object) -> Task:
    """A kubelet may take the addresses back when the pod ends. The status keeps them."""
    attempt, status = task.attempt_status, pod["status"]
    return amended(
        task,
        pod_node_name=pod["spec"].get("nodeName") or attempt.pod_node_name or "",
        pod_ip=status.get("podIP") or attempt.pod_ip or "",
        pod_host_ip=status.get("hostIP") or attempt.pod_host_ip or "",
    )
