"""One Framework during one pass, and the only way that its status is stored."""

from collections.abc import Callable
from contextlib import suppress

from redis import Redis

from orchestrator.api.framework_status import Failure, FrameworkStatus, Task
from orchestrator.controllers.framework import attempts, backup, codes, snapshots
from orchestrator.controllers.framework.lifecycle import amended
from orchestrator.controllers.framework.news import HISTORY_LENGTH, News
from orchestrator.controllers.framework.scene import Scene
from orchestrator.kube import frameworks
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.errors import KubeError
from orchestrator.kube.events import Notice
from orchestrator.kube.fanout import in_parallel
from orchestrator.kube.frameworks import FRAMEWORK
from orchestrator.kube.objects import Kind, Object

_LOG_LINES = 30
_LOG_BYTES = 256 * 1024
_LOG_CHARACTERS = 2000


class Record:
    def __init__(self, cluster: Cluster, redis: Redis, framework: Object, status: FrameworkStatus) -> None:
        self.framework = framework
        self.status = status
        self.written = False
        self._cluster = cluster
        self._redis = redis

    def store(self, status: FrameworkStatus, scene: Scene, despite_edits: bool = False) -> None:
        """An edit of the spec voids a decision. It must not void the record of a create, which would then be undone."""
        write = self._cluster.replace_status if despite_edits else self._cluster.set_status
        snapshots.before_change(self.framework, self.status, status, scene)
        status = self._with_history(status, scene)
        try:
            self.framework = self._written(write, status, scene)
        except KubeError as error:
            if not error.is_too_large:
                raise
            status = self._given_up(status, error, scene)
            self.framework = self._written(write, status, scene)
        backup.save(self.framework, self._redis)
        news, self.status, self.written = News(self.status, status), status, True
        self._cluster.count(news.increments())
        if not scene.deleting:
            for notice in news.notices():
                self.announce(notice)

    def announce(self, notice: Notice) -> None:
        self._cluster.announce(FRAMEWORK, self.framework, *notice)

    def _written(
        self, write: Callable[[Kind, Object, Object], Object], status: FrameworkStatus, scene: Scene
    ) -> Object:
        may_pack = scene.config.large_framework_compression or frameworks.is_packed(self.framework)
        try:
            threshold = frameworks.COMPRESS_FROM_BYTES if may_pack else None
            return write(FRAMEWORK, self.framework, frameworks.stored_form(status, threshold))
        except KubeError as error:
            if not error.is_too_large:
                raise
        # Better a status that some readers must unpack than a job that is lost.
        framework = write(FRAMEWORK, self.framework, frameworks.stored_form(status, compress_from=0))
        if not may_pack:
            advice = "the status is too large to store, so it is compressed as if largeFrameworkCompression were on"
            self.announce(Notice("StatusCompressed", advice, warning=True))
        return framework

    def _given_up(self, status: FrameworkStatus, error: KubeError, scene: Scene) -> FrameworkStatus:
        """Without its tasks the status fits again. The pods still go, since they are known by their owner."""
        cause = f"the status cannot be stored, even compressed: {error.answer}"
        self.announce(Notice("StatusTooLarge", cause, warning=True))
        return attempts.end(amended(status, task_role_statuses=[]), codes.STATUS_TOO_LARGE.because(cause), scene.now)

    def _with_history(self, status: FrameworkStatus, scene: Scene) -> FrameworkStatus:
        def with_log(entry: tuple[Failure, Task | None]) -> Failure:
            failure, task = entry
            return failure.but(log=task and self._log_tail(task, scene))

        new = in_parallel(with_log, News(self.status, status).failures(scene.now))
        history = [*status.orchestrator.history, *new][-HISTORY_LENGTH:]
        return status.but(orchestrator=status.orchestrator.but(history=history))

    def _log_tail(self, task: Task, scene: Scene) -> str | None:
        """Read now, because storing the outcome is what lets the pod be deleted."""
        pod, ending = scene.pods.get(task.attempt_status.pod_name), task.outcome and task.outcome.pod
        if not pod or not ending or not ending.containers:
            return None
        culprit = next((each for each in ending.containers if each.code), ending.containers[-1])
        text = culprit.message or ""
        with suppress(KubeError):
            # The byte limit cuts off the end, and one progress bar can be a line of any length.
            tails = (self._cluster.api.log(pod, culprit.name, _LOG_BYTES, lines) for lines in (_LOG_LINES, 1))
            text = next((tail.strip() for tail in tails if len(tail.encode()) < _LOG_BYTES), "") or text
        return text[-_LOG_CHARACTERS:] or None
