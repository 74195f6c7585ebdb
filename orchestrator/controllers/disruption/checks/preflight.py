"""Everything that can hold a command back. It is asked at admission, before the commit, and for a dry run."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.status import NodeResult, Reason, Status
from orchestrator.controllers.disruption import decisions
from orchestrator.controllers.disruption.checks import blockers, budgets
from orchestrator.controllers.disruption.errors import TerminalError
from orchestrator.controllers.disruption.lookups import Candidate, Lookups
from orchestrator.controllers.disruption.nodes import markers, surge
from orchestrator.controllers.disruption.nodes.machines import BY_POOL, Machine, read_machine, resolve, select
from orchestrator.controllers.disruption.placement import estimate
from orchestrator.controllers.disruption.placement.needs import Needs, needs_of
from orchestrator.controllers.disruption.providers.karpenter import static_pools
from orchestrator.controllers.disruption.providers.karpenter.api import (
    DO_NOT_DISRUPT,
    NODE_CLAIM,
    NODE_POOL,
    POOL_LABEL,
    provider_id_of,
)
from orchestrator.controllers.disruption.providers.karpenter.replacement import Launch, plan_launch, shape_of
from orchestrator.controllers.disruption.storage.store import CommandStore, Quota, identities, lookup_claims
from orchestrator.engine.work_queue import ReconcileContext
from orchestrator.kube.objects.kinds import NODE
from orchestrator.kube.objects.meta import full_name_of, is_true, name_of, uid_of
from orchestrator.kube.objects.pods import is_workload
from orchestrator.kube.objects.shapes import Object
from orchestrator.runtime.cluster import Cluster


class Preflight:
    """Writes nothing. `blockers` holds all that was found, including what the command overrides."""

    def __init__(self, context: ReconcileContext, cluster: Cluster, status: Status) -> None:
        self.lookups = Lookups(cluster, status)
        self.candidates: list[Candidate] = []
        self.replacements: list[NodeResult] = []
        # By candidate.
        self.launches: dict[str, Launch] = {}
        self.moves: list[surge.Move] = []
        self.quotas: list[Quota] = []
        self.blockers: list[Blocker] = []
        self._work_queue = context.work_queue
        self._cluster = cluster
        self.status = status
        self._awaited: list[Machine] = []
        self._now: datetime = context.now()

    @classmethod
    def for_admission(cls, context: ReconcileContext, cluster: Cluster, status: Status) -> "Preflight":
        preflight = cls(context, cluster, status)
        preflight._resolve()
        for candidate in preflight.candidates:
            with preflight._noting_errors():
                preflight._check_eligible(candidate)
        if status.checks_placement and not preflight.blockers:
            found = estimate.impossible(preflight.lookups, preflight.candidates, preflight.needs, preflight.arrivals)
            preflight.blockers += [Blocker(reason=Reason.NO_PLACE, message=message) for message in found]
        return preflight._checked(at_commit=False)

    @classmethod
    def for_commit(cls, context: ReconcileContext, cluster: Cluster, status: Status) -> "Preflight":
        preflight = cls(context, cluster, status)
        for result in status.with_role("candidate"):
            machine = read_machine(result, cluster.live)
            if machine.parts and not machine.is_deleting:
                preflight.candidates.append(candidate := preflight.lookups.candidate(result, machine))
                if candidate.awaited:
                    message = f"a pod matching {status.wait_for_pods} has come to {result.name}, and is still running"
                    preflight.blockers.append(Blocker(reason=Reason.BLOCKED, message=message))
        return preflight._checked(at_commit=True)

    @property
    def standing(self) -> list[Blocker]:
        return [blocker for blocker in self.blockers if not blocker.overridden]

    @cached_property
    def needs(self) -> list[Needs]:
        return needs_of(self.lookups, self.candidates)

    @property
    def arrivals(self) -> list[estimate.Destination]:
        """Only at admission."""
        if not self.needs:
            return []
        return estimate.arrivals(self.lookups, self.status, self._awaited, self.launches, self.candidates)

    def drains_itself(self, candidate: Candidate) -> bool:
        """Otherwise Karpenter does the draining."""
        return self.status.action == "drain" or candidate.machine.claim is None

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except TerminalError as error:
            self.blockers.append(Blocker(reason=error.reason, message=str(error)))

    def _resolve(self) -> None:
        status, found = self.status, {}
        for reference in status.candidates:
            with self._noting_errors():
                machine = resolve(self._cluster, reference)
                _, best_known = machine.parts[-1]
                result = machine.identify(NodeResult(role="candidate", name=name_of(best_known)))
                # A machine that is named twice, say as a Node and as a NodeClaim, is one candidate.
                found[uid_of(best_known)] = self.lookups.candidate(result, machine)
        self.candidates = list(found.values())
        self.replacements = [
            *(NodeResult(role="replacement", name=name, node_claim=name) for name in status.replacements),
            *(NodeResult(role="replacement", name=name, node=name) for name in status.wait_for_nodes or []),
        ]
        for replacement in self.replacements:
            self._awaited.append(machine := read_machine(replacement, self._cluster.live))
            machine.identify(replacement)
        if status.wait_for_new_nodes:
            with self._noting_errors():
                select(self._cluster, NODE, status.wait_for_new_nodes.selector, fieldSelector="metadata.name=-")
        for node in (*(candidate.result for candidate in self.candidates), *self.replacements):
            holders = [
                each for each in lookup_claims(self._work_queue.redis, identities(node)) if each.command != status.id
            ]
            if holders:
                with self._noting_errors():
                    raise decisions.conflict_over(status.id, node, holders[0])

    def _check_eligible(self, candidate: Candidate) -> None:
        status, machine, name = self.status, candidate.machine, candidate.result.name
        if machine.is_deleting:
            raise TerminalError(Reason.CANDIDATE_BUSY, f"{name} is already being deleted")
        decisions.check_candidate(candidate.result, machine)
        if status.action != "delete" and machine.node is None:
            raise TerminalError(Reason.UNKNOWN_NODE, f"NodeClaim {name} has no Node to {status.action}")
        if status.action == "release" and machine.node and not markers.marker_of(machine.node, markers.DRAINED):
            raise TerminalError(
                Reason.NOT_DRAINED, f"no command has drained {name}; for any other cordon use `kubectl uncordon`"
            )
        if status.launch:
            self._plan_launch(candidate)

    def _plan_launch(self, candidate: Candidate) -> None:
        status, name = self.status, candidate.result.name
        source, pool = self.lookups.pool_of(candidate), self._target_pool(candidate)
        if pool is None and status.to_node_pool:
            raise TerminalError(Reason.CANNOT_LAUNCH, f"there is no NodePool {status.to_node_pool}")
        if pool is None:
            raise TerminalError(
                Reason.CANNOT_LAUNCH,
                f"{name} has no Karpenter NodePool to build a replacement from; "
                "use --to-nodepool, or `drain --delete --wait-for-new-nodes` and have its autoscaler add one",
            )
        shape = shape_of(candidate.machine, candidate.affected, needs_of(self.lookups, [candidate]), source)
        self.launches[name] = plan_launch(pool, shape, status)
        static = next((each for each in (source, pool) if each and static_pools.is_static(each)), None)
        if static and (status.terminate_first or source is not pool):
            advice = f"delete {name} and it refills" if source is pool else "change its replicas yourself"
            message = f"NodePool {name_of(static)} is static, and would undo this to keep its size; {advice}"
            self.blockers.append(Blocker(check="static-pool", reason=Reason.CANNOT_LAUNCH, message=message))

    def _checked(self, at_commit: bool) -> "Preflight":
        if self.status.action != "release":
            by_pool: dict[str | None, list[Candidate]] = defaultdict(list)
            for candidate in self.candidates:
                self._check_node(candidate)
                pool = self.lookups.pool_of(candidate)
                by_pool[name_of(pool) if pool else None].append(candidate)
            for candidates in by_pool.values():
                self._check_pool(self.lookups.pool_of(candidates[0]), candidates, at_commit)
            if not at_commit and not self.status.terminate_first:
                self._check_limits()
            if at_commit and self.status.rollout:
                self._share_pdbs()
            self.blockers += CommandStore(self._work_queue).exceeded(self.status.id, self.quotas)
        for blocker in self.blockers:
            blocker.overridden = self.status.overrides(blocker.check)
        return self

    def _check_node(self, candidate: Candidate) -> None:
        status, machine, name = self.status, candidate.machine, candidate.result.name
        found: list[Blocker | None] = []
        if not machine.is_initialized:
            message = f"{name} has not initialized, and may still be starting; wait for it"
            found.append(Blocker(check="uninitialized", reason=Reason.BLOCKED, message=message))
        if machine.node and markers.has_foreign_guard(machine.node):
            message = f"node {name} has {DO_NOT_DISRUPT}; remove that annotation"
            found.append(Blocker(check="do-not-disrupt", reason=Reason.BLOCKED, message=message))
        found += [blockers.guard_blocker(pod, self._now) for pod in candidate.affected]
        # A dead node's pod is not serving, and may never stop; there is nothing for a surge to save.
        if status.surge and machine.is_ready:
            moves, obstacles = surge.find_moves(self.lookups, candidate.affected)
            self.moves += moves
            found += obstacles
        # A plain drain retries a denied eviction, as kubectl does. A rollout has other nodes to go on with.
        judge = blockers.pdb_blocker if machine.claim or status.rollout else blockers.overlap_blocker
        found += [judge(pod, self.lookups.pdbs_beside(pod)) for pod in self.evicted(candidate) if is_workload(pod)]
        if machine.node and machine.claim is None and status.action == "delete":
            found.append(blockers.unreachable_blocker(machine.node))
        if self.drains_itself(candidate):
            found += self.lookups.to_evict(candidate.affected)[1]
        self.blockers += filter(None, found)

    def evicted(self, candidate: Candidate) -> list[Object]:
        moved = {uid_of(move.pod) for move in self.moves}
        return [pod for pod in candidate.affected if uid_of(pod) not in moved]

    def _check_pool(self, pool: Object | None, candidates: list[Candidate], at_commit: bool) -> None:
        status, machines = self.status, [candidate.machine for candidate in candidates]
        repairs = not all(machine.is_ready and machine.is_initialized for machine in machines)
        binding = budgets.binding_budgets(pool, status, self._now) if pool else []
        members = self._members(pool, live=at_commit or repairs) if repairs or binding else []
        if repairs:
            where = f"NodePool {name_of(pool)}" if pool else "the cluster"
            uninitialized = sum(not machine.is_initialized for machine in machines)
            self.blockers += filter(None, [budgets.too_many_unhealthy(where, members, uninitialized)])
        if pool:
            # Commands that are only waiting have disrupted nothing, and must not keep one another from committing.
            scope = f"{'committed' if at_commit else 'budget'}/{name_of(pool)}"
            self.quotas.append(budgets.budget_quota(scope, pool, binding, members, machines))

    def _check_limits(self) -> None:
        sizes: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
        for name, launch in self.launches.items():
            sizes[name_of(launch.constraints.pool)][name] = launch.shape.size
        for name, wanted in sizes.items():
            pool = self.lookups.get(NODE_POOL, name)
            if pool and (pool := static_pools.as_configured(pool))["spec"].get("limits"):
                self.quotas += budgets.limit_quotas(pool, self._cluster.find(NODE_CLAIM, BY_POOL, name), wanted)

    def _share_pdbs(self) -> None:
        """A PDB's status does not yet show the evictions that another committed command is about to cause."""
        quotas: dict[str, Quota] = {}
        for candidate in self.candidates:
            for pod in self.evicted(candidate):
                for pdb in blockers.covering(pod, self.lookups.pdbs_beside(pod)) if is_true(pod, "Ready") else []:
                    name, allowed = full_name_of(pdb), blockers.disruptions_allowed(pdb)
                    message = f"PodDisruptionBudget {name} has no disruption to spare for {candidate.result.name}"
                    blocker = Blocker(check="pdb", reason=Reason.BLOCKED, message=message)
                    quota = quotas.setdefault(name, Quota(f"pdb/{name}", {}, blocker, allowed, only_shared=True))
                    quota.wanted[uid_of(pod)] = 1
        self.quotas += quotas.values()

    def _target_pool(self, candidate: Candidate) -> Object | None:
        name = self.status.to_node_pool
        return self.lookups.get(NODE_POOL, name) if name else self.lookups.pool_of(candidate)

    def _members(self, pool: Object | None, live: bool) -> list[Machine]:
        if pool is None:
            return [Machine(node=node) for node in self._cluster.live_items(NODE)]
        nodes, claims = (
            select(self._cluster, kind, f"{POOL_LABEL}={name_of(pool)}")
            if live
            else self._cluster.find(kind, BY_POOL, name_of(pool))
            for kind in (NODE, NODE_CLAIM)
        )
        by_provider_id = {provider_id_of(node): node for node in nodes if provider_id_of(node)}
        return [Machine(by_provider_id.get(provider_id_of(claim)), claim) for claim in claims]


def summary(found: list[Blocker]) -> str:
    return str(found[0]) + (f"; and {len(found) - 1} more, as a dry run lists" if len(found) > 1 else "")
