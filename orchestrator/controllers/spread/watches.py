"""What the spread controller and its webhook read from the cache, and what wakes a spread."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any

from orchestrator.controllers.spread import workloads
from orchestrator.controllers.spread.nodes import NODES
from orchestrator.controllers.spread.places import POD_INDEXES, Places
from orchestrator.controllers.spread.pods import PODS, CachedPod
from orchestrator.controllers.spread.workloads import WORKLOADS, CachedWorkload
from orchestrator.kube.objects.kinds import REPLICA_SET, Kind
from orchestrator.kube.objects.meta import (
    controller_of,
    full_name,
    name_of,
    namespace_of,
)
from orchestrator.kube.objects.shapes import Owned, Unstructured
from orchestrator.kube.objects.spreads import SPREAD, mark_of
from orchestrator.kube.objects.trimming import Cached, whole
from orchestrator.sdk import Store, Watch

SPREADS: Cached[Unstructured, Unstructured] = Cached(SPREAD, whole)
BY_NAMESPACE, _BY_TARGET = "namespace", "target"
# Stands for any custom workload. Its pods may be any number of owners away, so any pod in the namespace may be one.
_CUSTOM = "*"
_CHANGED_MILLISECONDS = 5000


def note_change(store: Store, namespace: str) -> None:
    """For a moment the webhook reads the namespace's spreads live, so that no pod gets in ahead of the watch."""
    store.redis.set(Store.key("spread", "changed", namespace), "", px=_CHANGED_MILLISECONDS)


def has_just_changed(store: Store, namespace: str) -> bool:
    return bool(store.redis.exists(Store.key("spread", "changed", namespace)))


def _target_of(spread: Unstructured) -> list[str]:
    target = (spread.get("spec") or {}).get("targetRef") or {}
    is_built_in = (target.get("apiVersion", "").rpartition("/")[0], target.get("kind")) in workloads.BUILT_IN
    return [
        f"{namespace_of(spread)}/{target['kind']}/{target.get('name')}"
        if is_built_in
        else f"{namespace_of(spread)}/{_CUSTOM}"
    ]


def _targeting(store: Store, targets: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The keys of the spreads with these namespaces and targets. Most namespaces have none, and cost one lookup."""
    spreads = store.cache(SPREADS)
    has_any = cache(partial(spreads.names, BY_NAMESPACE))
    for namespace, target in set(targets):
        if has_any(namespace):
            yield from spreads.names(_BY_TARGET, f"{namespace}/{target}")


def _owners(obj: Owned) -> Iterator[tuple[str, str]]:
    if owner := controller_of(obj):
        yield from ((namespace_of(obj), target) for target in (f"{owner['kind']}/{owner['name']}", _CUSTOM))
        if REPLICA_SET.is_kind_of(owner):
            yield namespace_of(obj), f"Deployment/{owner['name'].rpartition('-')[0]}"


def _keys_of_pods(changed: Sequence[CachedPod], store: Store) -> Iterator[str]:
    yield from (full_name(mark.spread, namespace_of(pod)) for pod in changed if (mark := mark_of(pod)))
    yield from _targeting(store, (owner for pod in changed for owner in _owners(pod)))


def _keys_of_workloads(kind: Kind, changed: Sequence[CachedWorkload], store: Store) -> Iterator[str]:
    themselves = ((namespace_of(each), f"{kind.name}/{name_of(each)}") for each in changed)
    return _targeting(store, (*themselves, *(owner for each in changed for owner in _owners(each))))


def _keys_of_spreads(changed: Sequence[Unstructured], store: Store) -> Iterator[str]:
    """Any other with the same target comes into force when this one goes."""
    spreads = store.cache(SPREADS)
    for target in {target for each in changed for target in _target_of(each) if not target.endswith(_CUSTOM)}:
        yield from spreads.names(_BY_TARGET, target)


def _on_pod_delete(pod: CachedPod, store: Store) -> None:
    if mark := mark_of(pod):
        Places(store, namespace_of(pod), mark.spread).pod_deleted(pod)


SPREAD_WATCH: Watch[Unstructured, Unstructured] = Watch(
    SPREADS, _keys_of_spreads, {BY_NAMESPACE: lambda each: [namespace_of(each)], _BY_TARGET: _target_of}
)
OTHER_WATCHES: list[Watch[Any, Any]] = [
    Watch(PODS, _keys_of_pods, POD_INDEXES, on_delete=_on_pod_delete),
    Watch(NODES),
    *(Watch(cached, partial(_keys_of_workloads, kind)) for kind, cached in WORKLOADS.items()),
]
