"""One Framework during one pass, and the only way that its status is stored."""

from collections.abc import Callable
from contextlib import suppress

from orchestrator.api.framework.status import Failure, FrameworkStatus, Task
from orchestrator.controllers.framework import backup, snapshots
from orchestrator.controllers.framework.decisions import attempts
from orchestrator.controllers.framework.decisions.lifecycle import amended
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.events import HISTORY_LENGTH, StatusChange
from orchestrator.controllers.framework.failures import codes
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import in_parallel
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.sdk import Cluster, Store

_LOG_LINES = 30
_LOG_BYTES = 256 * 1024
_LOG_CHARACTERS = 2000

_WriteStatus = Callable[[Kind[Unstructured], Unstructured, JsonObject], Unstructured]


class Record:
    def __init__(self, cluster: Cluster, store: Store, framework: Unstructured, status: FrameworkStatus) -> None:
        self.framework = framework
        self.status = status
        self.written = False
        self._cluster = cluster
        self._store = store

    def store(self, status: FrameworkStatus, scope: Scope, despite_edits: bool = False) -> None:
        """An edit of the spec voids a decision. It must not void the record of a create, which would then be undone."""
        write = self._cluster.replace_status if despite_edits else self._cluster.set_status
        snapshots.before_change(self.framework, self.status, status, scope)
        status = self._with_history(status, scope)
        try:
            self.framework = self._written(write, status, scope)
        except KubeError as error:
            if not error.is_too_large:
                raise
            status = self._failed_as_too_large(status, error, scope)
            self.framework = self._written(write, status, scope)
        backup.save(self.framework, self._store)
        change, self.status, self.written = StatusChange(self.status, status), status, True
        self._cluster.count(change.increments())
        if not scope.deleting:
            for notice in change.notices():
                self.announce(notice)

    def announce(self, notice: Notice) -> None:
        self._cluster.announce(FRAMEWORK, self.framework, *notice)

    def _written(self, write: _WriteStatus, status: FrameworkStatus, scope: Scope) -> Unstructured:
        may_pack = scope.config.large_framework_compression or frameworks.is_packed(self.framework)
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

    def _failed_as_too_large(self, status: FrameworkStatus, error: KubeError, scope: Scope) -> FrameworkStatus:
        """Without its tasks the status fits again. The pods still go, since they are known by their owner."""
        cause = f"the status cannot be stored, even compressed: {error.answer}"
        self.announce(Notice("StatusTooLarge", cause, warning=True))
        return attempts.end(amended(status, task_role_statuses=[]), codes.STATUS_TOO_LARGE.because(cause), scope.now)

    def _with_history(self, status: FrameworkStatus, scope: Scope) -> FrameworkStatus:
        def with_log(entry: tuple[Failure, Task | None]) -> Failure:
            failure, task = entry
            return failure.but(log=task and self._log_tail(task, scope))

        new = in_parallel(with_log, StatusChange(self.status, status).failures(scope.now))
        history = [*status.orchestrator.history, *new][-HISTORY_LENGTH:]
        return status.but(orchestrator=status.orchestrator.but(history=history))

    def _log_tail(self, task: Task, scope: Scope) -> str | None:
        """Read now, because storing the outcome is what lets the pod be deleted."""
        pod, ending = scope.pods.get(task.attempt_status.pod_name), task.outcome and task.outcome.pod
        if not pod or not ending or not ending.containers:
            return None
        container = next((each for each in ending.containers if each.code), ending.containers[-1])
        text = container.message or ""
        with suppress(KubeError):
            # The byte limit cuts off the end, and one progress bar can be a line of any length.
            tails = (self._cluster.api.log(pod, container.name, _LOG_BYTES, lines) for lines in (_LOG_LINES, 1))
            text = next((tail.strip() for tail in tails if len(tail.encode()) < _LOG_BYTES), "") or text
        return text[-_LOG_CHARACTERS:] or None
