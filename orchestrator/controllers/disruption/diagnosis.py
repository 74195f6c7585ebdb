"""What `orchestrator doctor` needs to know about this controller."""

from datetime import UTC, datetime

from orchestrator.api.disruption.options import Options
from orchestrator.controllers.disruption.checks.budgets import binding_budgets
from orchestrator.controllers.disruption.nodes.markers import TAINT
from orchestrator.controllers.disruption.providers.karpenter.api import NODE_CLAIM, NODE_POOL, POOL_LABEL
from orchestrator.controllers.disruption.rollout.record import NODE_ROLLOUT, queued_by
from orchestrator.controllers.disruption.storage.record import DISRUPTION
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.objects import kinds
from orchestrator.kube.objects.kinds import NODE, POD
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.runtime.contract import OUR_NAMESPACE, Permission

PERMISSIONS = (
    Permission(DISRUPTION, "get list watch create patch delete delegate"),
    Permission(DISRUPTION, "patch", "status"),
    Permission(NODE_ROLLOUT, "get list watch patch"),
    Permission(NODE_ROLLOUT, "patch", "status"),
    Permission(NODE_CLAIM, "get list watch create patch delete"),
    Permission(NODE_POOL, "get list watch patch"),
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
    return [*_about_karpenter(api), *_about_cluster_autoscaler(api)]


def _about_cluster_autoscaler(api: KubeApi) -> list[str]:
    """It models a group's next node on one that it has, taints included, and then finds that no pod would fit."""
    for pod in api.items(POD, "kube-system"):
        for container in pod["spec"]["containers"]:
            words = " ".join([*container.get("command", []), *container.get("args", [])])
            if "cluster-autoscaler" in container["image"] + words and TAINT not in words:
                return [f"Cluster Autoscaler may copy our taint and not scale up; give it --status-taint={TAINT}"]
    return []


def _about_karpenter(api: KubeApi) -> list[str]:
    pools = api.items(NODE_POOL)
    if not pools:
        return ["no Karpenter NodePool: nodes can be drained and deleted, but no replacement can be launched"]
    rolling = {labels_of(node).get(POOL_LABEL) for node in api.items(NODE) if queued_by(node)}
    drift, now = Options(method="drift"), datetime.now(UTC)
    return [
        f"Karpenter's own drift may race the rollout of NodePool {name_of(pool)}; "
        'give the pool a budget of nodes: "0" with reasons: [Drifted]'
        for pool in pools
        if name_of(pool) in rolling
        and all(each["nodes"] not in ("0", "0%") for each in binding_budgets(pool, drift, now))
    ]
