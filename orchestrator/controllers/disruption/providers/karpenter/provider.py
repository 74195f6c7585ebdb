"""Finding, observing and ending Karpenter's machines. `launcher.py` adds them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from orchestrator.api.disruption.command import CommandFields
from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.status import NodeResult, NodeState
from orchestrator.controllers.disruption.lookups import Lookups
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND, BY_DRIFT, BY_POOL, with_provider_id
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.providers.base import Description, Launcher, Leftovers, Pool, Provider
from orchestrator.controllers.disruption.providers.karpenter import claims, static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NAME,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    CachedClaim,
)
from orchestrator.controllers.disruption.providers.karpenter.budgets import binding_budgets
from orchestrator.controllers.disruption.providers.karpenter.claims import (
    CLAIMS,
    ClaimInstance,
    claim_of,
    claims_of,
    instance_of,
)
from orchestrator.controllers.disruption.providers.karpenter.launcher import KarpenterLauncher
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.kube.client.api import KubeApi
from orchestrator.kube.client.errors import NotServed
from orchestrator.kube.objects.meta import labels_of, name_of
from orchestrator.kube.objects.shapes import Node
from orchestrator.runtime.cache import Watch
from orchestrator.runtime.cluster import Cluster
from orchestrator.runtime.contract import Permission


class Karpenter(Provider):
    name = NAME
    pool_label: str | None = POOL_LABEL
    capacity_type_label: str | None = CAPACITY_TYPE
    launcher: Launcher | None = KarpenterLauncher()
    watches: tuple[Watch[Any, Any], ...] = (static_pools.WATCH, claims.WATCH)
    permissions: tuple[Permission, ...] = (
        Permission(NODE_CLAIM, "get list watch create patch delete"),
        Permission(NODE_POOL, "get list watch patch"),
        Permission(NODE_POOL, "update", "finalizers"),
    )

    def describe(self, api: KubeApi, node: Node, command: CommandFields) -> Description | None:
        """It is asked only about a Node that has no NodeClaim."""
        return None

    def find_by_name(self, cluster: Cluster, name: str, node: Node | None) -> Instance | None:
        try:
            return instance_of(cluster.live(NODE_CLAIM, name))
        except NotServed:
            # A cluster without Karpenter is fine. Taking one of its nodes for a plain one would skip its budget.
            if node and POOL_LABEL in labels_of(node):
                raise
            return None

    def find_by_provider_id(self, cluster: Cluster, provider_id: str) -> Instance | None:
        return instance_of(with_provider_id(cluster, CLAIMS, provider_id))

    def observe(self, cluster: Cluster, result: NodeResult, live: bool) -> Instance | None:
        name = result.node_claim or ""
        return instance_of(cluster.live(NODE_CLAIM, name) if live else cluster.get(CLAIMS, name))

    def terminate(self, scope: Scope, candidate: NodeResult, machine: Machine) -> None:
        claim = claim_of(machine)
        if candidate.state != NodeState.DELETING and claim and scope.cluster.delete(NODE_CLAIM, claim):
            candidate.deleted_at = scope.context.now()

    def pool(self, lookups: Lookups, name: str, command: Options, now: datetime) -> Pool | None:
        pool = lookups.get(NODE_POOL, name)
        return Pool(pool, binding_budgets(pool, command, now)) if pool else None

    def instances(self, cluster: Cluster, pool: str, live: bool) -> list[Instance]:
        found: Sequence[CachedClaim] = claims_of(cluster, pool) if live else cluster.find(CLAIMS, BY_POOL, pool)
        return list(map(ClaimInstance, found))

    def drifted(self, cluster: Cluster, live: bool) -> list[Instance]:
        found: Sequence[CachedClaim] = (
            cluster.find_live(NODE_CLAIM, BY_DRIFT, "true") if live else cluster.find_cached(CLAIMS, BY_DRIFT, "true")
        )
        return list(map(ClaimInstance, found))

    def leftovers(self, cluster: Cluster, command_id: str) -> Leftovers:
        return Leftovers(
            instances=list(map(ClaimInstance, cluster.find(CLAIMS, BY_COMMAND, command_id))),
            pools=list(map(name_of, cluster.find(static_pools.POOLS, BY_COMMAND, command_id))),
        )

    def release_pool(self, cluster: Cluster, pool: str, command_id: str) -> None:
        static_pools.restore(cluster, pool, command_id)
