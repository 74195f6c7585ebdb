"""Karpenter as a provider: a machine is a NodeClaim, which is created from a NodePool and deleted by name."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.options import Options
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import Reason
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.nodes.budgets import Budget, binding, covers
from orchestrator.controllers.disruption.nodes.indexes import BY_COMMAND
from orchestrator.controllers.disruption.nodes.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.nodes.markers import UNTESTED_TAINT
from orchestrator.controllers.disruption.pods.needs import needs_of
from orchestrator.controllers.disruption.providers.base import CanMeet, LaunchPlan, Pool, Provider
from orchestrator.controllers.disruption.providers.karpenter import claims, static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import (
    NAME,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    NodePool,
)
from orchestrator.controllers.disruption.providers.karpenter.claims import as_instance, claim_of
from orchestrator.controllers.disruption.providers.karpenter.constraints import Constraints
from orchestrator.controllers.disruption.providers.karpenter.replacement import build_replacement, plan_launch, shape_of
from orchestrator.controllers.disruption.providers.launch_tries import candidate_of, choice_of, pool_for
from orchestrator.controllers.disruption.providers.orders import Answer, Guard, Order
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.meta import name_of
from orchestrator.kube.objects.permissions import Permission
from orchestrator.kube.objects.shapes import JsonObject
from orchestrator.sdk import Cluster, Watch

# The server will say the same however often it is asked.
_REJECTED = (400, 422)
_DEFAULT_BUDGET = Budget(nodes="10%")


class Karpenter(Provider):
    name = NAME
    pool_label = POOL_LABEL
    # How its objects are cached, and read. The indexes are those of `nodes/indexes.py`.
    instances = claims.WATCH, as_instance
    watches: tuple[Watch[Any, Any], ...] = (static_pools.WATCH, claims.WATCH)
    permissions: tuple[Permission, ...] = (
        Permission(NODE_CLAIM, "get list watch create patch delete"),
        Permission(NODE_POOL, "get list watch patch"),
        Permission(NODE_POOL, "update", "finalizers"),
    )

    def pool(self, lookups: Lookups, name: str) -> Pool | None:
        if (pool := lookups.get(NODE_POOL, name)) is None:
            return None
        used = pool.get("status", {}).get("resources") or {}
        return Pool(
            pool,
            binding_budgets(pool, lookups.command, lookups.cluster.now()),
            static_pools.configured_limits(pool),
            used,
        )

    def label_choices(self, lookups: Lookups, labels: Mapping[str, str]) -> Iterable[CanMeet]:
        return (Constraints(pool, labels).can_meet for pool in lookups.items(NODE_POOL))

    def plan(self, lookups: Lookups, candidate: Candidate) -> LaunchPlan | None:
        command, own = lookups.command, candidate.result.node_pool
        source = lookups.get(NODE_POOL, own) if own and claim_of(candidate.machine) else None
        pool = lookups.get(NODE_POOL, command.to_node_pool) if command.to_node_pool else source
        if pool is None:
            if command.to_node_pool:
                raise TerminalError(Reason.CANNOT_LAUNCH, f"there is no NodePool {command.to_node_pool}")
            return None
        shape = shape_of(candidate.machine, candidate.affected, needs_of(lookups, [candidate]), source)
        plan = plan_launch(pool, shape, command)
        static = next((each for each in (source, pool) if each and static_pools.is_static(each)), None)
        if static is None:
            return plan
        name = candidate.result.name
        if command.refills or source is not pool:
            advice = f"delete {name} and it refills" if source is pool else "change its replicas yourself"
            message = f"NodePool {name_of(static)} is static, and would undo this to keep its size; {advice}"
        elif tool := static_pools.tool_that_sets_size(static):
            message = (
                f"{tool} would put back the size of NodePool {name_of(static)}, and Karpenter would delete a node; "
                f"delete {name} and it refills, or have {tool} ignore spec.replicas and spec.limits.nodes and use "
                "--override static-pool"
            )
        else:
            return plan
        return replace(plan, blockers=(Blocker(check="static-pool", reason=Reason.CANNOT_LAUNCH, message=message),))

    def launch(self, cluster: Cluster, order: Order) -> Answer:
        command, candidate = order.command, order.candidate
        name = pool_for(command, candidate)
        if name is None or (pool := cluster.live(NODE_POOL, name)) is None:
            message = f"NodePool {name}, for the replacement of {candidate.name}, no longer exists"
            raise TerminalError(Reason.CANNOT_LAUNCH, message)
        manifest = _claim_for(order, pool)
        if static_pools.is_static(pool) and command.grows:
            if name not in (command.raised_pools or []):
                return Answer(order.machine, is_intent=True, raised_pool=name)
            count = sum(pool_for(command, each) == name for each in command.with_role("candidate"))
            raised = cluster.edit(NODE_POOL, pool, lambda now: static_pools.raise_replicas(now, command.id, count))
            if raised is None or not static_pools.has_noticed(raised):
                return order.wait(f"waiting for Karpenter to see the raised replicas of NodePool {name}")
        try:
            created = Machine(instance=as_instance(cluster.create(NODE_CLAIM, manifest)))
        except Conflict:
            return order.done()
        except KubeError as error:
            if error.status in _REJECTED:
                message = f"the replacement for {candidate.name} was rejected: {error.quoted}"
                raise TerminalError(Reason.CANNOT_LAUNCH, message) from error
            raise
        return Answer(created.identify(order.machine.model_copy()))

    def guard(self, cluster: Cluster, order: Order) -> Answer:
        """A static pool keeps a replica for each replacement that stays beside its candidate, or it would end one."""
        command, machine = order.command, order.machine
        name = pool_for(command, order.candidate)
        is_over = order.stage is Guard.OVER and machine.replaces
        if not is_over or not name or name not in (command.raised_pools or []):
            return order.done()
        needed = [each for each in command.with_role("replacement") if each.needed_by]
        kept = sum(pool_for(command, candidate_of(command, each)) == name for each in needed)
        static_pools.restore(cluster, name, command.id, kept)
        if not machine.needed_by:
            return order.done()
        return order.changing(message=f"stays, and NodePool {name} keeps one more replica for it").done()

    def end(self, cluster: Cluster, order: Order) -> Answer:
        if (claim := claim_of(order.observed)) is None:
            return order.done()
        if order.machine.role == "candidate":
            return order.deleted() if cluster.delete(NODE_CLAIM, claim) else order.done()
        # Whoever decides to keep a replacement removes our marker, so a stalled worker's delete cannot land after that.
        cluster.delete_unchanged(NODE_CLAIM, claim)
        return order.done()

    def sweep(self, cluster: Cluster, command_id: str) -> None:
        for pool in cluster.find(static_pools.POOLS, BY_COMMAND, command_id):
            static_pools.restore(cluster, name_of(pool), command_id)


def binding_budgets(pool: NodePool, options: Options, now: datetime) -> list[Budget]:
    """Karpenter knows no reason such as `manual`, so an owner who lists only its reasons has not thought of ours."""
    budgets = pool["spec"].get("disruption", {}).get("budgets") or []
    if not any(covers(each, options) for each in budgets):
        budgets = [*budgets, _DEFAULT_BUDGET]
    return binding(budgets, options, now)


def _claim_for(order: Order, pool: NodePool) -> JsonObject:
    command, machine, shape = order.command, order.machine, order.shape
    assert shape
    choice, too_small = choice_of(machine, shape), machine.too_small or ()
    claim = build_replacement(machine.name, command.id, order.candidate.name, pool, shape, command, choice, too_small)
    if at_point(command.gates, Point.ON_NEW_NODE):
        taint = {"key": UNTESTED_TAINT, "value": command.id, "effect": "NoSchedule"}
        claim["spec"]["startupTaints"] = [*claim["spec"].get("startupTaints", []), taint]
    return claim
