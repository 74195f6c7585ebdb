"""A pass over one Framework: store what has changed, and only then do the work that the stored status needs."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from random import Random

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework.options import FrameworkOptions
from orchestrator.api.framework.spec import ExecutionType, FrameworkSpec, RetryPolicy
from orchestrator.api.framework.status import FrameworkStatus
from orchestrator.api.moments import earliest
from orchestrator.api.wording import and_more
from orchestrator.controllers.framework import backup, config
from orchestrator.controllers.framework.decisions import attempts
from orchestrator.controllers.framework.decisions.scope import Scope
from orchestrator.controllers.framework.decisions.work import Work, plan_work, with_unrecorded_digest
from orchestrator.controllers.framework.failures import codes
from orchestrator.controllers.framework.launch import Launch
from orchestrator.controllers.framework.observe import left_to_garbage_collector, observe
from orchestrator.controllers.framework.record import Record
from orchestrator.controllers.framework.shapes import CachedChild
from orchestrator.controllers.framework.watches import name_label_of
from orchestrator.kube.client import limits
from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.client.fanout import attempt_all
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.deletion import FOREGROUND
from orchestrator.kube.objects.frameworks import FRAMEWORK
from orchestrator.kube.objects.kinds import CONFIG_MAP, POD
from orchestrator.kube.objects.meta import annotations_of, is_deleting, name_of
from orchestrator.kube.objects.notices import Notice
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.sdk import Cluster, Context, Done, Next, Outcome, Poll, Retry, Wait


def reconcile(framework: Unstructured, context: Context) -> Outcome:
    cluster, name = context.cluster, name_of(framework)
    if not framework.get("status") and (erased := backup.find(framework, context.store)):
        framework = cluster.set_status(FRAMEWORK, framework, erased)
    try:
        status = frameworks.status_of(framework)
    except InvalidInput as error:
        cluster.announce(FRAMEWORK, framework, "UnreadableStatus", f"the status is left alone: {error}", warning=True)
        return Done()

    if status and status.attempt_status.config_map_name != frameworks.config_map_name(name):
        status = None  # it came along when another Framework was copied, and names that one's pods

    spec, options, fault = _spec_of(framework)
    now = context.now().replace(microsecond=0)
    scope = Scope(name, spec, config.current(), now, Random(), is_deleting(framework), None, {}, options)
    record = Record(cluster, context.store, framework, status or attempts.first_status(scope))
    unwatched = False
    if status and context.watched and (until := left_to_garbage_collector(cluster, framework, status, now)):
        return Wait(until)
    if status:
        config_map, pods, unwatched, evicted = observe(cluster, framework, status, context.store)
        scope = replace(scope, config_map=config_map, pods=pods, evicted=evicted)
    if fault:
        if not _handle_invalid_spec(fault, record, status, scope):
            return Done()
    elif status is None:
        scope = _begin(context, record, scope)
        if _was_edited(framework, record.framework):
            return Next()

    work = _settle(record, scope)
    if not work:
        return Poll(work.wake_at) if unwatched else _until(work.wake_at)
    if not _may_act(work, context, record, scope):
        return Poll(work.wake_at)
    return _perform(work, cluster, record, scope, is_watched=context.watched and not unwatched)


def _until(moment: datetime | None) -> Outcome:
    return Wait(moment) if moment else Done()


def _begin(context: Context, record: Record, scope: Scope) -> Scope:
    """A ConfigMap starts nothing, so it may precede the first status. That saves a write."""
    launch = Launch(context.cluster, record, scope)
    if plan_work(record.status, scope).create_config_map and not context.previous_pass_failed:
        launch.config_map()
    if launch.throttled:
        raise launch.throttled
    if not record.written:
        record.store(record.status, scope)
    return launch.scope


def _spec_of(framework: Unstructured) -> tuple[FrameworkSpec, FrameworkOptions, str | None]:
    """Of a malformed spec only Stop and the framework's own retry policy are understood."""
    try:
        return frameworks.spec_of(framework), frameworks.options_of(framework), None
    except InvalidInput as error:
        fault, given = str(error), framework.get("spec", {})
    is_stopped = given.get("executionType") == ExecutionType.STOP
    inert = FrameworkSpec(execution_type=ExecutionType.STOP if is_stopped else ExecutionType.CREATE)
    with suppress(InvalidInput):
        inert = inert.but(retry_policy=RetryPolicy.parse(given.get("retryPolicy") or {}))
    return inert, FrameworkOptions(), fault


def _handle_invalid_spec(fault: str, record: Record, stored: FrameworkStatus | None, scope: Scope) -> bool:
    """Returns whether the pass goes on.

    A new framework fails. One that was edited is held as it is, since a typo must not cost its work.
    """
    if stored is None:
        failed = attempts.end(record.status, codes.SPEC_INVALID.because(fault), scope.now)
        record.store(attempts.advance(failed, scope).status, scope)
    elif stored.outcome is None:
        if scope.spec.execution_type is not ExecutionType.STOP:
            record.announce(Notice("InvalidSpec", f"held until the spec is mended or stopped: {fault}", warning=True))
            return False
        record.store(attempts.end(stored, attempts.STOPPED, scope.now), scope)
    return True


def _settle(record: Record, scope: Scope) -> Work:
    """The loop ends, because the scope and its time are fixed, and a further attempt needs a create or a delete."""
    while (move := attempts.advance(record.status, scope)).status != record.status:
        record.store(move.status, scope)
    work = plan_work(record.status, scope)
    work.wake_at = earliest(work.wake_at, move.wake_at)
    return work


def _may_act(work: Work, context: Context, record: Record, scope: Scope) -> bool:
    """Only on a status that this pass has written, or has confirmed by a live read."""
    if record.written:
        return True
    status = with_unrecorded_digest(record.status, work)
    # What failed may have been a status write. Pods that cannot be recorded would be made over and over.
    if context.previous_pass_failed or status != record.status:
        record.store(status, scope)
        return True
    return context.cluster.is_current(FRAMEWORK, record.framework)


def _perform(work: Work, cluster: Cluster, record: Record, scope: Scope, is_watched: bool) -> Outcome:
    writes, given = cluster.writes, record.framework
    failure = _delete(work, cluster, record)
    launch = Launch(cluster, record, scope)
    if work.create_config_map:
        launch.config_map()
    elif work.create_pods:
        launch.pods(work.create_pods)
    if failure := failure or launch.throttled:
        return Retry(failure, work.wake_at)
    if cluster.writes == writes:
        return Poll(work.wake_at)
    if not (is_watched and _are_labelled(launch.scope)) or launch.errors or _was_edited(given, record.framework):
        return Next()
    if launch.scope is scope:
        return _until(work.wake_at)  # the watcher reports each deletion

    # The cache is behind these creates, so another pass would have to read them all back.
    rest = _settle(record, launch.scope)
    if rest and work.create_config_map:
        return _perform(rest, cluster, record, launch.scope, is_watched)
    return Next() if rest else _until(rest.wake_at)


def _are_labelled(scope: Scope) -> bool:
    """A webhook can remove the label from what we create, and then no watch reports on it."""
    children: list[CachedChild | None] = [scope.config_map, *scope.pods.values()]
    return all(name_label_of(each) is not None for each in children if each)


def _was_edited(before: Unstructured, after: Unstructured) -> bool:
    return any(part(before) != part(after) for part in (is_deleting, annotations_of, lambda each: each.get("spec")))


def _delete(work: Work, cluster: Cluster, record: Record) -> KubeError | None:
    """Returns the first error, so that a pod that may not be deleted keeps no other from being created."""
    forced = work.force_pods[: limits.PARALLEL_WRITES]
    requests = [
        *(partial(cluster.delete, POD, pod) for pod in work.delete_pods[: limits.PARALLEL_WRITES]),
        *(partial(cluster.delete, POD, pod, gracePeriodSeconds=0) for pod in forced),
    ]
    # After the pods, or the garbage collector would set out to delete the same ones.
    owners = []
    if work.delete_config_map:
        owners.append(partial(cluster.delete, CONFIG_MAP, work.delete_config_map, **FOREGROUND))
    if work.delete_framework:
        owners.append(partial(cluster.delete, FRAMEWORK, record.framework, **FOREGROUND))
    failure = attempt_all(requests)
    if failure is None or not failure.is_general:
        failure = attempt_all(owners) or failure
    if failure:
        record.announce(Notice("DeletionFailed", failure.cause, warning=True))
    elif forced:
        message = f"podGracefulDeletionTimeoutSec ran out for {name_of(forced[0])}{and_more(len(forced))}"
        record.announce(Notice("PodForceDeleted", message, warning=True))
    return failure
