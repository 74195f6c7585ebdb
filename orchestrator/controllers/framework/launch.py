"""Creating an attempt's ConfigMap and pods, and recording them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.api.framework.status import Role, Task
from orchestrator.controllers.framework import children
from orchestrator.controllers.framework.decisions import attempts, tasks
from orchestrator.controllers.framework.decisions.lifecycle import ended
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.events import CREATION_ERRORS
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.failures.classify import shortened, text_limit
from orchestrator.controllers.framework.record import Record
from orchestrator.controllers.framework.shapes import CachedPod
from orchestrator.controllers.framework.watches import CONFIG_MAPS, PODS
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import Conflict, KubeError, TooManyRequests
from orchestrator.kube.client.fanout import AT_ONCE, in_parallel
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import is_controlled_by, namespace_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.sdk import Cluster

_SLICE_SECONDS = 3


class Launch:
    def __init__(self, cluster: Cluster, record: Record, scope: Scope) -> None:
        # Transient errors. Whatever could not be created stays pending.
        self.errors: list[KubeError] = []
        self._cluster = cluster
        self._record = record
        # With what has been created. It is the very one that was given until something is recorded.
        self.scope = scope
        self._made: dict[str, CachedPod] = {}

    @property
    def throttled(self) -> KubeError | None:
        return next((each for each in self.errors if isinstance(each, TooManyRequests)), None)

    def config_map(self) -> None:
        record = self._record
        try:
            made = self._cluster.create(CONFIG_MAP, children.config_map(record.framework, record.status))
        except KubeError as error:
            self._count(error)
            self.errors.append(error)
            self._report("the attempt's ConfigMap")
        else:
            record.store(attempts.created(record.status, made, self.scope.now), self.scope, despite_edits=True)
            self.scope = replace(self.scope, config_map=CONFIG_MAPS.trim(made))

    def pods(self, pending: Sequence[tuple[Role, Task]]) -> None:
        """Creates them in concurrent batches. A role that is refused whole, as over quota, makes way for others."""
        settled: dict[str, Task] = {}
        queue, deadline = list(pending), time.monotonic() + _SLICE_SECONDS
        while queue and len(settled) < limits.PARALLEL_WRITES and not self._must_stop(deadline if settled else None):
            batch, queue = queue[:AT_ONCE], queue[AT_ONCE:]
            results = in_parallel(lambda each: self._pod(*each), batch)
            settled |= {result.instance_uid: result for result in results if isinstance(result, Task)}
            self.errors += [result for result in results if isinstance(result, KubeError)]
            # A name that is taken says nothing about the next one.
            accepted = {
                role.name for (role, _), each in zip(batch, results, strict=True) if isinstance(each, Task | Conflict)
            }
            refused = {role.name for role, _ in batch} - accepted
            queue = [each for each in queue if each[0].name not in refused]
        if settled:
            status = attempts.with_tasks(self._record.status, lambda _, task: settled.get(task.instance_uid, task))
            self._record.store(status, self.scope, despite_edits=True)
            self.scope = replace(self.scope, pods={**self.scope.pods, **self._made})
        if self.errors:
            self._report("a pod")

    def _pod(self, role: Role, task: Task) -> Task | KubeError:
        record, scope = self._record, self.scope
        spec = scope.spec.roles[role.name].task
        wanted = children.pod(record.framework, record.status, role, task, scope)
        try:
            pod = self._made[task.attempt_status.pod_name] = PODS.trim(self._cluster.create(POD, wanted))
            return tasks.created(task, pod, scope.now)
        except KubeError as error:
            self._count(error)
            outcome = codes.of_creation_error(error)
            options = scope.options.roles.get(role.name)
            must_wait = error.status == 403 and options and options.wait_if_forbidden
            if outcome is None or must_wait or not self._is_surely_absent(task):
                return error
            diagnostics = shortened(outcome.diagnostics, text_limit(scope.spec.task_count))
            refused = ended(task, outcome.but(diagnostics=diagnostics), scope.now)
            return tasks.advance(refused, role.name, None, spec.retry_policy, scope).status

    def _is_surely_absent(self, task: Task) -> bool:
        record = self._record
        try:
            pod = self._cluster.live(POD, task.attempt_status.pod_name, namespace_of(record.framework))
        except KubeError:
            return False
        return pod is None or not is_controlled_by(pod, record.status.attempt_status.config_map_uid)

    def _must_stop(self, deadline: float | None) -> bool:
        is_server_in_trouble = any(error.is_general for error in self.errors)
        return is_server_in_trouble or (deadline is not None and time.monotonic() > deadline)

    def _count(self, error: KubeError) -> None:
        self._cluster.count(CREATION_ERRORS.count(status=str(error.status)))

    def _report(self, what: str) -> None:
        # The same pod's error each time, so that the Event is not sent anew.
        cause = min(error.cause for error in self.errors)
        self._record.announce(Notice("CreationDelayed", f"cannot create {what} yet: {cause}", warning=True))
