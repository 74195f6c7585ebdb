"""All that a controller tells the rest of the system."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.api.errors import InvalidInput
from orchestrator.engine.epoch import Epoch
from orchestrator.engine.metrics import Gauge, Metric
from orchestrator.engine.outcomes import Outcome
from orchestrator.engine.work_queue import Message, QueueSpec, ReconcileContext, WorkQueue
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.credentials import Address, Credentials
from orchestrator.kube.cluster_id import READS_CLUSTER_ID
from orchestrator.kube.objects.admission import Webhook
from orchestrator.kube.objects.kinds import LEASE, Kind
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject, Unstructured
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.installation import LEASE_NAMESPACE, Installation, lease_name
from orchestrator.runtime.outline import Outline
from orchestrator.settings import Settings

# Gets the work queue, its task id, its one argument, and the name that its sender gave itself.
EntryTask = Callable[[WorkQueue, str, object, str | None], list[Message]]


@dataclass(frozen=True)
class Controller:
    queue: QueueSpec
    watches: tuple[Watch[Any, Any], ...]
    reconcile: Callable[[ReconcileContext, Cluster], Outcome]
    # The watched kind, if any, whose objects' full names are its keys. A pass gets that object along with its lock.
    primary: Kind | None = None
    crds: Callable[[], list[JsonObject]] = list
    # Reads its configuration, raising InvalidInput. Every process calls it as it starts.
    configure: Callable[[], Address] = Address
    # Restores the controller's own Redis keys from the cluster, while its passes are paused.
    rebuild: Callable[[KubeApi, Epoch], None] | None = None
    # Celery tasks that other services send, by name.
    entry_tasks: Mapping[str, EntryTask] = field(default_factory=dict)
    # Of its workers and watchers.
    permissions: tuple[Permission, ...] = ()
    webhook_permissions: tuple[Permission, ...] = ()
    # Installed with its CRDs.
    priority_classes: tuple[JsonObject, ...] = ()
    # Admission policies, installed with its CRDs.
    policies: Callable[[], list[JsonObject]] = list
    await_policies: Callable[[KubeApi], None] = lambda _: None
    # Kinds that leave marks on other objects until their status has a `finishedAt`. Uninstalling waits for them.
    must_finish: tuple[Kind[Unstructured], ...] = ()
    # Its admission hooks. They are given a way to publish wake-ups that does not wait.
    webhook: Callable[[Settings, Installation, Callable[[Sequence[Message]], None]], Webhook] | None = None
    # How the dashboard shows its objects.
    outline: Outline | None = None
    # For `orchestrator lint`. Each raises InvalidInput for a faulty manifest, and may return a warning.
    validators: Mapping[Kind, Callable[[Unstructured], str | None]] = field(default_factory=dict)
    # What `orchestrator doctor` should warn of, such as another controller at the same work.
    warnings: Callable[[KubeApi], list[str]] = lambda _: []
    # What it should report as being in order.
    facts: Callable[[KubeApi], list[str]] = lambda _: []
    metrics: tuple[Metric, ...] = ()
    gauges: Mapping[Metric, Gauge] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def installation_permissions(self) -> tuple[Permission, ...]:
        """What each of its processes needs to join the installation, and its watchers to elect one."""
        return (
            Permission(LEASE, "get patch", namespace=LEASE_NAMESPACE, names=(lease_name(self.name),)),
            Permission(LEASE, "create", namespace=LEASE_NAMESPACE),
            READS_CLUSTER_ID,
        )

    @property
    def all_permissions(self) -> tuple[Permission, ...]:
        return (*self.permissions, *self.webhook_permissions, *self.installation_permissions)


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
