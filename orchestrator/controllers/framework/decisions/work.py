"""What to create and delete so that the cluster matches a stored status. Nothing else ever is."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from orchestrator.api.framework.spec import ExecutionType
from orchestrator.api.framework.status import FrameworkStatus, Role, State, Task
from orchestrator.api.moments import Timed
from orchestrator.controllers.framework.decisions.attempts import recorded_config_map
from orchestrator.controllers.framework.decisions.lifecycle import QUIET_SECONDS, after
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.shapes import CachedChild, CachedPod
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.names import digest


@dataclass
class Work(Timed):
    create_config_map: bool = False
    delete_config_map: CachedChild | None = None
    create_pods: list[tuple[Role, Task]] = field(default_factory=list)
    delete_pods: list[CachedPod] = field(default_factory=list)
    force_pods: list[CachedPod] = field(default_factory=list)
    delete_framework: bool = False

    def __bool__(self) -> bool:
        return self != Work(wake_at=self.wake_at)


def plan_work(status: FrameworkStatus, scope: Scope) -> Work:
    """`status` is stored, and advancing it changes nothing."""
    work = Work()
    _plan_config_map(work, status, scope)
    _plan_deletions(work, status, scope)
    if status.state in (State.PREPARING, State.RUNNING):
        held = _held_roles(status, scope)
        work.create_pods = [
            (role, task)
            for role, task in status.tasks()
            if task.state is State.CREATION_PENDING
            and role.name not in held
            and task.attempt_status.pod_name not in scope.pods
        ]
    if status.state is State.COMPLETED and not scope.deleting:
        expiry = after(status.completion_time or status.transition_time, scope.config.framework_completed_retain_sec)
        work.delete_framework = work.is_due(expiry, scope.now)
    return work


def with_unrecorded_digest(status: FrameworkStatus, work: Work) -> FrameworkStatus:
    """Returns a changed status if the work deletes children that are not recorded.

    The worker that created them may only have stalled. Storing this first turns its record of them into a conflict.
    """
    recorded = {status.attempt_status.config_map_uid, *(task.attempt_status.pod_uid for _, task in status.tasks())}
    to_delete: list[CachedChild | None] = [work.delete_config_map, *work.delete_pods]
    unrecorded = sorted(uid_of(child) for child in to_delete if child and uid_of(child) not in recorded)
    if not unrecorded:
        return status
    return status.but(orchestrator=status.orchestrator.but(disowned=digest("".join(unrecorded), 16)))


def _held_roles(status: FrameworkStatus, scope: Scope) -> set[str]:
    waiting = {name: role.start_after for name, role in scope.options.roles.items() if role.start_after}
    started = Counter(
        role.name
        for role, task in (status.tasks() if waiting else ())
        if task.state is State.RUNNING or (task.outcome and not task.outcome.failed)
    )
    return {
        name
        for name, wanted in waiting.items()
        if not (any if wanted.any else all)(started[role] >= count for role, count in wanted.roles.items())
    }


def _plan_config_map(work: Work, status: FrameworkStatus, scope: Scope) -> None:
    if scope.config_map is None:
        may_start = scope.spec.execution_type is ExecutionType.START and not scope.deleting
        work.create_config_map = may_start and status.state is State.CREATION_PENDING
    elif not is_deleting(scope.config_map) and (status.outcome or not recorded_config_map(status, scope)):
        work.delete_config_map = scope.config_map


def _plan_deletions(work: Work, status: FrameworkStatus, scope: Scope) -> None:
    """A pod with an unrecorded UID is from a pass that died before its write. It is never adopted."""
    wanted = {task.attempt_status.pod_uid for _, task in status.tasks() if not task.outcome}
    timeouts = {task.attempt_status.pod_name: role.pod_graceful_deletion_timeout_sec for role, task in status.tasks()}
    for name, pod in scope.pods.items():
        if uid_of(pod) in wanted:
            continue
        if not is_deleting(pod):
            work.delete_pods.append(pod)
            continue
        grace, timeout = pod["metadata"].get("deletionGracePeriodSeconds", 0), timeouts.get(name)
        # With no grace left, force helps only if the API server was interrupted in removing the pod.
        if timeout is not None and (grace or not pod["metadata"].get("finalizers")):
            began = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - timedelta(seconds=grace)
            if work.is_due(after(began, timeout if grace else max(timeout, QUIET_SECONDS)), scope.now):
                work.force_pods.append(pod)
