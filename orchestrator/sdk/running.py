"""What a process does with a controller: reach its cluster, run its passes, and know the rights that this takes."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.api.errors import InvalidInput, Unreadable
from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.runner import Runner
from orchestrator.engine.store import per_thread
from orchestrator.engine.work_queue import Primary, ReconcileContext, WorkQueue
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Credentials
from orchestrator.kube.cluster_id import READS_CLUSTER_ID
from orchestrator.kube.objects.admission import MUTATING, VALIDATING
from orchestrator.kube.objects.kinds import SECRET
from orchestrator.kube.objects.permissions import OUR_NAMESPACE, Permission
from orchestrator.runtime.cache import Cache
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.installation import Installation, on_leases
from orchestrator.runtime.store import Store
from orchestrator.runtime.webhook import admission
from orchestrator.sdk.context import Context
from orchestrator.sdk.controller import Controller

_OWNERSHIP_CHECK_SECONDS = 5


def connect(enabled: Sequence[Controller], context: str | None) -> KubeApi:
    addresses = {each.name: each.configure() for each in enabled}
    named = {name: address for name, address in addresses.items() if any(address)}
    # A leftover file for one controller must not aim another, which may delete nodes, at some other cluster.
    if named and len(addresses) > 1:
        raise InvalidInput(
            f"the configuration of {', '.join(named)} names a cluster of its own; "
            "run that controller by itself, or name the cluster by KUBECONFIG alone"
        )
    return KubeApi(Credentials.discover(context, *next(iter(addresses.values()))))


def runner_for(controller: Controller, installation: Installation) -> Runner:
    work_queue = WorkQueue(per_thread(installation.redis), controller.queue)
    store = Store(work_queue)
    caches = {watch.kind: Cache(work_queue, watch) for watch in controller.watches}
    checked = -math.inf

    def primary_of(key: str) -> Primary | None:
        if (reconciler := controller.reconciler_of(key)) is None:
            return None
        cache = caches[reconciler.kind]
        return Primary(cache.objects_key, key.removeprefix(reconciler.prefix), cache.position_key)

    def reconcile(lock: ReconcileContext) -> Outcome:
        nonlocal checked
        # A live watcher notices a takeover for everyone. Without one, each worker must look for itself.
        if not lock.watched and time.monotonic() - checked > _OWNERSHIP_CHECK_SECONDS:
            installation.own(controller.name)
            checked = time.monotonic()
        if (reconciler := controller.reconciler_of(lock.name)) is None:
            raise Unreadable(f"{controller.name} has no reconciler for the key {lock.name}; another version of it may")
        if lock.position.step not in reconciler.tasks:
            lock.position = replace(lock.position, step=reconciler.tasks[0])
        name = lock.name.removeprefix(reconciler.prefix)
        cluster = Cluster(installation.api, caches, lock, (reconciler.kind, name))
        return reconciler.run(name, Context(lock, store, cluster))

    return Runner(work_queue, reconcile, primary_of)


def worker_permissions(controller: Controller) -> list[Permission]:
    """Its watchers need the same."""
    return [*controller.permissions, *_to_join(controller)]


def webhook_permissions(controller: Controller) -> list[Permission]:
    if not controller.webhook:
        return []
    configuration = (admission.configuration_name(controller.name),)
    return [
        *controller.webhook_permissions,
        *(Permission(kind, "list watch create") for kind in (MUTATING, VALIDATING)),
        *(Permission(kind, "get patch delete", names=configuration) for kind in (MUTATING, VALIDATING)),
        Permission(SECRET, "get patch", namespace=OUR_NAMESPACE, names=(admission.SECRET_NAME,)),
        Permission(SECRET, "create", namespace=OUR_NAMESPACE),
        *_to_join(controller),
    ]


def _to_join(controller: Controller) -> list[Permission]:
    """What each process needs to join the installation, and its watchers to elect one."""
    return [on_leases([controller.name], "get create patch"), READS_CLUSTER_ID]
