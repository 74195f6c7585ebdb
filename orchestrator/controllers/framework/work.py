"""What a stored status calls for in the cluster. Nothing else is ever created or deleted."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import sha256

from orchestrator.api.framework import ExecutionType
from orchestrator.api.framework_status import FrameworkStatus, Role, State, Task
from orchestrator.controllers.framework.attempts import recorded_config_map
from orchestrator.controllers.framework.lifecycle import QUIET_SECONDS, after
from orchestrator.controllers.framework.scene import Scene
from orchestrator.engine.outcomes import Timed
from orchestrator.kube.objects import Object, is_deleting, uid_of


@dataclass
class Work(Timed):
    create_config_map: bool = False
    delete_config_map: Object | None = None
    create_pods: list[tuple[Role, Task]] = field(default_factory=list)
    delete_pods: list[Object] = field(default_factory=list)
    force_pods: list[Object] = field(default_factory=list)
    delete_framework: bool = False

    def __bool__(self) -> bool:
        return self != Work(wake_at=self.wake_at)


def called_for(status: FrameworkStatus, scene: Scene) -> Work:
    """`status` is stored, and advancing it changes nothing."""
    work = Work()
    _plan_config_map(work, status, scene)
    _plan_deletions(work, status, scene)
    if status.state in (State.PREPARING, State.RUNNING):
        held = _held_roles(status, scene)
        work.create_pods = [
            (role, task)
            for role, task in status.tasks()
            if task.state is State.CREATION_PENDING
            and role.name not in held
            and task.attempt_status.pod_name not in scene.pods
        ]
    if status.state is State.COMPLETED and not scene.deleting:
        expiry = after(status.completion_time or status.transition_time, scene.config.framework_completed_retain_sec)
        work.delete_framework = work.is_due(expiry, scene.now)
    return work


def disowning(status: FrameworkStatus, work: Work) -> FrameworkStatus:
    """Changed if the work deletes children that are not recorded.

    Their maker may only have stalled. Storing this first turns its record of them into a conflict.
    """
    recorded = {status.attempt_status.config_map_uid, *(task.attempt_status.pod_uid for _, task in status.tasks())}
    doomed = filter(None, (work.delete_config_map, *work.delete_pods))
    strays = sorted(uid for uid in map(uid_of, doomed) if uid not in recorded)
    if not strays:
        return status
    return status.but(orchestrator=status.orchestrator.but(disowned=sha256("".join(strays).encode()).hexdigest()[:16]))


def _held_roles(status: FrameworkStatus, scene: Scene) -> set[str]:
    waiting = {name: role.start_after for name, role in scene.options.roles.items() if role.start_after}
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


def _plan_config_map(work: Work, status: FrameworkStatus, scene: Scene) -> None:
    if scene.config_map is None:
        may_start = scene.spec.execution_type is ExecutionType.START and not scene.deleting
        work.create_config_map = may_start and status.state is State.CREATION_PENDING
    elif not is_deleting(scene.config_map) and (status.outcome or not recorded_config_map(status, scene)):
        work.delete_config_map = scene.config_map


def _plan_deletions(work: Work, status: FrameworkStatus, scene: Scene) -> None:
    """A pod with an unrecorded UID is from a pass that died before its write. It is never adopted."""
    wanted = {task.attempt_status.pod_uid for _, task in status.tasks() if not task.outcome}
    timeouts = {task.attempt_status.pod_name: role.pod_graceful_deletion_timeout_sec for role, task in status.tasks()}
    for name, pod in scene.pods.items():
        if uid_of(pod) in wanted:
            continue
        if not is_deleting(pod):
            work.delete_pods.append(pod)
            continue
        grace, timeout = pod["metadata"].get("deletionGracePeriodSeconds", 0), timeouts.get(name)
        # With no grace left, force helps only if the API server was interrupted in removing the pod.
        if timeout is not None and (grace or not pod["metadata"].get("finalizers")):
            began = datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) - timedelta(seconds=grace)
            if work.is_due(after(began, timeout if grace else max(timeout, QUIET_SECONDS)), scene.now):
                work.force_pods.append(pod)
