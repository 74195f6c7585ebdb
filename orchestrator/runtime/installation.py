"""One installation per cluster and controller.

Two installations would each hand out the same node, since each has its own Redis. A Lease per controller
names the installation that owns it and elects that installation's watcher. Redis, in turn, remembers which
cluster and installation it serves.
"""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from redis import Redis

from orchestrator.api.errors import Refused, Unavailable
from orchestrator.engine import store
from orchestrator.engine.address import Address
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.cluster_id import cluster_id
from orchestrator.kube.objects.kinds import LEASE
from orchestrator.kube.objects.meta import annotations_of
from orchestrator.kube.objects.names import digest
from orchestrator.kube.objects.permissions import SYSTEM_NAMESPACE, Permission
from orchestrator.kube.objects.shapes import Unstructured
from orchestrator.settings import Settings

# Installations must look in the same places to find each other. A Lease is here if the cluster forbids writes to
# kube-system, as GKE Autopilot does.
_OTHER_NAMESPACE = "default"
OWNER = "orchestrator.dev/installation"


def check_is_served(redis: Redis, api: KubeApi, whose: str) -> None:
    """Raises Unavailable unless the credentials are for the cluster that this Redis serves."""
    with store.reachable(redis):
        served = redis.hget(store.BINDING, "cluster")
    if served is None:
        raise Unavailable("which cluster this Redis serves is not known until a worker or watcher has started")
    if served != cluster_id(api):
        raise Unavailable(f"{whose} credentials are for another cluster than the one its Redis serves")


def default_name(settings: Settings) -> str:
    """A name that comes out the same after Redis is emptied, and differs for another Redis."""
    place = Address.parse(settings.find_redis_url()).location if settings.redis_url else str(settings.home.resolve())
    is_local = place.startswith(("/", "127.", "localhost:", "[::1]:"))
    host = socket.gethostname() if is_local else place.partition(":")[0]
    return f"{re.sub('[^A-Za-z0-9]+', '-', host).strip('-')[:40] or 'redis'}-{digest(f'{host} {place}', 8)}"


def lease_name(controller: str) -> str:
    return f"orchestrator-{controller}"


def on_leases(controllers: Iterable[str], verbs: str) -> Permission:
    return Permission(LEASE, verbs, namespace=SYSTEM_NAMESPACE, names=tuple(map(lease_name, controllers)))


def find_lease(api: KubeApi, controller: str) -> Unstructured | None:
    if lease := api.get(LEASE, lease_name(controller), SYSTEM_NAMESPACE):
        return lease
    try:
        return api.get(LEASE, lease_name(controller), _OTHER_NAMESPACE)
    except KubeError as error:
        if error.status != 403:
            raise
        return None


def own_lease(api: KubeApi, installation: str, controller: str, take_over: bool = False) -> Unstructured:
    """Returns the controller's Lease, claiming it if nobody has. Raises Refused if another installation owns it."""
    while True:
        lease = find_lease(api, controller)
        owner = annotations_of(lease).get(OWNER) if lease else None
        if lease and owner == installation:
            return lease
        if owner and not take_over:
            raise Refused(
                f"{controller} on this cluster belongs to installation {owner!r}, and this is {installation!r}; "
                "to replace it, run `orchestrator up` or `orchestrator install` with --take-over"
            )
        with suppress(Conflict):
            if lease:
                return api.merge(LEASE, lease, {"metadata": {"annotations": {OWNER: installation}}})
            return _create_lease(api, installation, controller)


def _create_lease(api: KubeApi, installation: str, controller: str) -> Unstructured:
    def create_in(namespace: str) -> Unstructured:
        metadata = {"name": lease_name(controller), "namespace": namespace, "annotations": {OWNER: installation}}
        # Unlike a create, an apply can be allowed for one name alone. It conflicts with a rival's all the same.
        return api.apply(LEASE, LEASE.new(metadata), manager=installation)

    try:
        return create_in(SYSTEM_NAMESPACE)
    except KubeError as error:
        if not (error.status == 403 or error.is_denied_by_policy or error.is_denied_by_webhook):
            raise
        return create_in(_OTHER_NAMESPACE)


class Installation:
    """A cluster and a Redis that belong together."""

    def __init__(self, api: KubeApi, redis: Redis, name: str) -> None:
        self.api = api
        self.redis = redis
        self.name = name
        self._cluster = cluster_id(api)

    @classmethod
    def join(
        cls,
        settings: Settings,
        controllers: Iterable[str],
        api: KubeApi,
        take_over: bool = False,
    ) -> "Installation":
        """How every process starts. Raises Refused if the cluster or the Redis belongs to another."""
        redis = store.connect(settings.find_redis_url())
        with store.reachable(redis):
            if fault := store.version_fault(redis):
                raise Unavailable(f"cannot use Redis at {store.location(redis)}: {fault}")
            name = settings.installation or redis.hget(store.BINDING, "installation") or default_name(settings)
            installation = cls(api, redis, str(name))
            # Checked before and bound after, so that a refusal by either side leaves the other unclaimed.
            installation._check_redis(redis.hgetall(store.BINDING))
            for controller in controllers:
                installation.own(controller, take_over)
            installation.bind_redis()
        return installation

    def bind_redis(self) -> None:
        transaction = self.redis.pipeline()
        for field, value in {
            "cluster": self._cluster,
            "installation": self.name,
            "address": self.api.host,
        }.items():
            transaction.hsetnx(store.BINDING, field, value)
        transaction.hgetall(store.BINDING)
        self._check_redis(transaction.execute()[-1])

    def own(self, controller: str, take_over: bool = False) -> Unstructured:
        return own_lease(self.api, self.name, controller, take_over)

    def _check_redis(self, bound: Any) -> None:
        where = f"the Redis at {store.location(self.redis)}"
        if bound and bound["cluster"] != self._cluster:
            raise Refused(f"{where} serves another cluster ({bound['address']}); give each cluster its own Redis")
        if bound and bound["installation"] != self.name:
            raise Refused(f"{where} belongs to installation {bound['installation']!r}, not to {self.name!r}")
