"""A pass over one WorkloadSpread: adopt, set costs, write the status, and only then delete stuck pods."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial

from orchestrator.api.errors import InvalidInput
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more
from orchestrator.controllers.spread import watches, workloads
from orchestrator.controllers.spread.decisions import adaptive, counts
from orchestrator.controllers.spread.places import Pending, Places, reservation_id_of
from orchestrator.controllers.spread.pod_updates import PodUpdates
from orchestrator.controllers.spread.pods import CachedPod
from orchestrator.controllers.spread.target import Target, read_target
from orchestrator.controllers.spread.validation import check_kind, check_rules, check_target_is_free
from orchestrator.controllers.spread.watches import SPREADS
from orchestrator.controllers.spread.webhook.dry_run import try_patches
from orchestrator.controllers.spread.workload_kinds import WorkloadKinds
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.deletion import unchanged_since
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.pods import is_active
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.kube.objects.spreads import SPREAD, Spread
from orchestrator.sdk import Cluster, Context, Done, Metric, Next, Outcome, Retry, Store, Wait
from orchestrator.settings import Settings

RESCHEDULED = Metric("orchestrator_spread_rescheduled_pods", "counter", "Unschedulable pods deleted, to be made again.")
# From the cache, so it costs no request, unless the workload is of a kind that is not cached.
_RESYNC = timedelta(minutes=1)
_TRIED_SECONDS = 3600

settings = cache(Settings.load)
workload_kinds = cache(lambda api: WorkloadKinds(api, settings().namespace))


def reconcile(obj: Unstructured, context: Context) -> Outcome:
    cluster = context.cluster
    if is_deleting(obj):
        return Done()
    try:
        return _Pass(context, _validated(cluster, obj)).run()
    except InvalidInput as error:
        cluster.announce(SPREAD, obj, "InvalidSpread", f"it has no effect: {error}", warning=True)
        return Wait(context.now() + _RESYNC)


def _validated(cluster: Cluster, obj: Unstructured) -> Spread:
    """Repeats the webhook's checks, for a spread that came while it was down. Raises InvalidInput."""
    spread = Spread.parse(obj)
    check_kind(spread, workload_kinds(cluster.api))
    check_target_is_free(spread, cluster.find(SPREADS, watches.BY_NAMESPACE, spread.namespace, spread.namespace))
    if (obj.get("status") or {}).get("observedGeneration") != obj["metadata"]["generation"]:
        try:
            check_rules(spread.spec, settings().spread_recovery_seconds)
        except InvalidInput as error:
            cluster.announce(SPREAD, obj, "InvalidSpread", f"it is in force, but: {error}", warning=True)
    return spread


class _Pass:
    def __init__(self, context: Context, spread: Spread) -> None:
        self._context, self._cluster, self._spread = context, context.cluster, spread
        self._places = Places(context.store, spread.namespace, spread.name)

    def run(self) -> Outcome:
        context, cluster, spread = self._context, self._cluster, self._spread
        # Before the pods: an entry that has ended by now has its pod in any later read.
        pending, now = self._places.pending(), context.now()
        has_overdue = any(now > entry.deadline for entry in pending)
        target = read_target(cluster, workload_kinds(cluster.api), spread, live=has_overdue)
        caps = {subset.name: subset.cap(target.total) for subset in spread.spec.subsets}
        updates = PodUpdates(context, cluster, spread, target.pods, caps)
        self._warn_of_problems(target)
        updates.adopt(workloads.selector_of(target.workload) if target.workload else None)
        if target.old_versions is not None:
            updates.set_costs(target.old_versions)

        pods = [pod for pod in updates.pods.values() if is_active(pod)]
        unseen = _unseen(pending, target.pods, pods)
        awaited = [entry for entry in unseen if now <= entry.deadline]
        plan = adaptive.plan_reschedule(spread, pods, timedelta(seconds=settings().spread_recovery_seconds), now)
        status = counts.status_of(spread, pods, awaited, caps, plan.conditions)
        if status != spread.obj.get("status"):
            cluster.set_status(SPREAD, spread.obj, status)
        elif plan.stuck and not cluster.is_current(SPREAD, spread.obj):
            return Wait(now + timedelta(seconds=1))

        for name in plan.recovered:
            self._announce("RecoverSchedulable", f"subset {name} takes new pods again")
        self._expire([entry for entry in unseen if now > entry.deadline])
        if error := self._delete(plan.stuck[: limits.PREPARED_WRITES]) or updates.error:
            return Retry(error, plan.wake_at)
        if updates.has_more or len(plan.stuck) > limits.PREPARED_WRITES:
            return Next()
        return Wait(earliest(now + _RESYNC, plan.wake_at, *(entry.deadline for entry in awaited)))

    def _warn_of_problems(self, target: Target) -> None:
        """The webhook could not try the patches on a workload that came later, or on a template that has changed."""
        spread, redis, problem = self._spread, self._context.store.redis, target.count_error
        if target.workload and any(subset.patch for subset in spread.spec.subsets):
            versions = (
                uid_of(spread.obj),
                str(spread.obj["metadata"]["generation"]),
                workloads.template_digest(target.workload),
            )
            tried = Store.key("spread", "tried", *versions)
            if not redis.expire(tried, _TRIED_SECONDS):
                # An error that may pass says nothing of the patches, so the next pass tries again.
                with suppress(KubeError):
                    problem = self._problem_with_patches() or problem
                    redis.set(tried, "", ex=_TRIED_SECONDS)
        if problem:
            self._announce("InvalidSpread", f"it is in force, but: {problem}", warning=True)

    def _problem_with_patches(self) -> str | None:
        try:
            try_patches(self._cluster.api, self._spread)
        except (InvalidInput, KubeError) as error:
            if isinstance(error, KubeError) and (error.is_general or error.status >= 500):
                raise
            return str(error)
        return None

    def _expire(self, overdue: list[Pending]) -> None:
        for is_create, reason, what in ((True, "CreatePodFailed", "created"), (False, "DeletePodFailed", "deleted")):
            if entries := [entry for entry in overdue if entry.is_create == is_create]:
                first = entries[0]
                message = (
                    f"pod {first.name}{and_more(len(entries))} of subset {first.subset} was admitted, but not {what}"
                )
                self._announce(reason, message, warning=True)
        for entry in overdue:
            self._places.expire(entry)

    def _delete(self, stuck: list[CachedPod]) -> KubeError | None:
        def delete(pod: CachedPod) -> None:
            # Any change since it was read may be that it has found a node.
            if self._cluster.delete(POD, pod, preconditions=unchanged_since(pod)):
                self._cluster.count(RESCHEDULED.count(namespace=self._spread.namespace, spread=self._spread.name))

        if stuck:
            watches.note_change(self._context.store, self._spread.namespace)
        if error := attempt_all([partial(delete, pod) for pod in stuck]):
            self._announce("DeletePodFailed", f"cannot delete a stuck pod: {error.cause}", warning=True)
        return error

    def _announce(self, reason: str, message: str, warning: bool = False) -> None:
        self._cluster.announce(SPREAD, self._spread.obj, reason, message, warning)


def _unseen(pending: list[Pending], every_pod: Sequence[CachedPod], active: list[CachedPod]) -> list[Pending]:
    """This pass may have read pods that the cache lacks. Their entries stay, since the webhook counts them."""
    created, staying = set(map(reservation_id_of, every_pod)), {f"delete:{uid_of(pod)}" for pod in active}
    return [entry for entry in pending if (entry.name not in created if entry.is_create else entry.field in staying)]
