"""What `orchestrator doctor` needs to know about this controller."""

from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT, queued_by
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects import kinds
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import labels_of
from orchestrator.runtime.contract import OUR_NAMESPACE, Permission

PERMISSIONS = (
    Permission(DISRUPTION, "get list watch create patch delete delegate"),
    Permission(DISRUPTION, "patch", "status"),
    Permission(NODE_ROLLOUT, "get list watch patch"),
    Permission(NODE_ROLLOUT, "patch", "status"),
    *(permission for provider in registry.PROVIDERS for permission in provider.permissions),
    Permission(NODE, "get list watch patch delete"),
    Permission(POD, "list watch"),
    Permission(POD, "create delete", namespace=OUR_NAMESPACE),
    Permission(POD, "create", "eviction"),
    Permission(kinds.PDB, "list"),
    Permission(kinds.SERVICE, "list"),
    Permission(kinds.DEPLOYMENT, "get patch"),
    Permission(kinds.REPLICA_SET, "get"),
    Permission(kinds.STATEFUL_SET, "get"),
    Permission(kinds.JOB, "get"),
    Permission(kinds.DAEMON_SET, "get list"),
    Permission(kinds.VOLUME_CLAIM, "get"),
    Permission(kinds.VOLUME, "get"),
    Permission(kinds.VOLUME_ATTACHMENT, "list"),
    Permission(kinds.NAMESPACE, "get"),
    Permission(kinds.EVENT, "create", namespace="default"),
)


def warnings(api: KubeApi) -> list[str]:
    pools = {registry.pool_in(labels_of(node)) for node in api.items(NODE) if queued_by(node)}
    return [line for provider in registry.PROVIDERS for line in provider.warnings(api, set(filter(None, pools)))]
