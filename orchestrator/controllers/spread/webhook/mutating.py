"""The reviews of pods: giving a new one its subset, and freeing the place of one that goes."""

import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from redis import RedisError
from typing_extensions import TypedDict

from orchestrator.api.errors import InvalidInput, Unavailable
from orchestrator.api.spread import Subset
from orchestrator.controllers.spread import pods, watches, workloads
from orchestrator.controllers.spread.places import Places
from orchestrator.controllers.spread.pods import CachedPod
from orchestrator.controllers.spread.workload_kinds import WorkloadKinds
from orchestrator.controllers.spread.workloads import CachedWorkload, Workload
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects import spreads
from orchestrator.kube.objects.admission import AdmissionRequest
from orchestrator.kube.objects.kinds import POD, REPLICA_SET, Kind
from orchestrator.kube.objects.meta import controller_of, full_name, full_name_of, labels_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import JsonObject, LabelSelector, OwnerReference, Pod
from orchestrator.kube.objects.spread_injection import injected, json_patch, labels_in, would_orphan
from orchestrator.kube.objects.spreads import SPREAD, Mark, Spread, by_ordinal, mark_of
from orchestrator.kube.objects.trimming import Trimmed, Whole
from orchestrator.sdk import Cache, Store

_MAX_OWNER_DEPTH = 8


class Eviction(TypedDict, total=False):
    deleteOptions: Mapping[str, object]


class PodReviews:
    def __init__(self, api: KubeApi, store: Store, kinds: WorkloadKinds) -> None:
        self._api, self._store, self._kinds = api, store, kinds
        self._spread_cache, self._pod_cache = store.cache(watches.SPREADS), store.cache(pods.PODS)
        self._workload_caches = {kind: store.cache(cached) for kind, cached in workloads.WORKLOADS.items()}
        # Held while Redis is failing, so that only the reviews under way at first wait for it to time out.
        self._redis_is_down = threading.Lock()

    def create(self, request: AdmissionRequest[Pod, None]) -> list[JsonObject] | None:
        pod, namespace = request["object"], request["namespace"]
        if request.get("dryRun") or not is_active(pod) or not (owner := controller_of(pod)):
            return None
        spread = self._spread_for(pod, namespace)
        if spread is None:
            return None
        subset, reservation_id = self._choose(spread, pod, owner)
        if subset is None:
            return None
        changed = injected(pod, subset, Mark(spread.name, subset.name, reservation_id))
        changes_labels = not labels_of(pod).items() <= labels_in(changed).items()
        if changes_labels and would_orphan(pod, changed, self._selector_of(owner, namespace)):
            raise InvalidInput(
                f"subset {subset.name} of {spread.name} changes a label that the pod's owner selects it by"
            )
        return json_patch(pod, changed)

    def leave(self, request: AdmissionRequest[object, Pod]) -> None:
        """The pod is deleted, has ended, or is released by its owner."""
        if not request.get("dryRun"):
            self._vacate(request["oldObject"], request["namespace"])

    def evict(self, request: AdmissionRequest[Eviction, None]) -> None:
        is_dry_run = request.get("dryRun") or (request["object"].get("deleteOptions") or {}).get("dryRun")
        if not is_dry_run and (pod := self._read(POD, self._pod_cache, request["name"], request["namespace"])):
            self._vacate(pod, request["namespace"])

    def note_change(self, namespace: str) -> None:
        with self._using_redis():
            watches.note_change(self._store, namespace)

    def _choose(self, spread: Spread, pod: Pod, owner: OwnerReference) -> tuple[Subset | None, str]:
        """Also the id of its reservation, if the mark must carry one because the pod has no name yet."""
        spec, name, closed = spread.spec, pod["metadata"].get("name"), spread.closed
        subsets = [subset for subset in spec.subsets if subset.name not in closed]
        if workloads.has_ordinals(spec.target_ref):
            return by_ordinal(subsets, name or ""), ""
        if subsets[0].max_replicas is None:
            return subsets[0], ""
        total, reservation_id = self._total(spread) if spec.has_percentages else 0, name or str(uuid.uuid4())
        with self._using_redis():
            places = Places(self._store, spread.namespace, spread.name)
            caps = [(each.name, each.cap(total)) for each in subsets]
            # A built-in workload's pods of one version have one owner. Others with this mark were an earlier target's.
            owner_uid = owner["uid"] if spec.target_ref.group_kind in workloads.BUILT_IN else ""
            chosen = places.reserve(reservation_id, pods.version_of(pod), caps, owner_uid)
            subset = next((each for each in spec.subsets if each.name == chosen), None)
            if is_reserved := subset is not None and subset.max_replicas is not None:
                self._wake(spread)
        return subset, reservation_id if is_reserved and not name else ""

    def _vacate(self, pod: CachedPod, namespace: str) -> None:
        mark = mark_of(pod)
        if not (mark and is_active(pod) and controller_of(pod)):
            return
        with self._using_redis():
            for spread in self._spreads(namespace):
                is_capped = any(s.name == mark.subset and s.max_replicas is not None for s in spread.spec.subsets)
                if spread.name == mark.spread and is_capped and not workloads.has_ordinals(spread.spec.target_ref):
                    Places(self._store, namespace, spread.name).vacate(pod, mark.subset)
                    self._wake(spread)

    def _spread_for(self, pod: Pod, namespace: str) -> Spread | None:
        wanted = {each.spec.target_ref.identity: each for each in self._spreads(namespace) if each.selects(pod)}
        has_custom = any(each.spec.target_ref.group_kind not in workloads.BUILT_IN for each in wanted.values())
        owner = controller_of(pod)
        for _ in range(_MAX_OWNER_DEPTH):
            if not (wanted and owner):
                break
            group_kind = workloads.group_kind(owner)
            if spread := wanted.get((*group_kind, owner["name"])):
                return spread if self._kinds.allows(group_kind) else None
            if has_custom:
                kind = self._kinds.kind(group_kind)
            else:
                # Among the built-in kinds only a ReplicaSet lies between a target and its pods.
                kind = REPLICA_SET if REPLICA_SET.is_kind_of(owner) else None
            above = self._read_workload(kind, owner["name"], namespace) if kind else None
            owner = controller_of(above) if above else None
        return None

    def _selector_of(self, owner: OwnerReference, namespace: str) -> LabelSelector | None:
        kind = self._kinds.kind(workloads.group_kind(owner))
        workload = self._read_workload(kind, owner["name"], namespace) if kind else None
        return workloads.selector_of(workload) if workload else None

    def _total(self, spread: Spread) -> int:
        """Always live: the first pods of a scale-up come before any watch has told of it."""
        target = spread.spec.target_ref
        kind = self._kinds.kind(target.group_kind)
        workload = self._api.get(kind, target.name, spread.namespace) if kind else None
        return workloads.total_of(workload, self._kinds.replica_paths(spread.spec))

    def _spreads(self, namespace: str) -> list[Spread]:
        found = None
        with suppress(Unavailable), self._using_redis():
            if not watches.has_just_changed(self._store, namespace):
                found = self._spread_cache.find(watches.BY_NAMESPACE, namespace, 0)
        return spreads.in_force(self._api.items(SPREAD, namespace) if found is None else found)

    def _read_workload(self, kind: Kind[Workload], name: str, namespace: str) -> Workload | CachedWorkload | None:
        return self._read(kind, self._workload_caches.get(kind), name, namespace)

    def _read(
        self, kind: Kind[Whole], cache: Cache[Trimmed] | None, name: str, namespace: str
    ) -> Whole | Trimmed | None:
        """From the cache if it is there, and otherwise live. A review has no time to spare for trimming that."""
        with suppress(Unavailable), self._using_redis():
            if cache and (found := cache.get([full_name(name, namespace)], 0)):
                return found[0]
        return self._api.get(kind, name, namespace)

    def _wake(self, spread: Spread) -> None:
        """If the admitted create or delete never happens, no watch event would wake the spread to expire it."""
        self._store.wake([full_name_of(spread.obj)])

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
                self._store.redis.ping()
                self._redis_is_down.release()
                return
            time.sleep(0.5)
