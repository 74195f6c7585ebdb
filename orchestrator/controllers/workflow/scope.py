"""One Workflow or WorkflowNode during one pass: its status, what it owns, and making more."""

from collections.abc import Iterable
from copy import deepcopy
from datetime import datetime

from orchestrator.api.errors import Refused
from orchestrator.controllers.workflow.kinds import ABORT, PARENT_LABEL, WORKFLOW, WORKFLOW_NODE
from orchestrator.controllers.workflow.watches import key_of, owners_key
from orchestrator.engine.outcomes import earliest
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import Conflict, KubeError, NotServed
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import annotations_of, name_of, namespace_of, pick, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import tombstones
from orchestrator.runtime.cache import OWNER
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.events import Notice


class Held(Exception):
    """Nothing may be made just now. Whatever is in the way will pass, or end this node."""


def is_asked_to_abort(workflow: Object) -> bool:
    return annotations_of(workflow).get(ABORT) == "true"


class Scope:
    def __init__(self, context: ReconcileContext, cluster: Cluster, kind: Kind, obj: Object) -> None:
        self.context, self.cluster, self.kind, self.obj = context, cluster, kind, obj
        self.redis = context.work_queue.redis
        self.namespace = namespace_of(obj)
        # The status as it should be. `store` writes it, and only then sends the news.
        self.status: Object = deepcopy(obj.get("status") or {})
        self.news: list[Notice] = []
        self.wake_at: datetime | None = None
        self._last_words: dict[str, Object | None] = {}

    @property
    def draft(self) -> Object:
        return {**self.obj, "status": self.status}

    def store(self) -> None:
        if self.status != (self.obj.get("status") or {}):
            self.obj = self.cluster.set_status(self.kind, self.obj, self.status)
        while self.news:
            self.announce(*self.news.pop(0))

    def announce(self, reason: str, message: str, warning: bool = False) -> None:
        self.cluster.announce(self.kind, self.obj, reason, message, warning)

    def owned(self, kind: Kind, expected: Iterable[str] = (), live: bool = False) -> dict[str, Object]:
        """By name. One that is expected and not found is known to be gone."""
        find = self.cluster.find_live if live else self.cluster.find
        listed = find(kind, OWNER, uid_of(self.obj), self.namespace, f"{PARENT_LABEL}={name_of(self.obj)}")
        found = {name_of(each): each for each in listed}
        for name in set(expected) - found.keys():
            if overlooked := self.cluster.live_child(kind, name, self.obj):
                found[name] = overlooked
        return found

    def last_words(self, names: Iterable[str]) -> dict[str, Object]:
        """Each is read once in a pass, so that all its decisions rest on the same answer."""
        names = list(names)
        unread = [name for name in names if name not in self._last_words]
        self._last_words |= dict.fromkeys(unread) | tombstones.of(self.obj, self.redis, unread)
        return {name: word for name in names if (word := self._last_words[name])}

    def last_word(self, name: str) -> Object | None:
        return self.last_words([name]).get(name)

    def has_been_heard_out(self, name: str) -> bool:
        """Whether the watcher has reported on a child that is gone, or will not any more."""
        if self.last_word(name):
            return True
        until = tombstones.awaited_until(self.obj, name, self.redis, self.context.now(), self.context.watched)
        if is_waiting := self.context.now() < until:
            self.wake_at = earliest(self.wake_at, until)
        return not is_waiting

    def make_once(self, kind: Kind, manifest: Object, failure: str) -> tuple[Object, bool]:
        """For what acts at once. An earlier create that went unrecorded may have acted, and be gone. Raises Held."""
        name = name_of(manifest)
        if tombstones.of(self.obj, self.redis, [name], tombstones.BORN) and not self.has_been_heard_out(name):
            raise Held
        tombstones.note(
            {"metadata": pick(manifest["metadata"], "name", "ownerReferences")}, self.redis, tombstones.BORN
        )
        return self.make(kind, manifest, failure)

    def make(self, kind: Kind, manifest: Object, failure: str) -> tuple[Object, bool]:
        """Returns the object, and whether it is new. Sends the Warning `failure` before it raises."""
        name = name_of(manifest)
        tombstones.forget(self.obj, name, self.redis)
        try:
            return self.cluster.create(kind, manifest), True
        except Conflict:
            if earlier := self.cluster.live_child(kind, name, self.obj):
                return earlier, False
            cause = "something else has that name"
        except NotServed:
            cause = f"this cluster has no CRD for {kind.name}; install Chaos Mesh"
        except KubeError as error:
            if error.is_general:
                raise
            cause = error.answer
        self.announce(failure, message := f"cannot create {kind.name} {name}: {cause}", warning=True)
        raise Refused(message)

    def wake(self, nodes: Iterable[str]) -> None:
        """A node writes only its own status, so it is woken to learn that it must end."""
        if keys := [key_of(WORKFLOW_NODE, self.namespace, name) for name in nodes]:
            self.context.outbox += self.context.work_queue.wake(keys)[1]

    def wake_owner(self) -> None:
        self.context.outbox += self.context.work_queue.wake(owners_key(self.obj))[1]

    def abort(self, workflow: Object) -> None:
        asking = {"metadata": {"annotations": {ABORT: "true"}}}
        self.cluster.edit(WORKFLOW, workflow, lambda current: None if is_asked_to_abort(current) else asking)
