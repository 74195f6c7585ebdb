"""The writes to a spread's pods: marks for those that it adopts, and deletion costs."""

from collections.abc import Mapping, Sequence
from functools import partial
from random import shuffle

from orchestrator.api.wording import and_more
from orchestrator.controllers.spread.decisions import adoption, costs
from orchestrator.controllers.spread.decisions.counts import PodCounts, count_pods
from orchestrator.controllers.spread.nodes import NODES, CachedNode
from orchestrator.controllers.spread.pods import COST, CachedPod, subset_of, version_of
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import annotations_of, cached_annotations, created_at, name_of, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import LabelSelector, Patch
from orchestrator.kube.objects.spread_injection import would_orphan
from orchestrator.kube.objects.spreads import MARK, SPREAD, Mark, Spread
from orchestrator.kube.objects.strategic_merge import patch_pod
from orchestrator.sdk import Cluster, Context, Metric, Store

UNSPREAD = Metric("orchestrator_spread_unspread_pods", "counter", "Pods that were created without a subset.")
ADOPTED = Metric("orchestrator_spread_adopted_pods", "counter", "Pods given a subset by the node that they run on.")
MARK_ONLY = "workloadspread.kruise.io/ignore-patch-existing-pods-metadata"
_NOTED_SECONDS = 86400


class PodUpdates:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        spread: Spread,
        pods: Sequence[CachedPod],
        caps: Mapping[str, int | None],
    ) -> None:
        # The active pods by UID, kept up to date with what this pass writes.
        self.pods = {uid_of(pod): pod for pod in pods if is_active(pod)}
        self.has_more = False
        self.error: KubeError | None = None
        self._redis, self._cluster, self._spread, self._caps = context.store.redis, cluster, spread, caps

    def adopt(self, selector: LabelSelector | None) -> None:
        spread = self._spread
        unmarked = [pod for pod in self.pods.values() if subset_of(pod, spread.name) is None]
        self._report_unspread(unmarked)
        counts = count_pods(self.pods.values(), spread.name)
        adopted = 0
        if len(unmarked) > limits.PREPARED_WRITES:
            shuffle(unmarked)  # so that some that cannot be patched do not keep the others waiting
        for pod in unmarked:
            node_name = pod["spec"].get("nodeName")
            node = self._cluster.get(NODES, node_name) if node_name else None
            if not node or not adoption.candidates(pod, node, spread.spec.subsets):
                continue
            if adopted == limits.PREPARED_WRITES:
                self.has_more = True
                break
            adopted += 1
            self.error = attempt_all([partial(self._adopt, pod, node, counts, selector)]) or self.error
            if self.error and self.error.is_general:
                break
        if self.error:
            self._warn("PatchPodFailed", f"cannot adopt a pod: {self.error.cause}")

    def set_costs(self, old_versions: set[str]) -> None:
        wanted = costs.costs(self.pods.values(), self._spread.name, self._caps, old_versions)
        changes = [
            partial(self._patch, self.pods[uid], {"annotations": {COST: str(cost)}})
            for uid, cost in wanted.items()
            if cached_annotations(self.pods[uid]).get(COST) != str(cost)
        ]
        self.has_more |= len(changes) > limits.PREPARED_WRITES
        if error := attempt_all(changes[: limits.PREPARED_WRITES]):
            self.error = error
            self._warn("PatchPodDeletionCostFailed", f"cannot set a pod's deletion cost: {error.cause}")

    def _adopt(self, cached: CachedPod, node: CachedNode, counts: PodCounts, selector: LabelSelector | None) -> None:
        spread, version = self._spread, version_of(cached)
        pod = self._cluster.live(POD, name_of(cached), spread.namespace)
        if pod is None or uid_of(pod) != uid_of(cached):
            return
        self.pods[uid_of(pod)] = pod
        with_room = {name for name, cap in self._caps.items() if cap is None or counts[version, name] < cap}
        subset = adoption.best(pod, node, spread.spec.subsets, with_room)
        if subset is None or subset_of(pod, spread.name) is not None:
            return
        is_mark_only = annotations_of(spread.obj).get(MARK_ONLY, "").lower() == "true"
        metadata = {} if is_mark_only else subset.patch.get("metadata") or {}
        if would_orphan(pod, patch_pod(dict(pod), {"metadata": metadata}), selector):
            metadata = {}
        mark = {MARK: Mark(spread.name, subset.name).text()}
        self._patch(pod, {**metadata, "annotations": (metadata.get("annotations") or {}) | mark})
        counts[version, subset.name] += 1
        self._cluster.count(ADOPTED.count(namespace=spread.namespace, spread=spread.name))

    def _patch(self, pod: CachedPod, metadata: Patch) -> None:
        if patched := self._cluster.patch_metadata(POD, pod, metadata):
            self.pods[uid_of(pod)] = patched

    def _report_unspread(self, unmarked: list[CachedPod]) -> None:
        """Here and not in the webhook, which cannot report on the pods that came while it, or Redis, was down."""
        spread = self._spread
        missed = [pod for pod in unmarked if created_at(pod) >= created_at(spread.obj)]
        pipeline = self._redis.pipeline(transaction=False)
        for pod in missed:
            pipeline.set(Store.key("spread", "unspread", uid_of(pod)), "", get=True, ex=_NOTED_SECONDS)
        if new := [pod for pod, before in zip(missed, pipeline.execute(), strict=True) if before is None]:
            self._cluster.count(UNSPREAD.count(len(new), namespace=spread.namespace, spread=spread.name))
            why = "every subset was full, or the webhook is down, failed, or leaves this namespace alone"
            self._warn("PodNotSpread", f"pod {name_of(new[0])}{and_more(len(new))} was created without a subset: {why}")

    def _warn(self, reason: str, message: str) -> None:
        self._cluster.announce(SPREAD, self._spread.obj, reason, message, warning=True)
