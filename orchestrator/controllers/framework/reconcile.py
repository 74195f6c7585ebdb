"""A pass over one Framework: store what has changed, and only then do what the stored status calls for."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from random import Random

from orchestrator.api.errors import InvalidInput
from orchestrator.api.framework import ExecutionType, FrameworkSpec, RetryPolicy
from orchestrator.api.framework_options import FrameworkOptions
from orchestrator.api.framework_status import FrameworkStatus
from orchestrator.api.wording import and_more
from orchestrator.controllers.framework import attempts, backup, codes, config
from orchestrator.controllers.framework.launch import PODS_PER_PASS, Launch
from orchestrator.controllers.framework.observe import observe
from orchestrator.controllers.framework.record import Record
from orchestrator.controllers.framework.scene import Scene
from orchestrator.controllers.framework.work import Work, called_for, disowning
from orchestrator.engine.ledger import Turn
from orchestrator.engine.outcomes import Done, Next, Outcome, Retry, Wait, earliest
from orchestrator.kube import frameworks
from orchestrator.kube.cluster import FOREGROUND, Cluster
from orchestrator.kube.errors import KubeError, TooManyRequests
from orchestrator.kube.events import Notice
from orchestrator.kube.fanout import attempt_all
from orchestrator.kube.frameworks import FRAMEWORK
from orchestrator.kube.objects import CONFIG_MAP, POD, Object, is_deleting, name_of

STEP = "sync"


def reconcile(turn: Turn, cluster: Cluster) -> Outcome:
    namespace, _, name = turn.name.partition("/")
    framework = cluster.get(FRAMEWORK, name, namespace)
    if framework is None:
        return Done()
    if not framework.get("status") and (erased := backup.find(framework, turn.ledger.redis)):
        framework = cluster.set_status(FRAMEWORK, framework, erased)
    try:
        status = frameworks.status_of(framework)
    except InvalidInput as error:
        cluster.announce(FRAMEWORK, framework, "UnreadableStatus", f"the status is left alone: {error}", warning=True)
        return Done()

    if status and status.attempt_status.config_map_name != frameworks.config_map_name(name):
        status = None  # it came along when another Framework was copied, and names that one's pods

    spec, options, fault = _spec_of(framework)
    now = turn.now().replace(microsecond=0)
    scene = Scene(name, spec, config.current(), now, Random(), is_deleting(framework), None, {}, options)
    record = Record(cluster, turn.ledger.redis, framework, status or attempts.first_status(scene))
    unwatched = False
    if status:
        config_map, pods, unwatched = observe(cluster, framework, status)
        scene = replace(scene, config_map=config_map, pods=pods)
    if fault:
        if not _carry_on_despite(fault, record, status, scene):
            return Done()
    elif status is None:
        record.store(record.status, scene)

    wake_at = _settle(record, scene)
    work = called_for(record.status, scene)
    wake_at = earliest(wake_at, work.wake_at)
    if work:
        return _perform(work, turn, cluster, record, scene, wake_at)
    if unwatched:
        return Wait(wake_at)
    return Next(STEP, wake_at) if wake_at else Done()


def _spec_of(framework: Object) -> tuple[FrameworkSpec, FrameworkOptions, str | None]:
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


def _carry_on_despite(fault: str, record: Record, stored: FrameworkStatus | None, scene: Scene) -> bool:
    """A new framework fails. One that was edited is held as it is, since a slip must not cost its work."""
    if stored is None:
        failed = attempts.end(record.status, codes.SPEC_INVALID.because(fault), scene.now)
        record.store(attempts.advance(failed, scene).status, scene)
    elif stored.outcome is None:
        if scene.spec.execution_type is not ExecutionType.STOP:
            record.announce(Notice("InvalidSpec", f"held until the spec is mended or stopped: {fault}", warning=True))
            return False
        record.store(attempts.end(stored, attempts.STOPPED, scene.now), scene)
    return True


def _settle(record: Record, scene: Scene) -> datetime | None:
    """Ends, because the scene and its time stand still, and only an act can open the way to a further attempt."""
    while (move := attempts.advance(record.status, scene)).status != record.status:
        record.store(move.status, scene)
    return move.wake_at


def _perform(
    work: Work, turn: Turn, cluster: Cluster, record: Record, scene: Scene, wake_at: datetime | None
) -> Outcome:
    if not record.written:
        status = disowning(record.status, work)
        # What failed may have been a status write. Pods that cannot be recorded would be made over and over.
        if turn.unsure or status != record.status:
            record.store(status, scene)
        elif not cluster.is_current(FRAMEWORK, record.framework):
            return Wait(wake_at)

    writes = cluster.writes
    failure = _delete(work, cluster, record)
    launch = Launch(cluster, record, scene)
    if work.create_config_map:
        launch.config_map()
    elif work.create_pods:
        launch.pods(work.create_pods)
    if failure := failure or next((each for each in launch.errors if isinstance(each, TooManyRequests)), None):
        return Retry(failure, wake_at)
    return Next(STEP) if cluster.writes > writes else Wait(wake_at)


def _delete(work: Work, cluster: Cluster, record: Record) -> KubeError | None:
    """Returns the first error, so that a pod that may not be deleted keeps no other from being created."""
    forced = work.force_pods[:PODS_PER_PASS]
    requests = [
        *(partial(cluster.delete, POD, pod) for pod in work.delete_pods[:PODS_PER_PASS]),
        *(partial(cluster.delete, POD, pod, gracePeriodSeconds=0) for pod in forced),
    ]
    if work.delete_config_map:
        requests.insert(0, partial(cluster.delete, CONFIG_MAP, work.delete_config_map, **FOREGROUND))
    if work.delete_framework:
        requests.append(partial(cluster.delete, FRAMEWORK, record.framework, **FOREGROUND))
    if failure := attempt_all(requests):
        record.announce(Notice("DeletionFailed", failure.cause, warning=True))
    elif forced:
        message = f"podGracefulDeletionTimeoutSec ran out for {name_of(forced[0])}{and_more(len(forced))}"
        record.announce(Notice("PodForceDeleted", message, warning=True))
    return failure
