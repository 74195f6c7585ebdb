"""Telling an evicted pod from one that was deleted, by the condition that the API server gives it."""

from collections.abc import Mapping

from orchestrator.controllers.framework.shapes import CachedPod
from orchestrator.kube.objects.meta import condition, uid_of
from orchestrator.kube.objects.shapes import Condition, Named
from orchestrator.sdk import Store

EVICTION = Condition(type="DisruptionTarget", status="True", reason="EvictionByEvictionAPI")


def is_evicted(pod: CachedPod) -> bool:
    return EVICTION.items() <= condition(pod, EVICTION["type"]).items()


def note_deleted(pod: CachedPod, store: Store) -> None:
    """It may be gone before any pass has seen it."""
    if is_evicted(pod):
        store.tombstones.note(pod)


def among(lost: Mapping[str, CachedPod | None], config_map: Named, store: Store) -> frozenset[str]:
    """`lost` has each name, with its pod if that is still there. Returns UIDs."""
    gone = store.tombstones.of(config_map, [name for name, pod in lost.items() if pod is None])
    return frozenset(uid_of(pod) for pod in (*lost.values(), *gone.values()) if pod and is_evicted(pod))
