"""A copy of each status as we last wrote it. It is a plain field, so `kubectl replace` erases it."""

from typing import Any

import orjson

from orchestrator.kube.objects.meta import uid_of
from orchestrator.kube.objects.shapes import JsonObject, Named, Unstructured
from orchestrator.sdk import Store

# The expiry matters only for a Framework whose deletion no watcher saw.
_KEPT_SECONDS = 45 * 86400


def save(framework: Unstructured, store: Store) -> None:
    store.redis.set(_key(framework), orjson.dumps(framework["status"]), ex=_KEPT_SECONDS)


def find(framework: Named, store: Store) -> JsonObject | None:
    text: Any = store.redis.get(_key(framework))
    return orjson.loads(text) if text else None


def forget(framework: Named, store: Store) -> None:
    store.redis.delete(_key(framework))


def _key(framework: Named) -> str:
    return Store.key("framework", "status", uid_of(framework))
