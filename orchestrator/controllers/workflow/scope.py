"""One Workflow or WorkflowNode during one pass: its status, what it owns, and creating more."""

from collections.abc import Iterable
from copy import deepcopy
from datetime import datetime

from orchestrator.api.errors import Refused
from orchestrator.api.moments import earliest
from orchestrator.controllers.workflow.cached import NODES, Tombstone, TombstoneMeta, note_tombstone
from orchestrator.controllers.workflow.fields import is_asked_to_abort
from orchestrator.controllers.workflow.kinds import ABORT, PARENT_LABEL, WORKFLOW, WORKFLOW_LABEL, WORKFLOW_NODE
from orchestrator.controllers.workflow.watches import BY_WORKFLOW, key_of, owners_key
from orchestrator.kube.client.errors import Conflict, KubeError, NotServed
from orchestrator.kube.objects.indexes import OWNER
from orchestrator.kube.objects.kinds import Kind
from orchestrator.kube.objects.meta import full_name_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import JsonObject, Named, Unstructured
from orchestrator.kube.objects.trimming import Cached, Trimmed, Whole, subset
from orchestrator.sdk import Context


class Blocked(Exception):
    """Nothing may be created just now. Whatever is in the way will pass, or end this node."""


class Scope:
    def __init__(self, context: Context, kind: Kind[Unstructured], obj: Unstructured) -> None:
        self.context, self.cluster, self.kind, self.obj = context, context.cluster, kind, obj
        self.store = context.store
        self.namespace = namespace_of(obj)
        # The status as it should be. `write_status` writes it, and only then sends the events.
        self.status: JsonObject = deepcopy(obj.get("status") or {})
        self.events: list[Notice] = []
        self.wake_at: datetime | None = None
        self._tombstones: dict[str, Tombstone | None] = {}

    @property
    def desired(self) -> Unstructured:
        """The object with the status as it should be."""
        return {**self.obj, "status": self.status}

    def write_status(self) -> None:
        if self.status != (self.obj.get("status") or {}):
            self.obj = self.cluster.set_status(self.kind, self.obj, self.status)
        while self.events:
            self.announce(*self.events.pop(0))

    def announce(self, reason: str, message: str, warning: bool = False) -> None:
        self.cluster.announce(self.kind, self.obj, reason, message, warning)

    def owned(self, cached: Cached[Whole, Trimmed], expected: Iterable[str] = ()) -> dict[str, Trimmed]:
        """By name. One that is expected and not cached is read live, so if it is missing it is known to be gone."""
        listed = self.cluster.find(cached, OWNER, uid_of(self.obj), self.namespace, self._children_selector)
        found = {name_of(each): each for each in listed}
        return found | {name_of(each): cached.trim(each) for each in self._read_missing(cached.kind, expected, found)}

    def owned_live(self, kind: Kind[Whole], expected: Iterable[str] = ()) -> dict[str, Whole]:
        """Like `owned`, from the API server and untrimmed."""
        listed = self.cluster.find_live(kind, OWNER, uid_of(self.obj), self.namespace, self._children_selector)
        found = {name_of(each): each for each in listed}
        return found | {name_of(each): each for each in self._read_missing(kind, expected, found)}

    def nodes_of(self, workflow: Named) -> list[Unstructured]:
        """At any depth. Those of an earlier workflow of the same name are among them."""
        selector = f"{WORKFLOW_LABEL}={name_of(workflow)}"
        return self.cluster.find(NODES, BY_WORKFLOW, full_name_of(workflow), self.namespace, selector)

    def tombstones_of(self, names: Iterable[str]) -> dict[str, Tombstone]:
        """Each is read once in a pass, so that all its decisions rest on the same answer."""
        names = list(names)
        unread = [name for name in names if name not in self._tombstones]
        self._tombstones |= dict.fromkeys(unread) | self.store.tombstones.of(self.obj, unread)
        return {name: tombstone for name in names if (tombstone := self._tombstones[name])}

    def tombstone_of(self, name: str) -> Tombstone | None:
        return self.tombstones_of([name]).get(name)

    def is_confirmed_gone(self, name: str) -> bool:
        """Whether a missing child has its tombstone, or the wait for one is over. If not, sets the wake-up."""
        if self.tombstone_of(name):
            return True
        until = self.store.tombstones.awaited_until(self.obj, name, self.context.now(), self.context.watched)
        if is_waiting := self.context.now() < until:
            self.wake_at = earliest(self.wake_at, until)
        return not is_waiting

    def create_once(self, kind: Kind[Whole], manifest: JsonObject, failure: str) -> tuple[Whole, bool]:
        """For what must not run twice: an unrecorded create may have run and be gone already. Raises Blocked."""
        name = manifest["metadata"]["name"]
        if self.store.tombstones.of(self.obj, [name], created=True) and not self.is_confirmed_gone(name):
            raise Blocked
        note_tombstone({"metadata": subset(manifest["metadata"], TombstoneMeta)}, self.store, created=True)
        return self.create(kind, manifest, failure)

    def create(self, kind: Kind[Whole], manifest: JsonObject, failure: str) -> tuple[Whole, bool]:
        """Returns the object, and whether it is new. Sends the Warning `failure` before it raises."""
        name = manifest["metadata"]["name"]
        self.store.tombstones.forget(self.obj, name)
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
            self.context.store.wake(keys)

    def wake_owner(self) -> None:
        self.context.store.wake(owners_key(self.obj))

    def abort(self, workflow: Unstructured) -> None:
        patch = {"metadata": {"annotations": {ABORT: "true"}}}
        self.cluster.edit(WORKFLOW, workflow, lambda current: None if is_asked_to_abort(current) else patch)

    @property
    def _children_selector(self) -> str:
        return f"{PARENT_LABEL}={name_of(self.obj)}"

    def _read_missing(self, kind: Kind[Whole], expected: Iterable[str], found: Iterable[str]) -> list[Whole]:
        missing = set(expected).difference(found)
        return [child for name in missing if (child := self.cluster.live_child(kind, name, self.obj))]
