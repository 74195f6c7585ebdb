"""Adding a machine under Karpenter, by creating a NodeClaim from a NodePool."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from orchestrator.api.disruption.gate import Point, at_point
from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Shape, Status
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes.indexes import BY_POOL
from orchestrator.controllers.disruption.nodes.machines import Instance, Machine
from orchestrator.controllers.disruption.nodes.markers import UNTESTED_TAINT
from orchestrator.controllers.disruption.placement.needs import needs_of
from orchestrator.controllers.disruption.providers.base import (
    LabelChoices,
    Launcher,
    LaunchPlan,
    OverLimit,
    StillWaiting,
)
from orchestrator.controllers.disruption.providers.karpenter import replacement as building
from orchestrator.controllers.disruption.providers.karpenter import static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import (
    CAPACITY_TYPE,
    NAME,
    NODE_CLAIM,
    NODE_POOL,
    NodeClaim,
    NodePool,
)
from orchestrator.controllers.disruption.providers.karpenter.budgets import limit_quotas
from orchestrator.controllers.disruption.providers.karpenter.claims import CLAIMS, claim_of, claims_of, instance_of
from orchestrator.controllers.disruption.providers.karpenter.constraints import Constraints
from orchestrator.controllers.disruption.providers.karpenter.replacement import build_replacement, describe, plan_launch
from orchestrator.controllers.disruption.providers.launch_tries import (
    Choice,
    candidate_of,
    choice_position,
    unmet_requirement,
)
from orchestrator.controllers.disruption.scope import Scope
from orchestrator.controllers.disruption.storage.store import Quota
from orchestrator.kube.client.errors import Conflict, KubeError
from orchestrator.kube.objects.meta import created_at, is_deleting, is_true, labels_of, name_of, pick
from orchestrator.kube.objects.nodes import INSTANCE_TYPE, ZONE
from orchestrator.kube.objects.pods import fits, parse_resources
from orchestrator.kube.objects.shapes import JsonObject, Quantities

# The server will say the same however often it is asked.
_REJECTED = (400, 422)


class KarpenterLauncher(Launcher):
    def plan(self, lookups: Lookups, command: Status, candidate: Candidate) -> LaunchPlan | None:
        source = _pool_of(lookups, candidate)
        pool = lookups.get(NODE_POOL, command.to_node_pool) if command.to_node_pool else source
        if pool is None:
            if command.to_node_pool:
                raise TerminalError(Reason.CANNOT_LAUNCH, f"there is no NodePool {command.to_node_pool}")
            return None
        plan = plan_launch(pool, self.shape_of(lookups, candidate), command)
        static = next((each for each in (source, pool) if each and static_pools.is_static(each)), None)
        if static and (command.terminate_first or source is not pool):
            name = candidate.result.name
            advice = f"delete {name} and it refills" if source is pool else "change its replicas yourself"
            message = f"NodePool {name_of(static)} is static, and would undo this to keep its size; {advice}"
            return replace(plan, blockers=(Blocker(check="static-pool", reason=Reason.CANNOT_LAUNCH, message=message),))
        return plan

    def new_replacement(self, name: str, candidate: NodeResult, plan: LaunchPlan) -> NodeResult:
        result = NodeResult(role="replacement", name=name, node_claim=name, replaces=candidate.name, provider=NAME)
        result.instance_types, result.choices = plan.instance_types, plan.choices
        return result

    def limits(self, lookups: Lookups, plans: Mapping[str, LaunchPlan]) -> list[Quota]:
        sizes: dict[str, dict[str, Quantities]] = defaultdict(dict)
        for candidate, plan in plans.items():
            sizes[plan.pool][candidate] = plan.shape.size
        quotas = []
        for name, wanted in sizes.items():
            pool = lookups.get(NODE_POOL, name)
            if pool and (pool := static_pools.as_configured(pool))["spec"].get("limits"):
                quotas += limit_quotas(pool, lookups.cluster.find(CLAIMS, BY_POOL, name), wanted)
        return quotas

    def label_choices(self, lookups: Lookups, labels: Mapping[str, str]) -> Iterable[LabelChoices]:
        return (Constraints(pool, labels) for pool in lookups.items(NODE_POOL))

    def shape_of(self, lookups: Lookups, candidate: Candidate) -> Shape:
        needs = needs_of(lookups, [candidate])
        return building.shape_of(candidate.machine, candidate.affected, needs, _pool_of(lookups, candidate))

    def launch(self, scope: Scope, replacement: NodeResult, shape: Callable[[], Shape]) -> Instance | None:
        cluster = scope.cluster
        if claim := cluster.live(NODE_CLAIM, replacement.name):
            return instance_of(claim)
        try:
            return instance_of(cluster.create(NODE_CLAIM, _build(scope, replacement, shape())))
        except Conflict:
            return instance_of(cluster.live(NODE_CLAIM, replacement.name))
        except KubeError as error:
            if error.status in _REJECTED:
                message = f"the replacement for {replacement.replaces} was rejected: {error.answer}"
                raise TerminalError(Reason.CANNOT_LAUNCH, message) from error
            raise

    def can_launch(
        self, lookups: Lookups, command: Status, old: NodeResult, shape: Shape, choice: Choice, too_small: Sequence[str]
    ) -> bool:
        if pool := lookups.get(NODE_POOL, old.node_pool or ""):
            with suppress(TerminalError):
                build_replacement(old.name, command.id, old.replaces or "", pool, shape, command, choice, too_small)
                return True
        return False

    def describe_try(self, replacement: NodeResult) -> str:
        return describe(_choice_of(replacement, replacement.shape))

    def substitutes(self, scope: Scope, replacement: NodeResult) -> Iterator[NodeResult]:
        status = scope.status
        pool = _pool_name_for(status, candidate_of(status, replacement))
        if not pool or not status.committed_at:
            return
        for claim in claims_of(scope.cluster, pool):
            is_new = created_at(claim) >= status.committed_at.replace(microsecond=0) and not is_deleting(claim)
            if is_new and is_true(claim, "Initialized") and _suits(status, replacement, claim):
                yield NodeResult(role="replacement", name=name_of(claim), node_claim=name_of(claim))

    def discard(self, scope: Scope, replacement: NodeResult, machine: Machine) -> None:
        if claim := claim_of(machine):
            scope.cluster.delete_unchanged(NODE_CLAIM, claim)

    def restore_pools(self, scope: Scope, is_kept: Callable[[NodeResult], bool]) -> None:
        status = scope.status
        for name in status.raised_pools or []:
            launched = [each for each in status.with_role("replacement") if each.replaces]
            staying = [
                each
                for each in launched
                if _pool_name_for(status, candidate_of(status, each)) == name and is_kept(each)
            ]
            for each in staying:
                each.message = f"stays, and NodePool {name} keeps one more replica for it"
            static_pools.restore(scope.cluster, name, scope.id, kept=len(staying))


def _pool_of(lookups: Lookups, candidate: Candidate) -> NodePool | None:
    name = candidate.result.node_pool
    return lookups.get(NODE_POOL, name) if name and claim_of(candidate.machine) else None


def _pool_name_for(status: Status, candidate: NodeResult) -> str | None:
    """The pool that its replacement comes from."""
    return status.to_node_pool or (candidate.node_pool if candidate.node_claim else None)


def _build(scope: Scope, replacement: NodeResult, shape: Shape) -> JsonObject:
    """Also reserves room in the pool for it."""
    status, candidate = scope.status, candidate_of(scope.status, replacement)
    name = _pool_name_for(status, candidate)
    pool = scope.cluster.live(NODE_POOL, name) if name else None
    if pool is None:
        message = f"NodePool {name}, for the replacement of {candidate.name}, no longer exists"
        raise TerminalError(Reason.CANNOT_LAUNCH, message)
    if (configured := static_pools.as_configured(pool))["spec"].get("limits"):
        quotas = limit_quotas(configured, claims_of(scope.cluster, name_of(pool)), {candidate.name: shape.size})
        if exceeded := scope.reserve(quotas):
            raise OverLimit(f"not launching: {exceeded[0].message}")
    choice, too_small = _choice_of(replacement, shape), replacement.too_small or ()
    claim = build_replacement(replacement.name, scope.id, candidate.name, pool, shape, status, choice, too_small)
    if at_point(status.gates, Point.ON_NEW_NODE):
        taint = {"key": UNTESTED_TAINT, "value": scope.id, "effect": "NoSchedule"}
        claim["spec"]["startupTaints"] = [*claim["spec"].get("startupTaints", []), taint]
    if static_pools.is_static(pool) and not status.terminate_first:
        _raise_replicas(scope, pool)
    return claim


def _raise_replicas(scope: Scope, pool: NodePool) -> None:
    status, name = scope.status, name_of(pool)
    count = sum(_pool_name_for(status, each) == name for each in status.with_role("candidate"))
    if name not in (status.raised_pools or []):
        status.raised_pools = [*(status.raised_pools or []), name]
        scope.save()
    raised = scope.cluster.edit(NODE_POOL, pool, lambda current: static_pools.raise_replicas(current, scope.id, count))
    if raised is None or not static_pools.has_noticed(raised):
        raise StillWaiting(f"waiting for Karpenter to see the raised replicas of NodePool {name}")


def _choice_of(replacement: NodeResult, shape: Shape | None) -> Choice:
    position = choice_position(replacement)
    if replacement.choices:
        return replacement.choices[position]
    # A command from before there were choices tries its instance types in the candidate's place.
    place = {key: [value] for key, value in (shape.labels if shape else {}).items() if key in (ZONE, CAPACITY_TYPE)}
    return place | ({INSTANCE_TYPE: [replacement.instance_types[position]]} if replacement.instance_types else {})


def _suits(status: Status, ours: NodeResult, claim: NodeClaim) -> bool:
    """One in another zone, or one that cannot hold the candidate's pods, was launched for other pods."""
    labels, first = labels_of(claim), ours.choices[0] if ours.choices else _choice_of(ours, ours.shape)
    if labels.get(ZONE) not in first.get(ZONE, [labels.get(ZONE)]) or unmet_requirement(status, labels):
        return False
    if labels.get(INSTANCE_TYPE) in (ours.instance_types or []):
        return True
    if not ours.shape or INSTANCE_TYPE in _choice_of(ours, ours.shape):
        return False
    wanted = {**pick(ours.shape.requests, "cpu", "memory", "pods"), **(ours.shape.extended or {})}
    return fits(parse_resources(wanted), parse_resources(claim.get("status", {}).get("allocatable")))
