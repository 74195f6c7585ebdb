"""What a reconciler is given for one pass."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, cast

from orchestrator.engine.metrics import Increment
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.shapes import JsonObject, Named
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.store import Store
from orchestrator.sdk import children
from orchestrator.sdk.resource import AnyKind, kind_of


class Context:
    def __init__(self, lock: ReconcileContext, store: Store, cluster: Cluster) -> None:
        self.store = store
        self.cluster = cluster
        self.key = lock.name
        # A script that writes to Redis checks this, so that a worker that has lost the key cannot write.
        self.token = lock.token
        self.began_at = lock.began_at
        # One that failed or died may have made writes that the cache has yet to show, so this one reads live.
        self.previous_pass_failed = lock.previous_pass_failed
        # Whether a watcher is running.
        self.watched = lock.watched
        # The object that the pass is for, once it has been read.
        self.subject: tuple[Kind, Named] | None = None
        self._lock = lock

    @property
    def failures(self) -> int:
        """The passes in a row that have failed."""
        return self._lock.position.failures

    @property
    def waits(self) -> int:
        """The passes that have waited since anything changed."""
        return self._lock.position.waits

    @property
    def step(self) -> str:
        """The task that this pass runs as, and that the next will unless `Next` names another."""
        return self._lock.position.step

    @step.setter
    def step(self, step: str) -> None:
        self._lock.position = replace(self._lock.position, step=step)

    def now(self) -> datetime:
        """The one clock that all workers share."""
        return self._lock.now()

    def after_backoff(self) -> datetime:
        """When `Poll` would look again. For a `Wait` that a watch will most likely end, but may not."""
        backoff = self._lock.work_queue.spec.backoff
        return self.now() + timedelta(seconds=backoff.delay(self.waits, self._lock.waiting_keys))

    def reset_backoff(self) -> None:
        """After progress that no watch reports. A wake-up does this by itself."""
        self._lock.position = replace(self._lock.position, waits=0)

    def ensure_held(self) -> None:
        """Raises Fenced if this worker has stalled and lost the key. Call it before acting outside the cluster."""
        self._lock.ensure_held()

    def ensure_child(self, kind: AnyKind, name: str, manifest: Mapping[str, Any]) -> JsonObject:
        """Creates the child, or brings it up to the manifest, and returns it. `name` tells it from its siblings."""
        controller = self._lock.work_queue.spec.name
        return children.ensure(self.cluster, controller, *self._subject(), kind_of(kind), name, manifest)

    def children(self, kind: AnyKind) -> list[JsonObject]:
        return children.owned_by(self.cluster, self._subject()[1], kind_of(kind))

    def delete_child(self, kind: AnyKind, child: Mapping[str, Any]) -> None:
        """With all that it owns in turn."""
        children.delete(self.cluster, self._subject()[1], kind_of(kind), cast(Named, child))

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        """The same text about the same object is sent at most once in two minutes."""
        self.cluster.announce(*self._subject(), reason, message, warning)

    def count(self, increments: Iterable[Increment]) -> None:
        self.cluster.count(increments)

    def _subject(self) -> tuple[Kind, Named]:
        if self.subject is None:
            raise TypeError("a reconciler of keys has no object to own children or to send Events about")
        return self.subject
