"""Reserving places in subsets, atomically, in Redis. The cache's index of pods is the other half of the count."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson

from orchestrator.api.errors import Unavailable
from orchestrator.controllers.spread import pods
from orchestrator.controllers.spread.pods import CachedPod
from orchestrator.kube.objects.indexes import index_member
from orchestrator.kube.objects.meta import controller_of, full_name, full_name_of, name_of, namespace_of, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.spreads import Mark, mark_of
from orchestrator.sdk import Store

CREATE_TIMEOUT, DELETE_TIMEOUT = timedelta(seconds=30), timedelta(seconds=15)
# Indexes of the cache of pods. In Redis a reservation's id is spelt "ticket".
_PLACE, _RESERVATION, _ACTIVE = "place", "ticket", "active"


class Pending(NamedTuple):
    """A create or a delete that has been admitted, and not yet seen to happen."""

    field: str
    name: str
    subset: str
    version: str
    at: datetime

    @property
    def is_create(self) -> bool:
        return self.field.startswith("create:")

    @property
    def deadline(self) -> datetime:
        return self.at + (CREATE_TIMEOUT if self.is_create else DELETE_TIMEOUT)


def _prefix(index: str, value: str) -> str:
    """Of the index's members whose value begins so."""
    return index_member(index, value, "").removesuffix('"\0')


def _place(spread: str, version: str, subset: str, owner_uid: str) -> str:
    return f"{spread}\0{version}\0{subset}\0{owner_uid}"


def _active_mark(pod: CachedPod) -> Mark | None:
    """Its mark, if it takes up a place."""
    return mark_of(pod) if controller_of(pod) and is_active(pod) else None


def _place_of(pod: CachedPod) -> list[str]:
    mark, owner = _active_mark(pod), controller_of(pod)
    if mark is None or owner is None:
        return []
    spread = full_name(mark.spread, namespace_of(pod))
    return [_place(spread, pods.version_of(pod), mark.subset, owner["uid"])]


def reservation_id_of(pod: CachedPod) -> str:
    mark = mark_of(pod)
    return (mark and mark.reservation_id) or name_of(pod)


def _reservation(pod: CachedPod) -> str:
    return f"{namespace_of(pod)}/{reservation_id_of(pod)}/{uid_of(pod)}"


POD_INDEXES: dict[str, Callable[[CachedPod], list[str]]] = {
    _PLACE: _place_of,
    _RESERVATION: lambda pod: [_reservation(pod)] if mark_of(pod) else [],
    _ACTIVE: lambda pod: [uid_of(pod)] if _active_mark(pod) else [],
}


class Places:
    def __init__(self, store: Store, namespace: str, spread: str) -> None:
        self._namespace, self._key = namespace, full_name(spread, namespace)
        cache = store.cache(pods.PODS)
        places, counted = Store.key("spread", "places", self._key), Store.key("spread", "counted")
        self._keys = [places, store.state_key, cache.index_key, cache.position_key, counted]
        self._store, self._script = store, store.script(__package__, "places.lua")

    def reserve(
        self, reservation_id: str, version: str, caps: Sequence[tuple[str, int | None]], owner_uid: str = ""
    ) -> str | None:
        """The first of these subsets that has room, if any. Without an owner, any owner's pods count."""
        proof = _prefix(_RESERVATION, f"{self._namespace}/{reservation_id}/")
        entry = {"name": reservation_id, "version": version, "proof": proof}
        choices = [
            (subset, -1 if cap is None else cap, _prefix(_PLACE, _place(self._key, version, subset, owner_uid)))
            for subset, cap in caps
        ]
        subset = self._run("reserve", f"create:{reservation_id}", orjson.dumps(entry), orjson.dumps(choices))
        if subset is None:
            raise Unavailable("the counts of pods are being rebuilt")
        return str(subset) or None

    def vacate(self, pod: CachedPod, subset: str) -> None:
        """So that its replacement, which may come before the cache has seen the delete, finds the place free."""
        entry = {
            "name": name_of(pod),
            "subset": subset,
            "version": pods.version_of(pod),
            "ticket": reservation_id_of(pod),
            "own": index_member(_RESERVATION, _reservation(pod), full_name_of(pod)),
            "proof": index_member(_ACTIVE, uid_of(pod), full_name_of(pod)),
        }
        self._run("vacate", f"delete:{uid_of(pod)}", orjson.dumps(entry))

    def pod_deleted(self, pod: CachedPod) -> None:
        """Ends its reservation, if that is still open."""
        proof = index_member(_RESERVATION, _reservation(pod), full_name_of(pod))
        self._run("pod_deleted", f"create:{reservation_id_of(pod)}", proof)

    def pending(self) -> list[Pending]:
        return [
            Pending(field, entry["name"], entry["subset"], entry["version"], self._store.moment(entry["at"]))
            for field, entry in sorted(dict(orjson.loads(self._run("list"))).items())
        ]

    def expire(self, entry: Pending) -> None:
        self._run("expire", entry.field, round(entry.at.timestamp() * 1000))

    def _run(self, operation: str, *arguments: str | bytes | int) -> Any:
        timeouts = [int(each.total_seconds() * 1000) for each in (CREATE_TIMEOUT, DELETE_TIMEOUT)]
        return self._script(self._keys, [operation, *timeouts, *arguments])
