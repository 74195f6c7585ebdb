"""A pass over one WorkloadSpread: adopt, set costs, write the status, and only then delete stuck pods."""

from contextlib import suppress
from datetime import timedelta
from functools import cache, partial

from orchestrator.api.errors import InvalidInput
from orchestrator.api.wording import and_more
from orchestrator.controllers.spread import census, spreads, watches, workloads
from orchestrator.controllers.spread import pods as facts
from orchestrator.controllers.spread.decisions import adaptive, counts
from orchestrator.controllers.spread.places import STEP, Pending, Places, ticket_of
from orchestrator.controllers.spread.pod_updates import PodUpdates
from orchestrator.controllers.spread.spreads import SPREAD, Spread
from orchestrator.controllers.spread.validation import check_rules
from orchestrator.controllers.spread.webhook.dry_run import try_patches
from orchestrator.controllers.spread.webhook.validating import unlisted
from orchestrator.controllers.spread.workloads import Catalogue
from orchestrator.engine import store
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Done, Next, Outcome, Retry, earliest
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_deleting, uid_of
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime import limits
from orchestrator.runtime.cluster import Cluster, unchanged_since
from orchestrator.settings import Settings

RESCHEDULED = Metric("orchestrator_spread_rescheduled_pods", "counter", "Unschedulable pods deleted, to be made again.")
# From the cache, so it costs no request, unless the workload is of a kind that is not cached.
_RESYNC = timedelta(minutes=1)
_TRIED_SECONDS = 3600

settings = cache(Settings.load)
catalogue_for = cache(lambda api: Catalogue(api, settings().namespace))


def reconcile(context: ReconcileContext, cluster: Cluster) -> Outcome:
    namespace, _, name = context.name.partition("/")
    obj = cluster.get(SPREAD, name, namespace)
    if obj is None or is_deleting(obj):
        return Done()
    try:
        return _Pass(context, cluster, _usable(cluster, obj)).run()
    except InvalidInput as error:
        cluster.announce(SPREAD, obj, "InvalidSpread", f"it has no effect: {error}", warning=True)
        return Next(STEP, context.now() + _RESYNC)


def _usable(cluster: Cluster, obj: Object) -> Spread:
    """For one that came while the webhook was down. Raises InvalidInput."""
    spread = Spread.parse(obj)
    identity = spread.spec.target_ref.identity
    if not catalogue_for(cluster.api).allows(identity[:2]):
        raise unlisted(spread)
    for other in spreads.in_force(cluster.find(SPREAD, watches.BY_NAMESPACE, spread.namespace, spread.namespace)):
        if other.spec.target_ref.identity == identity and other.name != spread.name:
            raise InvalidInput(f"targetRef: the WorkloadSpread {other.name} already has this target")
    if obj.get("status", {}).get("observedGeneration") != obj["metadata"]["generation"]:
        try:
            check_rules(spread.spec, settings().spread_recovery_seconds)
        except InvalidInput as error:
            cluster.announce(SPREAD, obj, "InvalidSpread", f"it is in force, but: {error}", warning=True)
    return spread


class _Pass:
    def __init__(self, context: ReconcileContext, cluster: Cluster, spread: Spread) -> None:
        self._context, self._cluster, self._spread = context, cluster, spread
        self._places = Places(context.work_queue.redis, spread.namespace, spread.name)

    def run(self) -> Outcome:
        context, cluster, spread = self._context, self._cluster, self._spread
        # Before the pods: an entry that has ended by now has its pod in any later reading.
        pending, now = self._places.pending(), context.now()
        has_overdue = any(now > entry.deadline for entry in pending)
        found = census.take(cluster, catalogue_for(cluster.api), spread, live=has_overdue)
        caps = {subset.name: subset.cap(found.total) for subset in spread.spec.subsets}
        updates = PodUpdates(context, cluster, spread, found.pods, caps)
        self._warn_of_slips(found)
        updates.adopt(workloads.selector_of(found.target or {}))
        if found.old_versions is not None:
            updates.set_costs(found.old_versions)

        pods = [pod for pod in updates.pods.values() if facts.is_active(pod)]
        unseen = _unseen(pending, found.pods, pods)
        awaited = [entry for entry in unseen if now <= entry.deadline]
        verdict = adaptive.judge(spread, pods, timedelta(seconds=settings().spread_recovery_seconds), now)
        status = counts.status_of(spread, pods, awaited, caps, verdict.conditions)
        if status != spread.obj.get("status"):
            cluster.set_status(SPREAD, spread.obj, status)
        elif verdict.stuck and not cluster.is_current(SPREAD, spread.obj):
            return Next(STEP, now + timedelta(seconds=1))

        for name in verdict.recovered:
            self._announce("RecoverSchedulable", f"subset {name} takes new pods again")
        self._give_up([entry for entry in unseen if now > entry.deadline])
        if error := self._delete(verdict.stuck[: limits.PREPARED_WRITES]) or updates.error:
            return Retry(error, verdict.wake_at)
        if updates.has_more or len(verdict.stuck) > limits.PREPARED_WRITES:
            return Next(STEP)
        return Next(STEP, earliest(now + _RESYNC, verdict.wake_at, *(entry.deadline for entry in awaited)))

    def _warn_of_slips(self, found: census.Census) -> None:
        """The webhook could not try the patches on a workload that came later, or on a template that has changed."""
        spread, redis, slip = self._spread, self._context.work_queue.redis, found.slip
        if found.target and any(subset.patch for subset in spread.spec.subsets):
            versions = (
                uid_of(spread.obj),
                str(spread.obj["metadata"]["generation"]),
                workloads.template_digest(found.target),
            )
            tried = store.key("spread", "tried", *versions)
            if not redis.expire(tried, _TRIED_SECONDS):
                # An error that may pass says nothing of the patches, so the next pass tries again.
                with suppress(KubeError):
                    slip = self._fault_in_patches() or slip
                    redis.set(tried, "", ex=_TRIED_SECONDS)
        if slip:
            self._announce("InvalidSpread", f"it is in force, but: {slip}", warning=True)

    def _fault_in_patches(self) -> str | None:
        try:
            try_patches(self._cluster.api, self._spread)
        except (InvalidInput, KubeError) as error:
            if isinstance(error, KubeError) and (error.is_general or error.status >= 500):
                raise
            return str(error)
        return None

    def _give_up(self, overdue: list[Pending]) -> None:
        for is_create, reason, what in ((True, "CreatePodFailed", "created"), (False, "DeletePodFailed", "deleted")):
            if entries := [entry for entry in overdue if entry.is_create == is_create]:
                first = entries[0]
                message = (
                    f"pod {first.name}{and_more(len(entries))} of subset {first.subset} was admitted, but not {what}"
                )
                self._announce(reason, message, warning=True)
        for entry in overdue:
            self._places.expire(entry)

    def _delete(self, stuck: list[Object]) -> KubeError | None:
        def delete(pod: Object) -> None:
            # Any change since it was read may be that it has found a node.
            if self._cluster.delete(POD, pod, preconditions=unchanged_since(pod)):
                self._cluster.count(RESCHEDULED.count(namespace=self._spread.namespace, spread=self._spread.name))

        if stuck:
            watches.note_change(self._context.work_queue.redis, self._spread.namespace)
        if error := attempt_all([partial(delete, pod) for pod in stuck]):
            self._announce("DeletePodFailed", f"cannot delete a stuck pod: {error.cause}", warning=True)
        return error

    def _announce(self, reason: str, message: str, warning: bool = False) -> None:
        self._cluster.announce(SPREAD, self._spread.obj, reason, message, warning)


def _unseen(pending: list[Pending], every_pod: list[Object], active: list[Object]) -> list[Pending]:
    """This pass may have read pods that the cache lacks. Their entries stay, since the webhook counts them."""
    created, staying = set(map(ticket_of, every_pod)), {f"delete:{uid_of(pod)}" for pod in active}
    return [entry for entry in pending if (entry.name not in created if entry.is_create else entry.field in staying)]
