"""What the spread controller and its webhook read from the cache, and what wakes a spread."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial

from redis import Redis

from orchestrator.controllers.spread import pods, workloads
from orchestrator.controllers.spread.places import POD_INDEXES, QUEUE, Places
from orchestrator.controllers.spread.spreads import SPREAD
from orchestrator.engine import store
from orchestrator.engine.work_queue import WorkQueue
from orchestrator.kube.objects.kinds import NODE, POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import controller_of, full_name, full_name_of, labels_of, namespace_of, pick
from orchestrator.kube.objects.nodes import taints_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cache import Cache, each_to, legacy_watch
from orchestrator.runtime.trimming import whole

BY_NAMESPACE, _BY_TARGET = "namespace", "target"
# Its pods may be any number of owners away, so any pod in the namespace may be one.
_CUSTOM = "*"
_CHANGED_MILLISECONDS = 5000


def note_change(redis: Redis, namespace: str) -> None:
    """For a moment the webhook reads the namespace's spreads live, so that no pod gets in ahead of the watch."""
    redis.set(store.key(QUEUE.name, "changed", namespace), "", px=_CHANGED_MILLISECONDS)


def has_just_changed(redis: Redis, namespace: str) -> bool:
    return bool(redis.exists(store.key(QUEUE.name, "changed", namespace)))


def _target_of(spread: Object) -> list[str]:
    target = (spread.get("spec") or {}).get("targetRef") or {}
    is_built_in = (target.get("apiVersion", "").rpartition("/")[0], target.get("kind")) in workloads.BUILT_IN
    return [
        f"{namespace_of(spread)}/{target['kind']}/{target.get('name')}"
        if is_built_in
        else f"{namespace_of(spread)}/{_CUSTOM}"
    ]


def _targeting(redis: Redis, targets: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Of namespaces and the targets in them. Most namespaces have no spread, and cost one look."""
    spreads = Cache(WorkQueue(redis, QUEUE), SPREADS)
    has_any = cache(partial(spreads.names, BY_NAMESPACE))
    for namespace, target in set(targets):
        if has_any(namespace):
            yield from spreads.names(_BY_TARGET, f"{namespace}/{target}")


def _owners(obj: Object) -> Iterator[tuple[str, str]]:
    if owner := controller_of(obj):
        yield from ((namespace_of(obj), target) for target in (f"{owner['kind']}/{owner['name']}", _CUSTOM))
        if REPLICA_SET.is_kind_of(owner):
            yield namespace_of(obj), f"Deployment/{owner['name'].rpartition('-')[0]}"


def _keys_of_pods(changed: Sequence[Object], redis: Redis) -> Iterator[str]:
    yield from (full_name(mark.spread, namespace_of(pod)) for pod in changed if (mark := pods.mark_of(pod)))
    yield from _targeting(redis, (owner for pod in changed for owner in _owners(pod)))


def _keys_of_workloads(kind: Kind, changed: Sequence[Object], redis: Redis) -> Iterator[str]:
    themselves = ((namespace_of(each), f"{kind.name}/{each['metadata']['name']}") for each in changed)
    return _targeting(redis, (*themselves, *(owner for each in changed for owner in _owners(each))))


def _keys_of_spreads(changed: Sequence[Object], redis: Redis) -> Iterator[str]:
    """Also any other with the same target, which comes into force when this one goes."""
    yield from map(full_name_of, changed)
    spreads = Cache(WorkQueue(redis, QUEUE), SPREADS)
    for target in {target for each in changed for target in _target_of(each) if not target.endswith(_CUSTOM)}:
        yield from spreads.names(_BY_TARGET, target)


def _pod_departed(pod: Object, redis: Redis) -> None:
    if mark := pods.mark_of(pod):
        Places(redis, namespace_of(pod), mark.spread).departed(pod)


def _trim_node(node: Object) -> Object:
    taints = [pick(taint, "key", "value", "effect") for taint in taints_of(node)]
    return {"metadata": {"labels": labels_of(node)}, "spec": {"taints": taints}}


SPREADS = legacy_watch(
    SPREAD, whole, _keys_of_spreads, {BY_NAMESPACE: lambda each: [namespace_of(each)], _BY_TARGET: _target_of}
)
WATCHES = (
    SPREADS,
    legacy_watch(POD, pods.trim, _keys_of_pods, POD_INDEXES, on_delete=_pod_departed),
    legacy_watch(NODE, _trim_node, each_to(lambda _: [])),
    *(legacy_watch(kind, workloads.trim, partial(_keys_of_workloads, kind)) for kind in workloads.CACHED),
)
