"""A controller: its reconcilers, and whatever else has been added to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar, overload

from pydantic import ValidationError

from orchestrator.api.errors import InvalidInput
from orchestrator.api.model import explain
from orchestrator.engine.backoff import Backoff
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Outcome
from orchestrator.engine.work_queue import QueueSpec, prefix_of
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Address
from orchestrator.kube.objects.admission import Webhook
from orchestrator.kube.objects.kinds import CRD, EVENT, PRIORITY_CLASS, Kind
from orchestrator.kube.objects.meta import controller_of, full_name, full_name_of
from orchestrator.kube.objects.permissions import Permission, merged
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.kube.objects.trimming import Cached
from orchestrator.runtime.cache import Trimmed, Watch
from orchestrator.runtime.store import Store
from orchestrator.sdk import children
from orchestrator.sdk.context import Context
from orchestrator.sdk.page import Draw, Page, plain_sketch
from orchestrator.sdk.resource import AnyKind, Object, Resource, Spec, Status, kind_of
from orchestrator.sdk.resource_pass import ResourcePass
from orchestrator.settings import Settings

_BACKOFF = Backoff(first=1, cap=10)
# A controller's queue is the Redis key of its name, and Celery has its own use for these.
_CELERYS_KEYS = ("celery", "unacked")

Given = TypeVar("Given")
Reconcile = Callable[[Given, Context], Outcome]
Decorator = Callable[[Given], Given]
Keys = Callable[[Sequence[Any], Store], Iterable[str]]
Owned = AnyKind | Watch[Any, Any]
# Gets the task's id, its one argument, and the name that its sender gave itself.
EntryTask = Callable[[Store, str, object, str | None], None]
# Gives labels, and a value.
Gauge = Callable[[Store], Iterable[tuple[dict[str, str], float]]]
# Raises InvalidInput for a faulty manifest, and may return a warning.
Validator = Callable[[Unstructured], str | None]
Check = Callable[[KubeApi], list[str]]
# Gets the token that `in_epoch` of `prelude.lua` checks.
Rebuild = Callable[[KubeApi, Store, str], None]


@dataclass(frozen=True)
class Reconciler:
    # Its keys are this, followed by the full name of an object of its kind.
    prefix: str
    kind: Kind
    tasks: tuple[str, ...]
    run: Reconcile[str]


class Controller:
    """It has one Celery queue, one watcher, and one role in the cluster."""

    def __init__(self, name: str, backoff: Backoff = _BACKOFF) -> None:
        if not re.fullmatch("[a-z]([-a-z0-9]{0,28}[a-z0-9])?", name) or name in _CELERYS_KEYS:
            raise ValueError(f"{name!r} cannot name a controller; use up to 30 lower-case letters, digits and hyphens")
        self.name = name
        self.backoff = backoff
        self.reconcilers: dict[str, Reconciler] = {}
        self.pages: dict[Kind, Page] = {}
        self.validators: dict[Kind, Validator] = {}
        self.entry_tasks: dict[str, EntryTask] = {}
        # A gauge has a function that measures it.
        self.metrics: dict[Metric, Gauge | None] = {}
        # Each with whether what it finds is a warning.
        self.checks: list[tuple[Check, bool]] = []
        self.must_finish: list[Kind[Unstructured]] = []
        self.configure: Callable[[], Address] = Address
        self.rebuild: Rebuild | None = None
        self.await_installed: Callable[[KubeApi], None] = lambda _: None
        self.webhook: Callable[[Settings, KubeApi, Store], Webhook] | None = None
        self.webhook_permissions: Sequence[Permission] = ()
        self._watches: dict[Kind, Watch[Any, Any]] = {}
        self._keys: dict[Kind, list[Keys]] = defaultdict(list)
        self._child_kinds: set[Kind] = set()
        self._permissions: list[Permission] = []
        self._manifests: list[Callable[[], list[JsonObject]]] = []
        self._passes: dict[Resource[Any, Any], ResourcePass] = {}

    @overload
    def reconciler(
        self, source: Resource[Spec, Status], *, owns: Sequence[Owned] = ()
    ) -> Decorator[Reconcile[Object[Spec, Status]]]: ...

    @overload
    def reconciler(
        self, source: Watch[Any, Trimmed], *, owns: Sequence[Owned] = (), prefix: str = "", task: str = "sync"
    ) -> Decorator[Reconcile[Trimmed]]: ...

    def reconciler(self, source: Any, *, owns: Sequence[Owned] = (), prefix: str = "", task: str = "sync") -> Any:
        """Adds a function that is given an object whenever anybody else changes it, or anything that it owns.

        Given a `Watch` in place of a `Resource`, the function gets the cached JSON and saves its status by itself.
        """

        def add(reconcile: Reconcile[Any]) -> Reconcile[Any]:
            if isinstance(source, Resource):
                self._add_resource(source, owns, reconcile)
            else:
                run = partial(_with_object, source.cached, reconcile)
                self.key_reconciler(source, owns=owns, prefix=prefix, tasks=(task,))(run)
            return reconcile

        return add

    def key_reconciler(
        self, watch: Watch[Any, Any], *, owns: Sequence[Owned] = (), prefix: str = "", tasks: Sequence[str] = ("sync",)
    ) -> Decorator[Reconcile[str]]:
        """Like `reconciler`, for a function that gets only a full name, and so runs even if there is no such object."""
        return partial(self._add_reconciler, watch, owns, prefix, tuple(tasks), True)

    def finalizer(self, resource: Resource[Spec, Status]) -> Decorator[Reconcile[Object[Spec, Status]]]:
        """Adds a function that runs in place of the reconciler once an object is deleted. It stays until `Done`."""

        def add(finalize: Reconcile[Object[Spec, Status]]) -> Reconcile[Object[Spec, Status]]:
            self._pass_of(resource).finalize = finalize
            return finalize

        return add

    def watch(self, *watches: Watch[Any, Any]) -> None:
        """Caches more kinds, and wakes the keys that their watches name."""
        for watch in watches:
            self._check_is_distinct(watch.kind)
            if self._watches.setdefault(watch.kind, watch) is not watch:
                raise ValueError(f"{self.name} watches {watch.kind.plural} already, and cannot do so in a second way")
            self._check_sees_children(watch.kind)

    def allow(self, *permissions: Permission) -> None:
        self._permissions += permissions

    def install(self, manifests: Callable[[], list[JsonObject]]) -> None:
        """Adds CRDs, PriorityClasses or admission policies to what `orchestrator install` applies."""
        # Made once, since each kind is asked for by itself and a schema is slow to generate.
        self._manifests.append(cache(manifests))

    def export(self, *metrics: Metric) -> None:
        for each in metrics:
            if each.kind == "gauge" or not re.fullmatch(r"[a-z_][a-z0-9_]*(?<!_total)", each.name):
                raise ValueError(f"{each.name} must be a counter or histogram, named in snake case without _total")
            self.metrics[each] = None

    def page(self, title: str, kind: Kind[Unstructured], draw: Draw, children: tuple[Kind, str] | None = None) -> None:
        """Shows a watched kind on the dashboard, or shows a resource otherwise than in the plain way."""
        name = self.pages[kind].name if kind in self.pages else self.name
        self.pages[kind] = Page(name, title, kind, draw, children)

    def check(self, find: Check, is_warning: bool = True) -> None:
        """Adds lines to what `orchestrator doctor` prints."""
        self.checks.append((find, is_warning))

    @property
    def queue(self) -> QueueSpec:
        tasks = tuple(dict.fromkeys(task for each in self.reconcilers.values() for task in each.tasks))
        first_tasks = {prefix: each.tasks[0] for prefix, each in self.reconcilers.items()}
        return QueueSpec(self.name, tasks, self.backoff, first_tasks)

    @property
    def watches(self) -> list[Watch[Any, Any]]:
        """Each wakes the keys of its kind's reconciler and of the owners, besides those that it names."""
        owned = {kind: children.watch(self.name, kind) for kind in self._keys if kind not in self._watches}
        return [
            replace(watch, keys=partial(_all_keys, [watch.keys, *self._keys[kind]]))
            for kind, watch in (self._watches | owned).items()
        ]

    @property
    def permissions(self) -> list[Permission]:
        """Of its workers and watchers."""
        return merged([*(Permission(each.kind, "list watch") for each in self.watches), *self._permissions])

    def reconciler_of(self, key: str) -> Reconciler | None:
        return self.reconcilers.get(prefix_of(key)) or self.reconcilers.get("")

    def crds(self) -> list[JsonObject]:
        return [each for each in self._installed() if each["kind"] == CRD.name]

    def priority_classes(self) -> list[JsonObject]:
        return [each for each in self._installed() if each["kind"] == PRIORITY_CLASS.name]

    def policies(self) -> list[JsonObject]:
        return [each for each in self._installed() if "AdmissionPolicy" in each["kind"]]

    def findings(self, api: KubeApi, warnings: bool = True) -> list[str]:
        return [line for find, is_warning in self.checks if is_warning == warnings for line in find(api)]

    def _check_is_distinct(self, kind: Kind) -> None:
        """A cache is named after its kind's plural."""
        if any(each.plural == kind.plural and each != kind for each in (*self._watches, *self._keys)):
            raise ValueError(f"{self.name} watches {kind.plural} already, and cannot watch another kind of that name")

    def _check_sees_children(self, kind: Kind) -> None:
        if kind in self._child_kinds and kind in self._watches and self._watches[kind].selector:
            raise ValueError(f"{self.name} owns {kind.plural}, which a watch of them with a selector would hide")

    def _installed(self) -> list[JsonObject]:
        return [manifest for make in self._manifests for manifest in make()]

    def _add_reconciler(
        self,
        watch: Watch[Any, Any],
        owns: Sequence[Owned],
        prefix: str,
        tasks: tuple[str, ...],
        is_namespaced: bool,
        run: Reconcile[str],
    ) -> Reconcile[str]:
        if prefix in self.reconcilers:
            raise ValueError(f"{self.name} has two reconcilers whose keys begin with {prefix!r}")
        self.reconcilers[prefix] = Reconciler(prefix, watch.kind, tasks, run)
        self.watch(watch, *(each for each in owns if isinstance(each, Watch)))
        self._keys[watch.kind].append(lambda changed, _: (prefix + full_name_of(obj) for obj in changed))
        for owned in owns:
            kind = kind_of(owned)
            self._check_is_distinct(kind)
            self._keys[kind].append(partial(_owners, watch.kind, prefix, is_namespaced))
            if not isinstance(owned, Watch):
                self._child_kinds.add(kind)
                self._check_sees_children(kind)
        return run

    def _add_resource(self, resource: Resource[Any, Any], owns: Sequence[Owned], reconcile: Reconcile[Any]) -> None:
        kind, run = resource.kind, self._pass_of(resource)
        run.reconcile = reconcile
        watch: Watch[Any, Any] = Watch(Cached(kind))
        tasks = (resource.name.lower(),)
        self._add_reconciler(
            watch, owns, resource.prefix, tasks, resource.namespaced, partial(_with_object, watch.cached, run)
        )
        self.install(lambda: [resource.definition()])
        self.allow(Permission(kind, "get patch"), Permission(kind, "patch", "status"))
        self.allow(Permission(EVENT, "create", namespace=None if resource.namespaced else "default"))
        for child in map(kind_of, owns):
            self.allow(Permission(child, "get create patch delete"), Permission(kind, "update", "finalizers"))
        self.validators[kind] = partial(_validate, resource)
        title = resource.plural.title() or f"{resource.name}s"
        self.pages[kind] = Page(f"{self.name}-{kind.plural}", title, kind, plain_sketch)

    def _pass_of(self, resource: Resource[Any, Any]) -> ResourcePass:
        return self._passes.setdefault(resource, ResourcePass(resource, f"{resource.kind.group}/{self.name}"))


def _with_object(cached: Cached[Any, Any], reconcile: Reconcile[Any], full_name: str, context: Context) -> Outcome:
    namespace, _, name = full_name.rpartition("/")
    obj = context.cluster.get(cached, name, namespace or None)
    if obj is None:
        return Done()
    context.subject = cached.kind, obj
    return reconcile(obj, context)


def _all_keys(sources: Sequence[Keys], changed: Sequence[Any], store: Store) -> list[str]:
    return [key for keys in sources for key in keys(changed, store)]


def _owners(kind: Kind, prefix: str, is_namespaced: bool, changed: Sequence[Any], _: Store) -> Iterable[str]:
    for obj in changed:
        if (owner := controller_of(obj)) and kind.is_kind_of(owner):
            yield prefix + full_name(owner["name"], obj["metadata"].get("namespace") if is_namespaced else None)


def _validate(resource: Resource[Any, Any], manifest: Unstructured) -> None:
    """As the cluster spells its fields, and no other way."""
    try:
        resource.spec.model_validate(manifest["spec"], extra="forbid", by_alias=True, by_name=False)
    except ValidationError as error:
        raise InvalidInput(explain(error, resource.spec)) from None
