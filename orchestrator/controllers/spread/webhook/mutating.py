"""The reviews of pods: giving a new one its subset, and freeing the place of one that goes."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from redis import Redis, RedisError

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.api.spread import Subset
from orchestrator.controllers.spread import pods, spreads, watches, workloads
from orchestrator.controllers.spread.decisions.injection import injected, json_patch
from orchestrator.controllers.spread.places import QUEUE, Places
from orchestrator.controllers.spread.spreads import SPREAD, Spread
from orchestrator.controllers.spread.webhook.dry_run import would_orphan
from orchestrator.controllers.spread.workloads import Catalogue
from orchestrator.engine.work_queue import Message, WorkQueue
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects.kinds import POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import controller_of, full_name, full_name_of, labels_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cache import Cache

_OWNERS_CLIMBED = 8


def by_ordinal(subsets: Sequence[Subset], pod_name: str) -> Subset | None:
    ordinal, places = pod_name.rpartition("-")[2], 0
    for subset in subsets if ordinal.isdecimal() else ():
        cap = subset.cap(0)
        if cap is None or (places := places + cap) > int(ordinal):
            return subset
    return None


class PodReviews:
    def __init__(
        self, api: KubeApi, redis: Redis, catalogue: Catalogue, publish: Callable[[Sequence[Message]], None]
    ) -> None:
        self._api, self._redis, self._catalogue, self._publish = api, redis, catalogue, publish
        self._work_queue = WorkQueue(redis, QUEUE)
        self._caches = {watch.kind: Cache(self._work_queue, watch) for watch in watches.WATCHES}
        # Held while Redis is failing, so that only the reviews under way at first wait for it to time out.
        self._redis_is_down = threading.Lock()

    def create(self, request: Object) -> list[Object] | None:
        pod, namespace = request["object"], request["namespace"]
        if request.get("dryRun") or not pods.is_active(pod) or not controller_of(pod):
            return None
        spread = self._spread_for(pod, namespace)
        if spread is None:
            return None
        subset, ticket = self._choose(spread, pod)
        if subset is None:
            return None
        changed = injected(pod, subset, pods.Mark(spread.name, subset.name, ticket))
        if not labels_of(pod).items() <= labels_of(changed).items() and would_orphan(
            pod, changed, self._selector(pod, namespace)
        ):
            raise InvalidInput(
                f"subset {subset.name} of {spread.name} changes a label that the pod's owner selects it by"
            )
        return json_patch(pod, changed)

    def delete(self, request: Object) -> None:
        if not request.get("dryRun"):
            self._vacate(request["oldObject"], request["namespace"])

    def evict(self, request: Object) -> None:
        is_dry_run = request.get("dryRun") or (request["object"].get("deleteOptions") or {}).get("dryRun")
        if not is_dry_run and (pod := self._read(POD, request["name"], request["namespace"])):
            self._vacate(pod, request["namespace"])

    def note_change(self, namespace: str) -> None:
        with self._using_redis():
            watches.note_change(self._redis, namespace)

    def _choose(self, spread: Spread, pod: Object) -> tuple[Subset | None, str]:
        """Also the ticket, if one was drawn for the mark."""
        spec, name, closed = spread.spec, pod["metadata"].get("name"), spread.closed
        subsets = [subset for subset in spec.subsets if subset.name not in closed]
        if workloads.has_ordinals(spec.target_ref):
            return by_ordinal(subsets, name or ""), ""
        if subsets[0].max_replicas is None:
            return subsets[0], ""
        total, ticket = self._total(spread) if spec.has_percentages else 0, name or str(uuid.uuid4())
        with self._using_redis():
            places = Places(self._redis, spread.namespace, spread.name)
            caps = [(each.name, each.cap(total)) for each in subsets]
            # A built-in workload's pods of one version have one owner. Others with this mark were an earlier target's.
            owner = (controller_of(pod) or {})["uid"] if spec.target_ref.identity[:2] in workloads.BUILT_IN else ""
            chosen = places.reserve(ticket, pods.version_of(pod), caps, owner)
            subset = next((each for each in spec.subsets if each.name == chosen), None)
            if is_reserved := subset is not None and subset.max_replicas is not None:
                self._wake(spread)
        return subset, ticket if is_reserved and not name else ""

    def _vacate(self, pod: Object, namespace: str) -> None:
        mark = pods.mark_of(pod)
        if not (mark and pods.is_active(pod) and controller_of(pod)):
            return
        with self._using_redis():
            for spread in self._spreads(namespace):
                is_capped = any(s.name == mark.subset and s.max_replicas is not None for s in spread.spec.subsets)
                if spread.name == mark.spread and is_capped and not workloads.has_ordinals(spread.spec.target_ref):
                    Places(self._redis, namespace, spread.name).vacate(pod, mark.subset)
                    self._wake(spread)

    def _spread_for(self, pod: Object, namespace: str) -> Spread | None:
        wanted = {each.spec.target_ref.identity: each for each in self._spreads(namespace) if each.selects(pod)}
        has_custom = any(identity[:2] not in workloads.BUILT_IN for identity in wanted)
        owner = controller_of(pod)
        for _ in range(_OWNERS_CLIMBED):
            if not (wanted and owner):
                break
            group_kind = workloads.group_kind(owner)
            if spread := wanted.get((*group_kind, owner["name"])):
                return spread if self._catalogue.allows(group_kind) else None
            if has_custom:
                kind = self._catalogue.kind(group_kind)
            else:
                # Among the built-in kinds only a ReplicaSet lies between a target and its pods.
                kind = REPLICA_SET if REPLICA_SET.is_kind_of(owner) else None
            above = kind and self._read(kind, owner["name"], namespace)
            owner = controller_of(above) if above else None
        return None

    def _selector(self, pod: Object, namespace: str) -> Object | None:
        reference = controller_of(pod) or {}
        kind = self._catalogue.kind(workloads.group_kind(reference))
        owner = kind and self._read(kind, reference["name"], namespace)
        return workloads.selector_of(owner) if owner else None

    def _total(self, spread: Spread) -> int:
        """Always live: the first pods of a scale-up come before any watch has told of it."""
        target = spread.spec.target_ref
        kind = self._catalogue.kind(target.identity[:2])
        workload = self._api.get(kind, target.name, spread.namespace) if kind else None
        return workloads.total_of(workload, self._catalogue.replica_paths(spread.spec))

    def _spreads(self, namespace: str) -> list[Spread]:
        found = None
        with suppress(Unavailable), self._using_redis():
            if not watches.has_just_changed(self._redis, namespace):
                found = self._caches[SPREAD].find(watches.BY_NAMESPACE, namespace, 0)
        return spreads.in_force(self._api.items(SPREAD, namespace) if found is None else found)

    def _read(self, kind: Kind, name: str, namespace: str) -> Object | None:
        with suppress(Unavailable), self._using_redis():
            if kind in self._caches and (found := self._caches[kind].get([full_name(name, namespace)], 0)):
                return found[0]
        return self._api.get(kind, name, namespace)

    def _wake(self, spread: Spread) -> None:
        """If nothing comes of an entry, nothing else would."""
        self._publish(self._work_queue.wake([full_name_of(spread.obj)])[1])

    @contextmanager
    def _using_redis(self) -> Iterator[None]:
        if self._redis_is_down.locked():
            raise Unavailable("Redis is down")
        try:
            yield
        except RedisError as error:
            if self._redis_is_down.acquire(blocking=False):
                threading.Thread(target=self._await_redis, daemon=True).start()
            raise Unavailable(f"cannot use Redis: {error}") from error

    def _await_redis(self) -> None:
        while True:
            with suppress(RedisError):
                self._redis.ping()
                self._redis_is_down.release()
                return
            time.sleep(0.5)
