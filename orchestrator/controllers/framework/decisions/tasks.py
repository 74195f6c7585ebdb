"""A task's side of `state_machine.py`."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.api.framework.options import Reaction
from orchestrator.api.framework.spec import RetryPolicy
from orchestrator.api.framework.status import Completion, State, Task, TaskAttempt
from orchestrator.controllers.framework.decisions.lifecycle import (
    QUIET_SECONDS,
    after,
    amended,
    concluded,
    ended,
    if_recorded,
    is_eviction,
    moved,
    with_child,
)
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.decisions.state_machine import Move, StateMachine
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.classify import classify, text_limit
from orchestrator.controllers.framework.shapes import CachedPod
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.pods import is_finished


def advance(task: Task, role: str, pod: CachedPod | None, policy: RetryPolicy | None, scope: Scope) -> Move[Task]:
    """`pod` has the task's name, and need not be the recorded one.

    `policy` is None when the task must not run again: it is scaled away, or the framework's attempt is ending.
    """
    # FrameworkController stores a scaled-down task's outcome first, and moves its state later.
    if task.outcome:
        task = moved(task, State.DELETION_PENDING, scope.now)
    return _TaskMachine(scope, role, pod, policy).step(task)


def created(task: Task, pod: CachedPod, now: datetime) -> Task:
    return with_child(_placed(amended(task, pod_uid=uid_of(pod)), pod), pod, now)


@dataclass(slots=True)
class _TaskMachine(StateMachine[Task, CachedPod]):
    never_seen = codes.POD_NEVER_SEEN.because("the pod was created and never seen")
    deleted = codes.POD_DELETED.because("somebody else deleted the pod")

    role: str
    pod: CachedPod | None
    policy: RetryPolicy | None

    def creation_pending(self, status: Task) -> Move[Task]:
        """Only the answer to a create moves it on."""
        return Move(status)

    def active(self, status: Task, child: CachedPod) -> Move[Task]:
        scope = self.scope
        if is_finished(child):
            return self.end(status, classify(child, scope.config.pod_failure_spec, text_limit(scope.spec.task_count)))
        placed = _placed(status, child)
        if child["status"].get("phase") == "Running":
            return Move(moved(placed, State.RUNNING, scope.now))
        quiet_until = after(status.transition_time, QUIET_SECONDS)
        if placed is not status and not placed.attempt_status.pod_ip and scope.now < quiet_until:
            return Move(status, quiet_until)
        return Move(placed)

    def deleting(self, status: Task) -> Move[Task]:
        if self.pod is None:
            return Move(self.conclude(status))
        return Move(moved(status, State.DELETING, self.scope.now) if is_deleting(self.pod) else status)

    def recorded_child(self, status: Task) -> CachedPod | None:
        return if_recorded(self.pod, status.attempt_status.pod_uid)

    def with_outcome(self, status: Task, outcome: Completion) -> Task:
        pod, scope = self.recorded_child(status), self.scope
        # A role with options has rules of its own for a pod that is deleted.
        is_evicted = status.attempt_status.pod_uid in scope.evicted and self.role not in scope.options.roles
        if outcome is self.deleted and is_evicted:
            outcome = codes.POD_EVICTED.because("the pod was evicted")
        return ended(_placed(status, pod) if pod else status, outcome, self.scope.now)

    def retry_policy(self, status: Task) -> RetryPolicy | None:
        if is_eviction(status.outcome) and self._restarts_with_the_others():
            return None
        match self.policy and self.scope.options.reaction(self.role, status.outcome):
            case None | Reaction.RETRY_TASK:
                return self.policy
            case Reaction.RECREATE:
                return RetryPolicy(fancy_retry_policy=True)
        return None

    def _restarts_with_the_others(self) -> bool:
        """A task that is never retried alone, and whose failure ends the attempt, may depend on that."""
        is_never_retried = self.policy and not (self.policy.fancy_retry_policy or self.policy.max_retry_count)
        policies = (
            each.framework_attempt_completion_policy for each in self.scope.spec.task_roles if each.name == self.role
        )
        return bool(is_never_retried) and any(each.min_failed_task_count == 1 for each in policies)

    def conclude(self, status: Task) -> Task:
        return concluded(status, self.retry_policy(status), self.scope.now)

    def next_attempt(self, status: Task) -> TaskAttempt:
        return TaskAttempt(start_time=self.scope.now, pod_name=status.attempt_status.pod_name)


def _placed(task: Task, pod: CachedPod) -> Task:
    """A kubelet may take the addresses back when the pod ends. The status keeps them."""
    attempt, status = task.attempt_status, pod["status"]
    return amended(
        task,
        pod_node_name=pod["spec"].get("nodeName") or attempt.pod_node_name or "",
        pod_ip=status.get("podIP") or attempt.pod_ip or "",
        pod_host_ip=status.get("hostIP") or attempt.pod_host_ip or "",
    )
