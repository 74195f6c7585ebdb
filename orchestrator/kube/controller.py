"""All that a controller tells the rest of the system."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from redis import Redis

from orchestrator.engine.ledger import Ledger, Message, Queue, Turn
from orchestrator.engine.metrics import Metric
from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.term import Term
from orchestrator.kube.api import KubeApi
from orchestrator.kube.cluster import Cluster
from orchestrator.kube.installation import LEASE_NAMESPACE
from orchestrator.kube.mirror import Watch
from orchestrator.kube.objects import LEASE, NAMESPACE, Kind, Object


@dataclass(frozen=True)
class Permission:
    kind: Kind
    verbs: str
    subresource: str | None = None
    namespace: str | None = None


@dataclass(frozen=True)
class Controller:
    queue: Queue
    watches: tuple[Watch, ...]
    reconcile: Callable[[Turn, Cluster], Outcome]
    crds: Callable[[], list[Object]] = list
    # Restores the controller's own Redis keys from the cluster, while its passes are paused.
    rebuild: Callable[[KubeApi, Term], None] | None = None
    # Celery tasks that other services send, by name. Each gets its task id and its one argument.
    entry_tasks: Mapping[str, Callable[[Ledger, str, object], list[Message]]] = field(default_factory=dict)
    permissions: tuple[Permission, ...] = ()
    # What `orchestrator doctor` should warn of, such as another controller at the same work.
    warnings: Callable[[KubeApi], list[str]] = lambda _: []
    metrics: tuple[Metric, ...] = ()
    gauges: Mapping[Metric, Callable[[Redis], float]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def all_permissions(self) -> tuple[Permission, ...]:
        """With those that any controller's installation and election need."""
        return (
            *self.permissions,
            Permission(LEASE, "get create patch", namespace=LEASE_NAMESPACE),
            Permission(NAMESPACE, "get", namespace=LEASE_NAMESPACE),
        )
