"""The writes to a spread's pods: marks for those that it adopts, and deletion costs."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from random import shuffle

from orchestrator.api.wording import and_more
from orchestrator.controllers.spread import pods as facts
from orchestrator.controllers.spread.decisions import adoption, costs
from orchestrator.controllers.spread.spreads import SPREAD, Spread
from orchestrator.controllers.spread.webhook.dry_run import would_orphan
from orchestrator.engine import store
from orchestrator.engine.metrics import Metric
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import annotations_of, created_at, name_of, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.kube.objects.strategic_merge import patch_pod
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import Cluster

UNSPREAD = Metric("orchestrator_spread_unspread_pods", "counter", "Pods that were created without a subset.")
ADOPTED = Metric("orchestrator_spread_adopted_pods", "counter", "Pods given a subset by the node that they run on.")
MARK_ONLY = "workloadspread.kruise.io/ignore-patch-existing-pods-metadata"
_NOTED_SECONDS = 86400


class PodUpdates:
    def __init__(
        self,
        context: ReconcileContext,
        cluster: Cluster,
        spread: Spread,
        pods: list[Object],
        caps: Mapping[str, int | None],
    ) -> None:
        # The active pods by UID, kept up to date with what this pass writes.
        self.pods = {uid_of(pod): pod for pod in pods if facts.is_active(pod)}
        self.has_more = False
        self.error: KubeError | None = None
        self._redis, self._cluster, self._spread, self._caps = context.work_queue.redis, cluster, spread, caps

    def adopt(self, selector: Object | None) -> None:
        spread = self._spread
        unmarked = [pod for pod in self.pods.values() if facts.subset_of(pod, spread.name) is None]
        self._report_unspread(unmarked)
        held = Counter((facts.version_of(pod), facts.subset_of(pod, spread.name)) for pod in self.pods.values())
        adopted = 0
        if len(unmarked) > limits.PREPARED_WRITES:
            shuffle(unmarked)  # so that some that cannot be patched do not keep the others waiting
        for pod in unmarked:
            node = pod["spec"].get("nodeName") and self._cluster.get(NODE, pod["spec"]["nodeName"])
            if not node or not adoption.candidates(pod, node, spread.spec.subsets):
                continue
            if adopted == limits.PREPARED_WRITES:
                self.has_more = True
                break
            adopted += 1
            self.error = attempt_all([partial(self._adopt, pod, node, held, selector)]) or self.error
            if self.error and self.error.is_general:
                break
        if self.error:
            self._warn("PatchPodFailed", f"cannot adopt a pod: {self.error.cause}")

    def set_costs(self, old_versions: set[str]) -> None:
        wanted = costs.costs(self.pods.values(), self._spread.name, self._caps, old_versions)
        changes = [
            partial(self._patch, self.pods[uid], {"annotations": {facts.COST: str(cost)}})
            for uid, cost in wanted.items()
            if annotations_of(self.pods[uid]).get(facts.COST) != str(cost)
        ]
        self.has_more |= len(changes) > limits.PREPARED_WRITES
        if error := attempt_all(changes[: limits.PREPARED_WRITES]):
            self.error = error
            self._warn("PatchPodDeletionCostFailed", f"cannot set a pod's deletion cost: {error.cause}")

    def _adopt(
        self, cached: Object, node: Object, held: Counter[tuple[str, str | None]], selector: Object | None
    ) -> None:
        spread, version = self._spread, facts.version_of(cached)
        pod = self._cluster.live(POD, name_of(cached), spread.namespace)
        if pod is None or uid_of(pod) != uid_of(cached):
            return
        self.pods[uid_of(pod)] = pod
        with_room = {name for name, cap in self._caps.items() if cap is None or held[version, name] < cap}
        subset = adoption.best(pod, node, spread.spec.subsets, with_room)
        if subset is None or facts.subset_of(pod, spread.name) is not None:
            return
        is_mark_only = annotations_of(spread.obj).get(MARK_ONLY, "").lower() == "true"
        metadata = {} if is_mark_only else subset.patch.get("metadata") or {}
        if would_orphan(pod, patch_pod(pod, {"metadata": metadata}), selector):
            metadata = {}
        mark = {facts.MARK: facts.Mark(spread.name, subset.name).text()}
        self._patch(pod, {**metadata, "annotations": (metadata.get("annotations") or {}) | mark})
        held[version, subset.name] += 1
        self._cluster.count(ADOPTED.count(namespace=spread.namespace, spread=spread.name))

    def _patch(self, pod: Object, metadata: Object) -> None:
        if patched := self._cluster.patch_metadata(POD, pod, metadata):
            self.pods[uid_of(pod)] = patched

    def _report_unspread(self, unmarked: list[Object]) -> None:
        """Here and not in the webhook, which cannot report on the pods that came while it, or Redis, was down."""
        spread = self._spread
        missed = [pod for pod in unmarked if created_at(pod) >= created_at(spread.obj)]
        noting = self._redis.pipeline(transaction=False)
        for pod in missed:
            noting.set(store.key("spread", "unspread", uid_of(pod)), "", get=True, ex=_NOTED_SECONDS)
        if new := [pod for pod, before in zip(missed, noting.execute(), strict=True) if before is None]:
            self._cluster.count(UNSPREAD.count(len(new), namespace=spread.namespace, spread=spread.name))
            why = "every subset was full, or the webhook is down, failed, or leaves this namespace alone"
            self._warn("PodNotSpread", f"pod {name_of(new[0])}{and_more(len(new))} was created without a subset: {why}")

    def _warn(self, reason: str, message: str) -> None:
        self._cluster.announce(SPREAD, self._spread.obj, reason, message, warning=True)
